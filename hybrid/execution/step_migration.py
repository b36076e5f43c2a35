"""Deciding whether the outputs of a step that hybrid 0.1.0 ran are still up to date.

The manifests of 0.1.0 have no key, and their fingerprints cover source code, so they cannot be recomputed.
The step's log has its command line, and its manifest has the hashes of its upstream steps and its times.
"""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_values
from hybrid.core.serialization import load_header
from hybrid.execution.command_record import get_command_record, read_config_section
from hybrid.execution.step_key import StepSettings, list_visible_files
from hybrid.execution.step_manifest import STEP_MANIFEST_NAME, StepManifest, is_file_modified

# These depend on values that their command lines don't show. They take seconds, so they run again.
_UNVERIFIABLE_STEP_PATTERN = re.compile(r"results|export_model|prepare_(?!lang|units).*")
_RESOURCE_FLAGS = {"nj", "cmd", "device", "config", "k2_python"}  # they are no part of a key
_FLAGS_WITHOUT_VALUE = {"tune"}
_LOG_COMMAND_PATTERN = re.compile(r"\S+ \S+ INFO .*?(?:__main__\.py|\bbin/hybrid) (.*)")
_CONFIG_FLAG_PATTERN = re.compile(r"--config[ =](.*?\.toml|\S+)(?= |$)")


def is_release_output_current(
    output_directory: Path,
    manifest: StepManifest,
    role_paths: Mapping[str, list[Path]],
    upstream_hashes: Mapping[str, str],
    settings: StepSettings,
) -> bool:
    """Return whether 0.1.0 wrote `output_directory` with the running command's options and inputs.

    Args:
        output_directory: The step's directory.
        manifest: Its manifest, as 0.1.0 wrote it.
        role_paths: The step's present inputs.
        upstream_hashes: The present hashes of those inputs that are recorded as upstream steps.
        settings: The step's present settings.
    """
    if manifest.step == "download":  # the only fingerprint without source code
        return manifest.fingerprint == hash_values(manifest.step, [], settings["source"], False)
    logged_command = _read_logged_command(output_directory / "log" / f"{manifest.step}.log")
    if logged_command is None or _UNVERIFIABLE_STEP_PATTERN.fullmatch(manifest.step):
        return False
    if "audio_versions" in settings:  # feature extraction, whose header has the same two hashes
        header = load_header(output_directory / "extractor.json")
        if any(header[name] != settings[name] for name in ("audio", "audio_versions")):
            return False
    if sorted(manifest.upstream.values()) != sorted(upstream_hashes.values()):
        return False
    record = get_command_record()
    command = " ".join([record.name, *record.arguments])
    if _extract_options(logged_command, role_paths.keys()) != _extract_options(command, role_paths.keys()):
        return False
    if not _has_same_config(logged_command, manifest.started):
        return False
    read_manifest = functools.cache(StepManifest.read)
    argument_paths = {Path(argument.rpartition("=")[2]) for argument in record.arguments}
    for path in itertools.chain.from_iterable(role_paths.values()):
        if upstream_hashes and (path / STEP_MANIFEST_NAME).exists():
            continue
        is_new_argument = path in argument_paths and not _is_path_in_command(path, logged_command)
        for file_path in list_visible_files(path):
            step_write_time = _get_step_write_time(file_path, read_manifest)
            if step_write_time is None and is_new_argument:
                return False
            if (step_write_time or file_path.stat().st_mtime) > manifest.started:
                return False
    return True


def _read_logged_command(log_path: Path) -> str | None:
    """Return the command line, without the program, of the last run in `log_path` that finished."""
    if not log_path.is_file():
        return None
    started_command = None
    finished_command = None
    for line in log_path.read_text(encoding="utf-8", errors="replace").splitlines():
        if command_match := _LOG_COMMAND_PATTERN.match(line):
            started_command = command_match[1]
        elif line.endswith(" INFO done"):
            finished_command = started_command
    return finished_command


def _extract_options(command: str, roles: Collection[str]) -> tuple[str, dict[str, str], list[str]]:
    """Return the first word of `command`, its flags and its numeric positional arguments.

    The values of flags that name input `roles` are omitted, because the paths change if a directory moves.
    """
    words = re.sub(r"( --[\w-]+)=", r"\1 ", command).split() or [""]
    flags = {}
    numbers = []
    for previous_word, word in itertools.pairwise([*words, ""]):
        if previous_word.startswith("--"):
            name = previous_word.removeprefix("--").replace("-", "_")
            if name not in _RESOURCE_FLAGS:
                flags[name] = "" if name in roles or name in _FLAGS_WITHOUT_VALUE else word
        elif word.isdigit() or word == "auto":
            numbers.append(word)
    return words[0], flags, numbers


def _has_same_config(logged_command: str, start_time: float) -> bool:
    """Return whether the config files of `logged_command` set the same options as the running command's."""
    record = get_command_record()
    logged_paths = [Path(name) for name in _CONFIG_FLAG_PATTERN.findall(logged_command)]
    if not all(path.is_file() for path in logged_paths):  # assume that they moved with the work directory
        if [path.name for path in logged_paths] != [path.name for path in record.config_paths]:
            return False
        logged_paths = record.config_paths
    try:
        for path in logged_paths:
            if path.stat().st_mtime > start_time and read_config_section([path], record.name):
                return False
        logged_values = read_config_section(logged_paths, record.name)
    except HybridError, ValueError:
        return False
    return logged_values == read_config_section(record.config_paths, record.name)


def _get_step_write_time(path: Path, read_manifest: Callable[[Path], StepManifest]) -> float | None:
    """Return when a step wrote the present contents of the file `path`, or None if no step did.

    Unlike the file's own modification time, this is the same in a copy of the work directory.
    """
    path = path.absolute()
    for directory in path.parents:
        signature = read_manifest(directory).files.get(str(path.relative_to(directory)))
        if signature:
            _, mtime_ns, _ = signature
            return None if is_file_modified(path, signature) else mtime_ns / 1e9
    return None


def _is_path_in_command(path: Path, command: str) -> bool:
    return str(path) in command or str(path.resolve()) in command
