"""The shell scripts: their error messages, and their installation by `hybrid init`."""

import subprocess

import pytest

from hybrid.core.errors import HybridError
from tests.conftest import ROOT


@pytest.mark.parametrize(
    "command_line",
    [
        "utils/hybrid.sh score missing missing",
        "egs/run.sh --train missing --test missing",
        "egs/run.sh --trian missing",
        "egs/run.sh --train a --test dev=b",
        "egs/demo/run.sh --stage",
        "egs/an4/run.sh --corpus missing --work w",
    ],
)
def test_script_reports_invalid_input_in_one_line_with_status_1(command_line, tmp_path):
    script, *arguments = command_line.split()
    process = subprocess.run([ROOT / script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("error: ")
    assert process.stderr.count("\n") == 1


def test_recipe_rejects_lm_text_without_lstm_lm(tmp_path):
    text_path = tmp_path / "text"
    text_path.write_text("some words\n")
    command = [ROOT / "egs/run.sh", "--lm-text", text_path]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "is for --neural-lm lstm" in process.stderr


def test_init_installs_runnable_scripts(run_hybrid, tmp_path):
    run_hybrid("init", tmp_path)
    process = subprocess.run([tmp_path / "steps/train_mono.sh", "--help"], capture_output=True, text=True)
    assert "usage: hybrid train-mono" in process.stdout


def test_init_does_not_overwrite_edited_script(run_hybrid, tmp_path):
    run_hybrid("init", tmp_path)
    (tmp_path / "egs/run.sh").write_text("edited")
    with pytest.raises(HybridError, match="differs"):
        run_hybrid("init", tmp_path)
    assert (tmp_path / "egs/run.sh").read_text() == "edited"
