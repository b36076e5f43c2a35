"""The step cache: skip a step that is up to date, or run it in a staging directory and publish its files."""

import fcntl
import itertools
import json
import logging
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from hybrid.core.atomic_write import write_json
from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_values
from hybrid.execution.cluster import use_cluster
from hybrid.execution.command_record import get_command_record
from hybrid.execution.parallel_map import get_total_cpu_time
from hybrid.execution.step_key import (
    StepInputs,
    StepKey,
    StepSettings,
    hash_inputs,
    list_role_paths,
    serialize_settings,
)
from hybrid.execution.step_manifest import (
    StepManifest,
    get_file_signature,
    hash_contents,
    is_file_modified,
    record_equivalent_outputs,
    require_up_to_date,
)
from hybrid.execution.step_migration import is_release_output_current

OutputWriter = Callable[[Path], object]

_LOCK_NAME = ".lock"
_STAGING_KEY_NAME = ".key.json"
_STAGING_PATTERN = re.compile(r"\.partial-[0-9a-f]{20}")

log = logging.getLogger(__name__)


def run_step(
    name: str,
    output_directory: Path,
    write_outputs: OutputWriter,
    inputs: StepInputs,
    settings: StepSettings | None = None,
    *,
    version: int = 1,
    standalone: bool = False,
    always_run: bool = False,
    is_equivalent: Callable[[Path], bool] | None = None,
) -> None:
    """Run `write_outputs` to produce `output_directory`, unless the step's key is unchanged.

    The key consists of `version`, `inputs` and `settings`.
    The previous outputs, and the checkpoints of interrupted runs, remain until the new outputs are complete.

    Args:
        name: The step's name, which is stored in its manifest and names its log file.
        output_directory: Where the outputs are published. Files that the step did not write are kept.
        write_outputs: Writes the outputs into the staging directory that it is given. Hidden files there
            are not published, and persist if an interrupted step reruns with the same key, so they can hold
            checkpoints.
        inputs: The files and directories that the step reads, by role. Their contents are in the key, and
            their paths are not. The role of an input that is given by a flag has that flag's name.
        settings: The other values that affect the outputs, by name: option dataclasses and JSON values.
        version: Increase this when a change to the code, or to a default, makes earlier outputs invalid.
            The step then reruns, and so do later steps if its outputs change.
        standalone: Whether the outputs stay valid if an input changes later, as an exported model does.
        always_run: Whether the step has an input that cannot be hashed, such as a pipe.
        is_equivalent: Given the staging directory, returns whether later steps may treat the new outputs as
            the previous ones, although their bytes differ.

    Raises:
        FileError: If an input is stale, or if publishing would overwrite an input or a user's file.
    """
    start_time = time.time()
    settings = settings or {}
    role_paths = list_role_paths(inputs)
    input_paths = list(itertools.chain.from_iterable(role_paths.values()))
    _check_inputs_are_not_outputs(input_paths, output_directory)
    record = get_command_record()
    record.input_paths += input_paths
    record.step_names[output_directory] = name
    input_directories = dict.fromkeys(path.resolve() for path in input_paths if path.is_dir())
    with ExitStack() as input_locks:
        for directory in input_directories:
            input_locks.enter_context(_acquire_shared_lock(directory))
        input_hashes, hash_cache = hash_inputs(
            role_paths, StepManifest.read(output_directory).input_hash_cache
        )
        key = StepKey(version, input_hashes, serialize_settings(settings))
        upstream_hashes = _collect_upstream_hashes(input_directories, output_directory)
        manifest = StepManifest(
            name,
            key.fingerprint,
            upstream={} if standalone else upstream_hashes,
            key=key._asdict(),
            input_hash_cache=hash_cache,
        )

        def reuse_outputs() -> bool:
            previous_manifest = StepManifest.read(output_directory)
            if (
                always_run
                or previous_manifest.step != name
                or not _is_complete(output_directory, previous_manifest)
            ):
                return False
            if previous_manifest.key:
                is_current = previous_manifest.fingerprint == key.fingerprint
            else:
                is_current = version == 1 and is_release_output_current(
                    output_directory, previous_manifest, role_paths, manifest.upstream, settings
                )
            if is_current:
                print(f"{name}: {output_directory} is up to date", file=sys.stderr)
                _refresh_manifest(output_directory, previous_manifest, manifest)
            return is_current

        with _acquire_shared_lock(output_directory):
            if reuse_outputs():
                return
        output_directory.mkdir(parents=True, exist_ok=True)
        with _acquire_lock(output_directory, "a", fcntl.LOCK_EX):
            # Another process may have run the step while this one waited for the lock.
            if not reuse_outputs():
                manifest = replace(manifest, started=start_time)
                if always_run:  # a later run with hashable inputs must not reuse these outputs
                    manifest = replace(manifest, fingerprint=hash_values(key.fingerprint, "unhashed input"))
                _execute_step(output_directory, write_outputs, manifest, is_equivalent)


