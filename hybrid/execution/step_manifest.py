"""The manifest in a step's output directory, which records its outputs, upstream steps and timings."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hybrid.core.atomic_write import write_atomically, write_json
from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_file, hash_values

STEP_MANIFEST_NAME = ".step.json"


@dataclass(frozen=True)
class StepManifest:
    """The contents of `.step.json`. The field names are its keys.

    Attributes:
        step: The step's name. It is empty for a directory that no step has written.
        fingerprint: The hash of `key`. It is empty during publishing.
        files: The signature of each output file (see `get_file_signature`), by relative path.
        upstream: The content hash of each input that is a step's output, by relative path.
        stage: The recipe stage that ran the step, or None outside a recipe.
        started: The start time, in seconds since the Unix epoch.
        wall_s: The elapsed time, in seconds.
        cpu_s: The CPU time of the process and its workers, in seconds.
        run: Unused. The manifests of hybrid 0.1.0 have this key.
        key: The fields of the step's `StepKey`. It is empty if hybrid 0.1.0 wrote the manifest.
        input_hash_cache: The content hashes of the other inputs, by a hash of their file metadata.
        equivalent_hashes: Maps the hash of the outputs to that of earlier, equivalent outputs, such as a data
            directory whose audio has moved. Later steps see the earlier hash, so they stay up to date.
    """

    step: str = ""
    fingerprint: str = ""
    files: dict[str, list] = field(default_factory=dict)
    upstream: dict[str, str] = field(default_factory=dict)
    stage: int | None = None
    started: float = 0.0
    wall_s: float = 0.0
    cpu_s: float = 0.0
    run: str = ""
    key: dict[str, Any] = field(default_factory=dict)
    input_hash_cache: dict[str, str] = field(default_factory=dict)
    equivalent_hashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the manifest of `directory`, or an empty manifest if it has none."""
        path = directory / STEP_MANIFEST_NAME
        if not path.exists():
            return cls()
        try:
            return cls(**json.loads(path.read_bytes()))
        except ValueError, TypeError:
            raise FileError(path, None, "the file is damaged. Remove its directory and run again.") from None

    def write(self, directory: Path) -> None:
        """Write this manifest into `directory`, atomically."""
        write_json(directory / STEP_MANIFEST_NAME, asdict(self))


def get_file_signature(path: Path, cached_signature: list | None = None) -> list:
    """Return `[size, mtime_ns, content_hash]` for the file `path`.

    If the size and modification time match `cached_signature`, it is returned without reading the file.
    """
    stat_result = path.stat()
    size_and_mtime = [stat_result.st_size, stat_result.st_mtime_ns]
    if cached_signature and cached_signature[:2] == size_and_mtime:
        return cached_signature
    return [*size_and_mtime, hash_file(path)]


def is_file_modified(path: Path, signature: list) -> bool:
    """Return whether the contents of the file `path` have changed since `signature` was computed."""
    *_, recorded_hash = signature
    *_, current_hash = get_file_signature(path, signature)
    return current_hash != recorded_hash


def hash_contents(path: Path) -> str:
    """Return the content hash of a file or a directory.

    A step's output directory is hashed by the files in its manifest. Any other directory is hashed by its
    non-hidden files, without recursion.
    """
    if not path.is_dir():
        return hash_file(path)
    manifest = StepManifest.read(path)
    signatures = manifest.files
    names = list(signatures) or [child.name for child in path.iterdir() if not child.name.startswith(".")]
    file_hashes = []
    for name in sorted(names):
        if (path / name).is_file():
            *_, content_hash = get_file_signature(path / name, signatures.get(name))
            file_hashes.append((name, content_hash))
    directory_hash = hash_values(file_hashes)
    return manifest.equivalent_hashes.get(directory_hash, directory_hash)


def record_equivalent_outputs(directory: Path, manifest: StepManifest, previous_hash: str) -> None:
    """Write `manifest` into `directory`, so that `hash_contents(directory)` remains `previous_hash`."""
    file_hashes = [(name, content_hash) for name, (*_, content_hash) in sorted(manifest.files.items())]
    replace(manifest, equivalent_hashes={hash_values(file_hashes): previous_hash}).write(directory)


def rewrite_step_output(directory: Path, name: str, text: str) -> None:
    """Replace the output `name` of the step in `directory` with `text`, which later steps see as no change.

    A file that the step did not write, or that has been edited since, is left as it is.
    """
    manifest = StepManifest.read(directory)
    path = directory / name
    if name not in manifest.files or is_file_modified(path, manifest.files[name]):
        return
    if path.read_text(encoding="utf-8") == text:
        return
    previous_hash = hash_contents(directory)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    manifest = replace(manifest, files=manifest.files | {name: get_file_signature(path)})
    record_equivalent_outputs(directory, manifest, previous_hash)


def find_stale_step(directory: Path, memo: dict[Path, Path | None] | None = None) -> Path | None:
    """Return the output directory of the earliest stale step among `directory` and its upstream steps.

    A step is stale if it is incomplete, or if an upstream step's outputs have changed since it ran.
    The result is None if no step is stale. `memo` caches results by directory, because the dependency graph
    reaches most steps by several paths.
    """
    if memo is None:
        memo = {}
    if directory not in memo:
        memo[directory] = _search_stale_step(directory, memo)
    return memo[directory]


def _search_stale_step(directory: Path, memo: dict[Path, Path | None]) -> Path | None:
    """Compute `find_stale_step` for a `directory` that is not in `memo`."""
    manifest = StepManifest.read(directory)
    recorded_hashes = {}
    for relative_path, recorded_hash in manifest.upstream.items():
        upstream_directory = (directory / relative_path).resolve()
        if StepManifest.read(upstream_directory).step:  # the user may have deleted it
            recorded_hashes[upstream_directory] = recorded_hash
    for upstream_directory in recorded_hashes:
        if stale_directory := find_stale_step(upstream_directory, memo):
            return stale_directory
    if not manifest.fingerprint:
        return directory
    if any(hash_contents(path) != recorded_hash for path, recorded_hash in recorded_hashes.items()):
        return directory
    return None


def find_upstream_steps(directory: Path) -> dict[Path, StepManifest]:
    """Return the manifests of the step in `directory` and of all its upstream steps, by resolved directory.

    If `directory` has no manifest, the search starts from its parent.
    """
    manifests: dict[Path, StepManifest] = {}
    pending = [directory if StepManifest.read(directory).step else directory.parent]
    while pending:
        step_directory = pending.pop().resolve()
        if step_directory not in manifests:
            manifest = StepManifest.read(step_directory)
            manifests[step_directory] = manifest
            pending += [step_directory / relative_path for relative_path in manifest.upstream]
    return manifests


def require_up_to_date(directory: Path) -> None:
    """Raise FileError if `directory` has a manifest, and its step or an upstream step is stale."""
    if not StepManifest.read(directory).step:
        return
    stale_directory = find_stale_step(directory)
    if stale_directory is None:
        return
    manifest = StepManifest.read(stale_directory)
    if manifest.stage is None:
        hint = f"Run {manifest.step} again."
    else:
        hint = f"Run again from {format_option_name('stage')} {manifest.stage}."
    raise FileError(stale_directory, None, f"the inputs of this step have changed since it ran. {hint}")
