"""Truncated SHA-256 hashes of values, files and the package's source code."""

import functools
import hashlib
import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
# Captures the module and the first imported name, which may be a submodule.
_IMPORT_PATTERN = re.compile(r"^ *from (hybrid[\w.]*) import [(\s]*(\w+)", re.MULTILINE)
# Matches the "module:attribute" strings of registries that import their entries lazily.
_LAZY_IMPORT_PATTERN = re.compile(r'"(hybrid[\w.]*):(\w+)"')
_DIGEST_LENGTH = 20


def hash_values(*values: object) -> str:
    """Return the hex hash of the `repr` of `values`, which must be complete and deterministic."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:_DIGEST_LENGTH]


def hash_file(path: Path) -> str:
    """Return the hex hash of the contents of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _scan_source_file(path: Path) -> tuple[str, list[Path]]:
    """Return the hash of the source file `path`, and the package's files that it imports directly."""
    text = path.read_text(encoding="utf-8")
    imported_paths = []
    for module, name in _IMPORT_PATTERN.findall(text) + _LAZY_IMPORT_PATTERN.findall(text):
        for dotted_name in (module, f"{module}.{name}"):
            stem = dotted_name.replace(".", "/")
            candidates = (_ROOT / f"{stem}.py", _ROOT / stem / "__init__.py")
            imported_paths += [candidate for candidate in candidates if candidate.is_file()]
    return hash_values(text), imported_paths


@functools.cache
def hash_source_closure(source_file: str) -> str:
    """Return a hash of `source_file` and of the package's modules that it imports, transitively."""
    hashes: dict[Path, str] = {}
    pending = [Path(source_file)]
    while pending:
        path = pending.pop()
        if path not in hashes:
            hashes[path], imported_paths = _scan_source_file(path)
            pending += imported_paths
    return hash_values(sorted(hashes.values()))


@functools.cache
def hash_package() -> str:
    """Return a hash of all the package's Python source files."""
    return hash_values(sorted(map(hash_file, (_ROOT / "hybrid").rglob("*.py"))))
