"""`hybrid init`: copying the recipe scripts from the installed package to a directory."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_RECIPE_DIRECTORIES = ("egs", "local", "steps", "utils")
_EXCLUDED_NAMES = {"work", "__pycache__", "run_tests.sh", "constraints.txt"}  # only in a source checkout


def install_recipes(
    output_directory: Annotated[Path, "output directory for egs/, local/, steps/ and utils/"],
) -> None:
    """Copy the recipes to `output_directory`. Nothing is copied if an existing file there differs."""
    source_directory = _PACKAGE_DIRECTORY / "recipes"
    if not source_directory.is_dir():
        source_directory = _PACKAGE_DIRECTORY.parent  # a source checkout
    relative_paths = _list_recipe_files(source_directory)
    for relative_path in relative_paths:
        target = output_directory / relative_path
        if target.exists() and target.read_bytes() != (source_directory / relative_path).read_bytes():
            raise FileError(
                target, None, "the file differs from the packaged file. Move it, or use a new directory."
            )
    for relative_path in relative_paths:
        target = output_directory / relative_path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            shutil.copyfile(source_directory / relative_path, target)
        if target.suffix == ".sh":
            target.chmod(0o755)
    (output_directory / "utils" / "python.path").write_text(f"{sys.executable}\n")
    print(f"Now run {output_directory / 'egs/demo/run.sh'}")


def _list_recipe_files(source_directory: Path) -> list[Path]:
    """Return the paths of the recipe files, relative to `source_directory`."""
    relative_paths = []
    for directory_name in _RECIPE_DIRECTORIES:
        for path in (source_directory / directory_name).rglob("*"):
            relative_path = path.relative_to(source_directory)
            if path.is_file() and _EXCLUDED_NAMES.isdisjoint(relative_path.parts):
                relative_paths.append(relative_path)
    return relative_paths