def _check_inputs_are_not_outputs(input_paths: list[Path], output_directory: Path) -> None:
    """Raise FileError if `output_directory` or one of its published files is in `input_paths`."""
    published_paths = [output_directory / name for name in StepManifest.read(output_directory).files]
    output_ids = {_get_file_id(path) for path in (output_directory, *published_paths) if path.exists()}
    if any(_get_file_id(path) in output_ids for path in input_paths):
        message = "the output would replace this input. Write to another directory."
        raise FileError(output_directory, None, message)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _collect_upstream_hashes(input_directories: Iterable[Path], output_directory: Path) -> dict[str, str]:
    """Return the hashes of the inputs that are step outputs, by path relative to `output_directory`.

    Raises:
        FileError: If one of those steps is stale.
    """
    upstream_hashes = {}
    for directory in input_directories:
        if StepManifest.read(directory).step:
            require_up_to_date(directory)
            upstream_hashes[os.path.relpath(directory, output_directory.resolve())] = hash_contents(directory)
    return upstream_hashes


def _is_complete(output_directory: Path, manifest: StepManifest) -> bool:
    return bool(manifest.fingerprint) and all((output_directory / name).exists() for name in manifest.files)


def _refresh_manifest(
    output_directory: Path, previous_manifest: StepManifest, manifest: StepManifest
) -> None:
    """Store the key, upstream paths and hash cache of `manifest` for outputs that are up to date."""
    refreshed_manifest = replace(
        previous_manifest,
        fingerprint=manifest.fingerprint,
        key=manifest.key,
        upstream=manifest.upstream,
        input_hash_cache=manifest.input_hash_cache,
    )
    with suppress(OSError):  # a read-only directory is still up to date
        if refreshed_manifest != previous_manifest:
            refreshed_manifest.write(output_directory)
        _restore_modification_times(output_directory, previous_manifest)


def _restore_modification_times(directory: Path, manifest: StepManifest) -> None:
    """Give each file in `directory` that matches `manifest` the modification time that is recorded there.

    A copy of a work directory has new times, with which every check would read all of its files.
    """
    for name, signature in manifest.files.items():
        path = directory / name
        _, mtime_ns, _ = signature
        if path.is_file() and path.stat().st_mtime_ns != mtime_ns and not is_file_modified(path, signature):
            os.utime(path, ns=(mtime_ns, mtime_ns))


def _execute_step(
    output_directory: Path,
    write_outputs: OutputWriter,
    manifest: StepManifest,
    is_equivalent: Callable[[Path], bool] | None,
) -> None:
    """Run `write_outputs` in a staging directory, publish its files, and write `manifest` with timings."""
    previous_manifest = StepManifest.read(output_directory)
    if previous_manifest.step not in ("", manifest.step):
        message = f"this contains the output of {previous_manifest.step}. Write to another directory."
        raise FileError(output_directory, None, message)
    import importlib.metadata  # slow to import, and a step that is up to date doesn't need it

    key = StepKey(**manifest.key)
    reason = _describe_rerun_reason(key, previous_manifest)
    print(f"{manifest.step}: making {output_directory}{reason}", file=sys.stderr)
    staging_directory = _prepare_staging_directory(output_directory, manifest)
    previous_hash = None
    with _log_to_file(output_directory / "log" / f"{manifest.step}.log"):
        log.info("%s%s", shlex.join(sys.argv), reason)
        log.info(
            "hybrid %s, settings %s",
            importlib.metadata.version("hybrid"),
            json.dumps(key.settings, ensure_ascii=False),
        )
        with use_cluster(staging_directory):
            write_outputs(staging_directory)
        if (
            is_equivalent
            and _is_complete(output_directory, previous_manifest)
            and is_equivalent(staging_directory)
        ):
            previous_hash = hash_contents(output_directory)
        # Outputs that are rewritten with the same contents keep their times, so that readers see no change.
        _restore_modification_times(staging_directory, previous_manifest)
        signatures = _publish_outputs(
            staging_directory, output_directory, replace(previous_manifest, step=manifest.step)
        )
        log.info("done")
    stage = os.environ.get("HYBRID_STAGE")
    final_manifest = replace(
        manifest,
        files=signatures,
        stage=int(stage) if stage else None,
        wall_s=round(time.time() - manifest.started, 2),
        cpu_s=round(get_total_cpu_time(), 2),
    )
    if previous_hash:
        record_equivalent_outputs(output_directory, final_manifest, previous_hash)
    else:
        final_manifest.write(output_directory)
    for directory in _list_staging_directories(output_directory):
        shutil.rmtree(directory)


