"""Protection of existing files from commands that write to a path that the user gives."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hybrid.core.atomic_write import get_cache_directory, write_json
from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_file, hash_values


@contextmanager
def guard_output(path: Path, writer_name: str, input_paths: Iterable[Path] = ()) -> Iterator[None]:
    """Guard a block that writes `path` against overwriting one of `input_paths` or a user's file.

    The block may write a new or empty file, a device or a pipe, or a file whose present contents were written
    under `writer_name`. The hashes of written files are kept in the cache directory.

    Args:
        path: The output file. The block must close it.
        writer_name: The name of the command, so that one command never replaces another's output.
        input_paths: The files that the command reads.

    Raises:
        FileError: Before the block runs, if `path` must not be overwritten.
    """
    if path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm"):  # /dev/stdout may link to a file
        yield
        return
    if path.is_file() and any(source.exists() and path.samefile(source) for source in input_paths):
        raise FileError(path, None, "the output would replace this input. Write to another file.")
    if path.is_file() and path.stat().st_size and not is_written_by(path, writer_name):
        message = (
            f"{writer_name} did not write this file, or it was edited since. Remove it, or write elsewhere."
        )
        raise FileError(path, None, message)
    try:
        yield
    finally:  # the partial output of a failed run may be replaced too
        with suppress(OSError):  # without the record, the next run only asks the user to remove the file
            if path.is_file():
                record_path = _get_record_path(path)
                record_path.parent.mkdir(parents=True, exist_ok=True)
                write_json(record_path, [writer_name, hash_file(path)])


def is_written_by(path: Path, writer_name: str) -> bool:
    """Return whether the present contents of the file `path` were written under `writer_name`."""
    try:
        return json.loads(_get_record_path(path).read_bytes()) == [writer_name, hash_file(path)]
    except OSError, ValueError:
        return False


def _get_record_path(path: Path) -> Path:
    return get_cache_directory() / "outputs" / hash_values(str(path.resolve()))
