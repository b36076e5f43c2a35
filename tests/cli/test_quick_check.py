"""In a recipe, an unchanged step is skipped before the command line interface is imported."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def run_lm_train(tmp_path):
    """A function that runs one step, and returns "skipped", "checked" or "made"."""
    (tmp_path / "text").write_text("a b c\nb c a\n")
    (tmp_path / "settings.toml").write_text("")
    command = [sys.executable, "-X", "importtime", "-m", "hybrid", "lm", "train", "lm", "text"]

    def run():
        process = subprocess.run(
            [*command, "--config", "settings.toml"],
            cwd=tmp_path,
            env=os.environ | {"HYBRID_QUICK_CHECKS": "checks"},
            capture_output=True,
            text=True,
            check=True,
        )
        if "lm is up to date" not in process.stderr:
            return "made"
        return "checked" if "hybrid.cli.main" in process.stderr else "skipped"

    return run


def test_quick_check_skips_only_while_input_config_and_output_are_unchanged(run_lm_train, tmp_path):
    assert [run_lm_train(), run_lm_train()] == ["made", "skipped"]
    (tmp_path / "text").touch()
    assert [run_lm_train(), run_lm_train()] == ["checked", "skipped"]
    (tmp_path / "text").write_text("a b c\nc b a\n")
    assert run_lm_train() == "made"
    (tmp_path / "settings.toml").write_text('["lm train"]\norder = 2\n')
    assert run_lm_train() == "made"
    (tmp_path / "lm/lm.arpa.gz").unlink()
    assert run_lm_train() == "made"