def _describe_rerun_reason(key: StepKey, previous_manifest: StepManifest) -> str:
    """Return why the step of `previous_manifest` runs again, in parentheses, or "" on its first run."""
    if not previous_manifest.fingerprint:
        return ""
    if not previous_manifest.key:
        return " (the output of hybrid 0.1.0 is outdated or cannot be verified)"
    if previous_manifest.fingerprint == key.fingerprint:
        return " (an output file is missing)"
    changes = key.describe_changes(StepKey(**previous_manifest.key))
    return f" ({changes})" if changes else ""


def _acquire_shared_lock(path: Path) -> AbstractContextManager:
    """Return a context that keeps other processes from replacing `path`, if it is a step's output."""
    return _acquire_lock(path, "r", fcntl.LOCK_SH) if (path / _LOCK_NAME).is_file() else nullcontext()


@contextmanager
def _acquire_lock(directory: Path, open_mode: str, lock_type: int) -> Iterator[None]:
    """Hold an flock of `lock_type` on the lock file of `directory`, and print a message if that blocks."""
    with (directory / _LOCK_NAME).open(open_mode) as lock_file:
        try:
            fcntl.flock(lock_file, lock_type | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"waiting for another run that is using {directory}", file=sys.stderr)
            fcntl.flock(lock_file, lock_type)
        yield


@contextmanager
def _log_to_file(path: Path) -> Iterator[None]:
    """Append the package's log records, and any exception's message, to `path` during the block."""
    path.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("hybrid")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        log.info("failed: %s", error)
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()


def _list_staging_directories(output_directory: Path) -> list[Path]:
    return [path for path in sorted(output_directory.iterdir()) if _STAGING_PATTERN.fullmatch(path.name)]


def _prepare_staging_directory(output_directory: Path, manifest: StepManifest) -> Path:
    """Create or reuse the staging directory of `manifest` in `output_directory`, and return it.

    Other staging directories are removed unless they contain a checkpoint.
    """
    staging_directory = output_directory / f".partial-{manifest.fingerprint}"
    for directory in _list_staging_directories(output_directory):
        if directory == staging_directory:
            continue
        if not any(directory.glob(".checkpoint*")):
            shutil.rmtree(directory)
            continue
        key_path = directory / _STAGING_KEY_NAME
        changes = "hybrid 0.1.0 wrote it"
        if key_path.exists():
            changes = StepKey(**manifest.key).describe_changes(StepKey(**json.loads(key_path.read_bytes())))
        print(
            f"{manifest.step}: not resuming an interrupted run ({changes}). "
            "Its checkpoint is kept until this run finishes.",
            file=sys.stderr,
        )
    staging_directory.mkdir(exist_ok=True)
    write_json(staging_directory / _STAGING_KEY_NAME, manifest.key)
    return staging_directory


def _publish_outputs(
    staging_directory: Path, output_directory: Path, previous_manifest: StepManifest
) -> dict[str, list]:
    """Move the staged files to `output_directory`, and remove the previous run's other outputs.

    Returns:
        The signature of each published file, by relative path.
    """
    signatures = {}
    for path in sorted(staging_directory.rglob("*")):
        relative_path = path.relative_to(staging_directory)
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if path.is_file() and not is_hidden:
            signatures[str(relative_path)] = get_file_signature(path)
    _check_no_user_files_are_replaced(output_directory, signatures, previous_manifest)
    # If publishing is interrupted, this manifest marks the step as incomplete and lists all of its files.
    replace(previous_manifest, fingerprint="", files=previous_manifest.files | signatures).write(
        output_directory
    )
    for name in signatures:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / name).replace(output_directory / name)
    for name in previous_manifest.files.keys() - signatures.keys():
        (output_directory / name).unlink(missing_ok=True)
    return signatures


def _check_no_user_files_are_replaced(
    output_directory: Path, staged_names: Iterable[str], previous_manifest: StepManifest
) -> None:
    """Raise FileError if publishing `staged_names` would destroy a file that the user created or edited."""
    for name in sorted(set(staged_names) - previous_manifest.files.keys()):
        path = output_directory / name
        if path.exists():
            raise FileError(path, None, "hybrid did not write this file. Move it, or write elsewhere.")
    if not previous_manifest.fingerprint:  # an interrupted run leaves a mix of old and new files
        return
    for name, signature in previous_manifest.files.items():
        path = output_directory / name
        if path.exists() and is_file_modified(path, signature):
            message = (
                "this file was edited after hybrid wrote it, and the step would overwrite it. "
                "Make the change in the step's input, and move this file elsewhere."
            )
            raise FileError(path, None, message)
