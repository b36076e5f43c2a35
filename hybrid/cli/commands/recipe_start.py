"""The start of a recipe run: config validation, the run history, and repair of a moved work directory."""

import importlib.metadata
import json
import os
import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from hybrid.cli.config import check_configs
from hybrid.core.hashing import hash_package
from hybrid.core.text_io import read_text
from hybrid.execution.command_record import get_command_record
from hybrid.execution.step_manifest import STEP_MANIFEST_NAME, StepManifest, rewrite_step_output

_HISTORY_FILE = "history.jsonl"
_RECORDED_VARIABLES = ("OMP_NUM_THREADS", "HYBRID_ENCODERS")  # they affect the trained networks
_CORPUS_DIRECTORY = "data/local"  # where a corpus's script keeps the audio that it downloads or decodes


def start_recipe_run(work_directory: Path, *command: Annotated[str, "the recipe's command line"]) -> None:
    """Validate the `--config` files, append `command` to the history, and update moved audio paths."""
    config_paths = get_command_record().config_paths
    entry = {
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "version": importlib.metadata.version("hybrid"),
        "source_hash": hash_package(),
        "directory": str(Path.cwd()),
        "command": shlex.join(command),
        "environment": {name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ},
        "configs": {str(path): read_text(path) for path in config_paths},
    }
    history_path = work_directory / _HISTORY_FILE
    # Validation imports the command of each section, so it is skipped if the previous run has done it.
    previous_entry = _read_last_entry(history_path)
    if any(previous_entry.get(key) != entry[key] for key in ("source_hash", "configs")):
        check_configs(*config_paths)
    work_directory.mkdir(parents=True, exist_ok=True)
    with history_path.open("a", encoding="utf-8") as history_file:
        history_file.write(json.dumps(entry) + "\n")
    _relocate_audio(work_directory.absolute())


def _read_last_entry(history_path: Path) -> dict[str, Any]:
    """Return the last entry of `history_path`, or an empty dict if it is missing or truncated."""
    try:
        return json.loads(history_path.read_bytes().splitlines()[-1])
    except OSError, ValueError, IndexError:
        return {}


def _relocate_audio(work_directory: Path) -> None:
    """Point each generated `wav.scp` at the audio in `work_directory`, if its old paths are missing."""
    for pattern in ("data/*", f"{_CORPUS_DIRECTORY}/*"):
        for manifest_path in work_directory.glob(f"{pattern}/{STEP_MANIFEST_NAME}"):
            step_directory = manifest_path.parent
            for name in StepManifest.read(step_directory).files:
                if Path(name).name == "wav.scp" and (step_directory / name).is_file():
                    _relocate_wav_scp(step_directory, name, work_directory)


def _relocate_wav_scp(step_directory: Path, name: str, work_directory: Path) -> None:
    """Rewrite the output `name` of the step in `step_directory`, if its first path has moved."""
    wav_scp_path = step_directory / name
    text = wav_scp_path.read_text(encoding="utf-8")
    first_source = text.partition("\n")[0].partition(" ")[2]
    previous_work_name, separator, relative_name = first_source.rpartition(f"/{_CORPUS_DIRECTORY}/")
    if not separator or Path(first_source).exists():
        return
    if not (work_directory / _CORPUS_DIRECTORY / relative_name).is_file():
        return
    from hybrid.corpus.datadir import read_data_dir
    from hybrid.features.relocation import update_feature_headers

    relocated_text = text.replace(f" {previous_work_name}{separator}", f" {work_directory}{separator}")
    rewrite_step_output(step_directory, name, relocated_text)
    previous_sources = {
        line.partition(" ")[2]: previous_line.partition(" ")[2]
        for line, previous_line in zip(relocated_text.splitlines(), text.splitlines(), strict=True)
    }
    update_feature_headers(wav_scp_path.parent, read_data_dir(wav_scp_path.parent), previous_sources)
