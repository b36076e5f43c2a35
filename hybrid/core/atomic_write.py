"""Atomic file writes, so that a reader never sees a partial file, and the user's cache directory."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` atomically, as indented UTF-8 JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/hybrid`, or `~/.cache/hybrid` if that variable is unset or empty."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hybrid"
