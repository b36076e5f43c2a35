"""The key of a step: its declared version, its inputs by role and its settings."""

import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hybrid.core.hashing import hash_values
from hybrid.core.options import format_option_value
from hybrid.execution.step_manifest import STEP_MANIFEST_NAME, hash_contents

StepInputs = Mapping[str, Path | Sequence[Path] | None]
"""The file, directory or list of them that a step reads in each role. None is an unused role."""

StepSettings = Mapping[str, object]
"""The other values that affect a step's outputs, by name. A dataclass contributes each of its fields."""

_MAX_VALUE_LENGTH = 60  # of a setting's JSON; a longer one is stored as its hash
_HASH_PREFIX = "sha256:"
# Timestamps are coarse, so a file that changed this recently could change again with the same timestamp.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000


class StepKey(NamedTuple):
    """Everything that determines a step's outputs. It has no source code, class names or paths.

    Attributes:
        version: The version of the step's algorithm.
        inputs: The content hash of each input role.
        settings: The settings that differ from their defaults, as JSON values.
    """

    version: int
    inputs: dict[str, str]
    settings: dict[str, Any]

    @property
    def fingerprint(self) -> str:
        """The hash of this key."""
        return hash_values(json.dumps(self._asdict(), sort_keys=True))

    def describe_changes(self, previous_key: StepKey) -> str:
        """Return a comma-separated list of the differences from `previous_key`."""
        changes = []
        if self.version != previous_key.version:
            changes.append(f"step version {previous_key.version} -> {self.version}")
        for role in previous_key.inputs | self.inputs:
            if role not in previous_key.inputs:
                changes.append(f"input {role} added")
            elif role not in self.inputs:
                changes.append(f"input {role} removed")
            elif self.inputs[role] != previous_key.inputs[role]:
                changes.append(f"input {role} changed")
        for name in previous_key.settings | self.settings:
            previous_value = _format_setting(previous_key.settings, name)
            value = _format_setting(self.settings, name)
            if value == previous_value:
                continue
            if _HASH_PREFIX in previous_value + value:
                changes.append(f"{name} changed")
            else:
                changes.append(f"{name} {previous_value} -> {value}")
        return ", ".join(changes)


def _format_setting(settings: Mapping[str, Any], name: str) -> str:
    return format_option_value(settings[name]) if name in settings else "default"


def list_role_paths(inputs: StepInputs) -> dict[str, list[Path]]:
    """Return the paths of each role of `inputs` that is in use."""
    return {
        role: [paths] if isinstance(paths, Path) else list(paths) for role, paths in inputs.items() if paths
    }


def hash_inputs(role_paths: Mapping[str, list[Path]], hash_cache: Mapping[str, str]) -> tuple[dict, dict]:
    """Return the content hash of each role of `role_paths`, and the `hash_cache` for the next call.

    The cache maps a hash of the paths, sizes and timestamps of a role's files to their content hash, so
    unchanged audio and LMs are read only once.
    """
    content_hashes = {}
    next_hash_cache = {}
    for role, paths in role_paths.items():
        metadata_hash = _hash_file_metadata(paths)
        if metadata_hash in hash_cache:
            content_hashes[role] = hash_cache[metadata_hash]
        else:
            content_hashes[role] = hash_values([hash_contents(path) for path in paths])
        if metadata_hash:
            next_hash_cache[metadata_hash] = content_hashes[role]
    return content_hashes, next_hash_cache


def _hash_file_metadata(paths: list[Path]) -> str:
    """Return the key of `paths` in the hash cache, or an empty string if their hash must not be cached."""
    newest_cacheable_ns = time.time_ns() - _TIMESTAMP_RESOLUTION_NS
    metadata = []
    for path in paths:
        if (path / STEP_MANIFEST_NAME).exists():  # its manifest already caches the hashes
            return ""
        for file_path in list_visible_files(path):
            status = file_path.stat()
            if status.st_ctime_ns > newest_cacheable_ns:
                return ""
            metadata.append(
                (str(file_path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return hash_values(metadata)


def list_visible_files(path: Path) -> list[Path]:
    """Return the non-hidden files directly in the directory `path`, or `path` itself if it is a file."""
    if not path.is_dir():
        return [path]
    return [child for child in sorted(path.iterdir()) if not child.name.startswith(".") and child.is_file()]


def serialize_settings(settings: StepSettings) -> dict[str, Any]:
    """Return `settings` as a flat JSON object.

    None, False and dataclass fields at their defaults are omitted, so adding an option changes no key.
    """
    serialized = {}
    used_settings = {
        name: value for name, value in settings.items() if value is not None and value is not False
    }
    for name, value in _flatten_dataclasses(used_settings):
        if name in serialized:
            raise ValueError(f"settings has two values with the name '{name}'")
        text = json.dumps(value, default=_to_json_value, sort_keys=True)
        serialized[name] = (
            json.loads(text) if len(text) <= _MAX_VALUE_LENGTH else _HASH_PREFIX + hash_values(text)
        )
    return serialized


def _flatten_dataclasses(values: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            yield from _flatten_dataclasses(_get_non_default_fields(value))
        else:
            yield name, value


def _get_non_default_fields(instance: Any) -> dict[str, object]:
    """Return the fields of the dataclass `instance`, except defaults and those declared `repr=False`."""
    return {
        field.name: getattr(instance, field.name)
        for field in dataclasses.fields(instance)
        if field.repr and getattr(instance, field.name) != field.default
    }


def _to_json_value(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return _get_non_default_fields(value)
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"a setting has the type {type(value).__name__}, which has no stable serialization")
