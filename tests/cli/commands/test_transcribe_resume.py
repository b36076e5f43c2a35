"""`hybrid transcribe --out` after an interruption."""

import shutil

import pytest

from hybrid import HybridError
from tests.stored.make_format_1 import FIXTURE_DIRECTORY

MODEL = FIXTURE_DIRECTORY / "onnx"


def test_rerun_transcribes_missing_recordings_without_overwriting(run_hybrid, tmp_path):
    clips = shutil.copytree(
        FIXTURE_DIRECTORY / "audio", tmp_path / "clips", ignore=shutil.ignore_patterns("[wtu]*")
    )
    command = ("transcribe", MODEL, clips, "--out", tmp_path / "out")
    run_hybrid(*command)
    first, second, _ = sorted((tmp_path / "out").glob("*.txt"))
    first.write_text("corrected by the user")
    second.unlink()
    run_hybrid(*command)
    assert (first.read_text(), second.read_text()) == ("corrected by the user", "s2-0-1 bad ace\n")
    with pytest.raises(HybridError, match="exists and would be overwritten"):
        run_hybrid(*command, "--beam", 9)


def test_rerun_completes_recording_with_unreadable_segment(run_hybrid, tmp_path):
    (tmp_path / "wav.scp").write_text(f"talk {FIXTURE_DIRECTORY}/audio/s2-0-1.wav\n")
    (tmp_path / "segments").write_text("u1 talk 0 0.42\nu2 talk 70 80\n")
    with pytest.raises(HybridError, match="could not transcribe 1 of 2"):
        run_hybrid("transcribe", MODEL, tmp_path, "--out", tmp_path / "out")
    (tmp_path / "segments").write_text("u1 talk 0 0.42\nu2 talk 0.42 0.9\n")
    run_hybrid("transcribe", MODEL, tmp_path, "--out", tmp_path / "out")
    assert [line.split()[0] for line in (tmp_path / "out/talk.txt").read_text().splitlines()] == ["u1", "u2"]
