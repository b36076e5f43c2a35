"""Confirming that a recipe's step is up to date from file metadata alone, before any slow import.

A recipe starts one process per step. Computing a step's key needs its module, whose imports take most of a
second. So a step that succeeds saves the metadata of every file that it depends on, and the same command
line is skipped while that metadata is unchanged. Any difference leads to the full check of the step's key.
"""

import hashlib
import json
import os
import stat
import sys

CHECK_DIRECTORY_VARIABLE = "HYBRID_QUICK_CHECKS"  # set by recipes; where the metadata is saved

# This module uses `os` in place of `pathlib`, which is slower to import.
# ruff: noqa: PTH100, PTH109, PTH116, PTH118, PTH120, PTH123

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def replay_if_unchanged(arguments: list[str]) -> bool:
    """Return whether the command `arguments` is known to be up to date, and if so print its output again."""
    record_path = get_record_path(arguments)
    if record_path is None:
        return False
    try:
        with open(record_path, encoding="utf-8") as record_file:
            record = json.load(record_file)
        if hash_metadata(stat_files(record["paths"])) != record["metadata_hash"]:
            return False
    except OSError, ValueError:
        return False
    sys.stderr.write(record["stderr"])
    sys.stdout.write(record["stdout"])
    return True


def get_record_path(arguments: list[str]) -> str | None:
    """Return the file for the metadata of the command `arguments`, or None outside a recipe."""
    check_directory = os.environ.get(CHECK_DIRECTORY_VARIABLE)
    if not check_directory:
        return None
    return os.path.join(check_directory, _hash_value([os.getcwd(), arguments]))


def stat_files(paths: list[str]) -> list[tuple[str, int, int]]:
    """Return (path, size, ctime_ns) for the files `paths` and the visible files in its directories."""
    metadata = []
    for path in paths:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            metadata.append((path, status.st_size, status.st_ctime_ns))
            continue
        for entry in os.scandir(path):
            if not entry.name.startswith(".") and entry.is_file():
                metadata.append((entry.path, entry.stat().st_size, entry.stat().st_ctime_ns))
    return sorted(metadata)


def list_source_directories() -> list[str]:
    """Return the package's directories, in which a changed file may declare a new step version."""
    return [path for path, _, _ in os.walk(_PACKAGE_DIRECTORY) if not path.endswith("__pycache__")]


def hash_metadata(metadata: list[tuple[str, int, int]]) -> str:
    """Return a hash of the result of `stat_files`, and of this installation's location."""
    return _hash_value([_PACKAGE_DIRECTORY, metadata])


def _hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]
