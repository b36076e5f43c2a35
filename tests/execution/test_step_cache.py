"""The step cache: when steps rerun, which files they replace, and how they lock their inputs."""

import os
import threading
from dataclasses import dataclass

import pytest

from hybrid.core.errors import FileError
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_manifest import find_stale_step


def run_copy_step(input_path, output_directory, settings=None, output_name="copy.txt"):
    """Copy `input_path`, a file or a copy step's output, in a cached step. Return whether the step ran."""
    has_run = False

    def write_outputs(staging_directory):
        nonlocal has_run
        has_run = True
        input_file = input_path / "copy.txt" if input_path.is_dir() else input_path
        (staging_directory / output_name).write_text(input_file.read_text())

    run_step("copy", output_directory, write_outputs, {"source": input_path}, {"value": settings})
    return has_run


@pytest.fixture
def input_file(tmp_path):
    path = tmp_path / "input.txt"
    path.write_text("one")
    return path


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


def test_run_step_reruns_only_if_input_or_settings_change_or_output_is_missing(input_file, output_directory):
    assert run_copy_step(input_file, output_directory)
    input_file.write_text("one")
    assert not run_copy_step(input_file, output_directory)
    input_file.write_text("two")
    assert run_copy_step(input_file, output_directory)
    assert run_copy_step(input_file, output_directory, settings=2)
    (output_directory / "copy.txt").unlink()
    assert run_copy_step(input_file, output_directory, settings=2)
    assert (output_directory / "copy.txt").read_text() == "two"


def test_run_step_removes_previous_outputs_and_preserves_user_files(input_file, output_directory):
    run_copy_step(input_file, output_directory)
    (output_directory / "notes.txt").write_text("user notes")
    run_copy_step(input_file, output_directory, settings=1, output_name="new.txt")
    assert {path.name for path in output_directory.glob("*.txt")} == {"notes.txt", "new.txt"}
    with pytest.raises(FileError, match="did not write"):
        run_copy_step(input_file, output_directory, settings=2, output_name="notes.txt")
    assert (output_directory / "notes.txt").read_text() == "user notes"


def test_run_step_keeps_previous_output_and_checkpoint_after_interrupt(input_file, output_directory):
    run_copy_step(input_file, output_directory)

    def write_outputs(staging_directory):
        (staging_directory / "copy.txt").write_text("new")
        if not (staging_directory / ".checkpoint").exists():
            (staging_directory / ".checkpoint").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_step("copy", output_directory, write_outputs, {})
    assert (output_directory / "copy.txt").read_text() == "one"
    run_step("copy", output_directory, write_outputs, {})
    assert (output_directory / "copy.txt").read_text() == "new"
    assert not list(output_directory.rglob(".checkpoint"))


def test_find_stale_step_propagates_input_change_downstream(input_file, tmp_path):
    first, second, third = (tmp_path / name for name in ("a", "b", "c"))
    run_copy_step(input_file, first)
    run_copy_step(first, second)
    run_copy_step(second, third)
    assert find_stale_step(third) is None
    input_file.write_text("two")
    run_copy_step(input_file, first)
    assert [find_stale_step(directory) for directory in (first, second, third)] == [None, second, second]
    with pytest.raises(FileError, match="b: the inputs of this step have changed"):
        run_copy_step(second, third)


def test_run_step_ignores_user_file_in_upstream_directory(input_file, output_directory, tmp_path):
    upstream_directory = tmp_path / "upstream"
    run_copy_step(input_file, upstream_directory)
    run_copy_step(upstream_directory, output_directory)
    (upstream_directory / "notes.txt").write_text("user notes")
    assert not run_copy_step(upstream_directory, output_directory)


def test_run_step_does_not_overwrite_edited_output(input_file, output_directory):
    run_copy_step(input_file, output_directory)
    (output_directory / "copy.txt").write_text("edited")
    with pytest.raises(FileError, match="edited after"):
        run_copy_step(input_file, output_directory, settings=1)
    assert (output_directory / "copy.txt").read_text() == "edited"


