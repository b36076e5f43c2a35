"""Files stored by release 0.1.0 load and give the outputs that it gave."""

import shutil
from pathlib import Path

import pytest

from hybrid import Recognizer
from tests.stored.make_format_1 import DECODE_COMMANDS, EXPORT_COMMANDS, FIXTURE_DIRECTORY

EXPECTED_DIRECTORY = FIXTURE_DIRECTORY / "expected"


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    """A copy of the fixtures, as the current directory."""
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy"))


def parse_field(field):
    try:
        return float(field)
    except ValueError:
        return field


def assert_text_close(actual_text, expected_name, **tolerances):
    """Assert that `actual_text` matches the file `expected_name`, with numbers within `tolerances`.

    Floating-point rounding differs between CPUs.
    """
    expected_fields = [
        parse_field(field) for field in (EXPECTED_DIRECTORY / expected_name).read_text().split()
    ]
    assert expected_fields
    assert [parse_field(field) for field in actual_text.split()] == pytest.approx(
        expected_fields, **tolerances
    )


@pytest.mark.parametrize("name", DECODE_COMMANDS)
def test_stored_model_gives_release_words_times_and_costs(run_hybrid, capsys, name):
    run_hybrid(*DECODE_COMMANDS[name].split())
    assert_text_close(Path("out/words.ctm").read_text(), f"{name}.ctm", abs=0.031)
    capsys.readouterr()
    run_hybrid("lattice", "nbest", "out", "--n", 1)
    cost_tolerance = 2.0 if name == "int8" else 0.05
    assert_text_close(capsys.readouterr().out, f"{name}.nbest", abs=cost_tolerance)


@pytest.mark.parametrize("name", EXPORT_COMMANDS)
def test_stored_archive_exports_release_values(run_hybrid, name):
    run_hybrid(*EXPORT_COMMANDS[name].split())
    assert_text_close(Path("out").read_text(), f"{name}.ark", abs=1e-4)


@pytest.mark.parametrize(
    ("model_directory", "name"),
    [("exp/dnn_lfmmi", "lfmmi"), ("exp/char", "character_ctc"), ("onnx", "onnx"), ("int8", "int8")],
)
def test_recognizer_loads_stored_model_and_accepts_phrases(model_directory, name):
    rows = [line.split() for line in (EXPECTED_DIRECTORY / f"{name}.ctm").read_text().splitlines()]
    utterance_id = rows[0][0]
    expected_text = " ".join(row[4] for row in rows if row[0] == utterance_id)
    recognizer = Recognizer(model_directory)
    assert recognizer.transcribe(f"audio/{utterance_id}.wav").text == expected_text
    assert (
        recognizer.with_phrases([expected_text]).transcribe(f"audio/{utterance_id}.wav").text == expected_text
    )
