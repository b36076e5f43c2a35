"""Saving the file metadata that `quick_check` compares."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from hybrid.cli.quick_check import get_record_path, hash_metadata, list_source_directories, stat_files
from hybrid.core.atomic_write import write_json
from hybrid.execution.command_record import CommandRecord
from hybrid.execution.step_manifest import STEP_MANIFEST_NAME, StepManifest, find_upstream_steps

# These read files that are neither their arguments nor the declared inputs of their steps.
_EXCLUDED_COMMANDS = {"make-pretrained", "results"}


@contextmanager
def save_quick_check(record: CommandRecord) -> Iterator[None]:
    """In a recipe, save the metadata of the files of the command `record` if the block runs it without error.

    Nothing is saved if the command has no step, or if an input changes while it runs.
    """
    record_path = get_record_path([*record.name.split(), *record.arguments])
    if record_path is None or record.name in _EXCLUDED_COMMANDS:
        yield
        return
    start_time_ns = time.time_ns()
    stdout = io.StringIO()
    try:
        with redirect_stdout(stdout):
            yield
    finally:
        sys.stdout.write(stdout.getvalue())
    if record.step_names and not record.has_undeclared_inputs:
        with suppress(OSError):  # the full check still works
            _write_record(Path(record_path), record, stdout.getvalue(), start_time_ns)


def _write_record(record_path: Path, record: CommandRecord, stdout: str, start_time_ns: int) -> None:
    output_paths = set()
    for directory in record.step_names:
        output_paths |= {directory.resolve(), directory.resolve() / STEP_MANIFEST_NAME}
        output_paths |= {directory.resolve() / name for name in StepManifest.read(directory).files}
    argument_paths = [Path(argument.rpartition("=")[2]) for argument in record.arguments if argument]
    input_paths = {path.absolute() for path in record.input_paths}
    input_paths |= {path.resolve() for path in argument_paths if path.exists()}
    for path in [path for path in input_paths if path.is_dir()]:
        for directory, manifest in find_upstream_steps(path).items():
            input_paths |= {directory / name for name in manifest.files}
    input_names = [*map(str, input_paths - output_paths), *list_source_directories()]
    if any(ctime_ns >= start_time_ns for _, _, ctime_ns in stat_files(input_names)):
        return
    paths = sorted([*input_names, *map(str, output_paths)])
    stderr = "".join(f"{name}: {path} is up to date\n" for path, name in record.step_names.items())
    record_path.parent.mkdir(exist_ok=True)
    metadata_hash = hash_metadata(stat_files(paths))
    write_json(
        record_path, {"paths": paths, "metadata_hash": metadata_hash, "stdout": stdout, "stderr": stderr}
    )
