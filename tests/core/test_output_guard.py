"""An output file replaces only the earlier output of the same command."""

from pathlib import Path

import pytest

from hybrid.core.errors import FileError
from hybrid.core.output_guard import guard_output


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "output.txt"


def export_text(path, text, writer_name="export", input_paths=()):
    with guard_output(path, writer_name, input_paths):
        path.write_text(text)


def test_guard_output_replaces_empty_file_and_own_output(path):
    path.touch()
    export_text(path, "first")
    export_text(path, "second")
    assert path.read_text() == "second"


def test_guard_output_keeps_edited_file_and_output_of_other_command(path):
    export_text(path, "first")
    with pytest.raises(FileError, match="compare did not write this file"):
        export_text(path, "second", "compare")
    path.write_text("edited")
    with pytest.raises(FileError, match="export did not write this file"):
        export_text(path, "second")
    assert path.read_text() == "edited"


def test_guard_output_protects_symlinked_input(path):
    export_text(path, "first")
    link = path.with_name("link")
    link.symlink_to(path)
    with pytest.raises(FileError, match="would replace this input"):
        export_text(path, "second", input_paths=[link])
    assert path.read_text() == "first"


def test_guard_output_allows_device(path):
    export_text(Path("/dev/null"), "text")
