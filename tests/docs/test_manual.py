"""The manual's examples run, its links resolve, and it lists the library's exports."""

import importlib
import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.docs.examples import matches_expected_output, read_code_blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
LIBRARY_PACKAGES = ["corpus", "features", "lm", "graph", "decoding", "lattice", "scoring", "nnet.losses"]


def get_page_name(page):
    return str(page.relative_to(ROOT))


def read_python_examples(page):
    return [block.code for block in read_code_blocks(page) if block.language == "python"]


@pytest.mark.parametrize("page", [page for page in PAGES if read_python_examples(page)], ids=get_page_name)
def test_python_examples_run(recipe, tmp_path, page):
    (tmp_path / "work").symlink_to(recipe.work)
    shutil.copy(recipe.directory / "lexicon.txt", tmp_path)
    shutil.copy(recipe.directory / "test/s2-0-2.wav", tmp_path / "a.wav")
    (tmp_path / "example.py").write_text("\n".join(read_python_examples(page)))
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("package_name", LIBRARY_PACKAGES)
def test_library_exports_are_documented(package_name):
    package = importlib.import_module(f"hybrid.{package_name}")
    reference = (ROOT / "docs/library" / f"{package_name.rpartition('.')[2]}.md").read_text()
    assert package.__all__
    for name in package.__all__:
        assert getattr(package, name).__doc__, name
        assert re.search(rf"`{name}\b", reference), name


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, path


def test_output_matching_ignores_numbers_but_not_words():
    assert matches_expected_output("tri3  test 14.06\nother\nend", "tri3 test 9.5\n...\nend")
    assert not matches_expected_output("tri3 dev 14.06\nend", "tri3 test 14.06\n...\nend")