def test_run_step_locks_inputs_against_concurrent_replacement(input_file, output_directory, tmp_path):
    upstream_directory = tmp_path / "upstream"
    run_copy_step(input_file, upstream_directory)
    input_file.write_text("two")
    writer_thread = threading.Thread(target=run_copy_step, args=(input_file, upstream_directory))
    texts_read_during_step = []

    def write_outputs(_staging_directory):
        writer_thread.start()
        writer_thread.join(0.3)
        texts_read_during_step.append((upstream_directory / "copy.txt").read_text())

    run_step("read", output_directory, write_outputs, {"source": upstream_directory})
    writer_thread.join()
    assert texts_read_during_step == ["one"]
    assert (upstream_directory / "copy.txt").read_text() == "two"
    assert find_stale_step(output_directory) == output_directory


@dataclass(frozen=True)
class OriginalStepOptions:
    epochs: int = 4


@dataclass(frozen=True)
class RenamedOptionsWithNewField:
    noise_probability: float = 0.5
    epochs: int = 4


def run_empty_step(output_directory, inputs=None, settings=None, **keywords):
    """Run a step that writes one empty file, and return whether it ran."""
    staging_directories = []

    def write_outputs(staging_directory):
        staging_directories.append(staging_directory)
        (staging_directory / "output").touch()

    run_step("step", output_directory, write_outputs, inputs or {}, settings, **keywords)
    return bool(staging_directories)


def test_run_step_reruns_if_same_input_has_another_role(input_file, output_directory, capsys):
    assert run_empty_step(output_directory, {"weights_from": input_file, "adapt_to": None})
    assert run_empty_step(output_directory, {"weights_from": None, "adapt_to": input_file})
    assert "(input weights_from removed, input adapt_to added)" in capsys.readouterr().err


def test_run_step_ignores_class_names_and_new_default_options(output_directory, capsys):
    assert run_empty_step(output_directory, settings={"options": OriginalStepOptions(5)})
    options = RenamedOptionsWithNewField(epochs=5)
    assert not run_empty_step(output_directory, settings={"renamed": options, "new_flag": False})
    assert run_empty_step(output_directory, settings={"options": RenamedOptionsWithNewField(0, 6)})
    assert "(epochs 5 -> 6, noise_probability default -> 0)" in capsys.readouterr().err


def test_run_step_reruns_for_new_version(output_directory, capsys):
    assert run_empty_step(output_directory)
    assert run_empty_step(output_directory, version=2)
    assert not run_empty_step(output_directory, version=2)
    assert "(step version 1 -> 2)" in capsys.readouterr().err


def test_run_step_never_reuses_outputs_of_unhashed_input(output_directory):
    assert run_empty_step(output_directory, always_run=True)
    assert run_empty_step(output_directory, always_run=True)
    assert run_empty_step(output_directory)


def test_run_step_detects_edit_that_preserves_size_and_mtime(input_file, output_directory, monkeypatch):
    monkeypatch.setattr("hybrid.execution.step_key._TIMESTAMP_RESOLUTION_NS", 0)
    assert run_copy_step(input_file, output_directory)
    status = input_file.stat()
    while input_file.stat().st_ctime_ns == status.st_ctime_ns:
        input_file.write_text("two")
        os.utime(input_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_copy_step(input_file, output_directory)


def test_run_step_keeps_checkpoint_while_run_with_other_options_is_unfinished(output_directory, capsys):
    resumed_epoch_counts = []

    def train(epoch_count, is_interrupted):
        def write_outputs(staging_directory):
            if (staging_directory / ".checkpoint").exists():
                resumed_epoch_counts.append(epoch_count)
            (staging_directory / ".checkpoint").touch()
            if is_interrupted:
                raise KeyboardInterrupt

        run_step("train", output_directory, write_outputs, {}, {"options": OriginalStepOptions(epoch_count)})

    for epoch_count in (30, 3):
        with pytest.raises(KeyboardInterrupt):
            train(epoch_count, is_interrupted=True)
    assert "not resuming an interrupted run (epochs 30 -> 3)" in capsys.readouterr().err
    train(30, is_interrupted=False)
    assert resumed_epoch_counts == [30]
    assert not list(output_directory.glob(".partial-*"))
