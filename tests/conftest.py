"""Shared fixtures: the in-process command runner, a browser and one recipe run on synthetic speech."""

import fcntl
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from hybrid.cli.main import run_command
from tests import synthetic

ROOT = Path(__file__).parents[1]
RECIPE_COMMAND = [ROOT / "egs/run.sh", "--train", "train", "--test", "test", "--test", "other=test"]
RECIPE_COMMAND += ["--lexicon", "lexicon.txt", "--config", "quick.toml", "--nj", "2"]
RECIPE_COMMAND += ["--criteria", "lfmmi ctc smbr", "--robustness", "true"]
# Small models and short training, so that the whole recipe runs in minutes.
QUICK_CONFIG = """
[train-mono]
iterations = 12
[train-deltas]
iterations = 6
[train-lda-mllt]
iterations = 6
[train-sat]
iterations = 6
[train-dnn]
width = 32
layers = 2
cnn_channels = 0
epochs = 8
learning_rate = 0.03
batch_frames = 600
warp = 0.02
masked_bins = 0
[train-sequence]
epochs = 6
learning_rate = 0.01
batch_frames = 600
warp = 0.02
masked_bins = 0
masked_frames = 6
[robustness]
snrs = "10"
minutes = 0.1
reverberation = false
[train-ctc]
width = 32
layers = 1
cnn_channels = 0
epochs = 25
learning_rate = 0.03
batch_frames = 800
warp = 0.02
masked_bins = 0
masked_frames = 0
[train-attention]
width = 32
layers = 1
decoder_width = 24
epochs = 25
learning_rate = 0.03
batch_frames = 800
warp = 0.02
masked_bins = 0
masked_frames = 0
"""


@pytest.fixture
def run_hybrid():
    """A function that runs a `hybrid` command in this process. It converts its arguments to strings."""
    return lambda *arguments: run_command([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def launch_browser():
    """A function that launches headless Chromium with extra flags. Skips if Chromium is not installed."""
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield lambda *flags: playwright.chromium.launch(
            executable_path=chromium_path, args=["--disable-background-networking", *flags]
        )


@dataclass(frozen=True)
class RecipeRun:
    """The inputs and outputs of a completed run of egs/run.sh."""

    directory: Path  # the current directory of the run: train/, test/, lexicon.txt and quick.toml
    work: Path  # the work directory
    command: list
    output: str  # stdout
    times: dict  # the (start_s, end_s) of each word, by training utterance id


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    """A complete run of egs/run.sh, in a directory whose name contains a space. Tests must not modify it.

    If HYBRID_TEST_RECIPE names a directory, the run is made there once and later sessions reuse it as it is.
    """
    if not os.environ.get("HYBRID_TEST_RECIPE"):
        return run_recipe(tmp_path_factory.mktemp("my speech"))
    directory = Path(os.environ["HYBRID_TEST_RECIPE"]).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "run.json").open("a+") as record_file:
        fcntl.flock(record_file, fcntl.LOCK_EX)
        if record_file.tell() == 0:
            run = run_recipe(directory)
            json.dump({"output": run.output, "times": run.times}, record_file)
        record_file.seek(0)
        return RecipeRun(directory, directory / "work", RECIPE_COMMAND, **json.load(record_file))


def run_recipe(directory):
    """Write a synthetic corpus into `directory`, and run or resume every stage of egs/run.sh on it."""
    for name in ("train", "test"):
        shutil.rmtree(directory / name, ignore_errors=True)
    word_times = synthetic.write_corpus(
        directory / "train", speaker_count=10, utterances_per_speaker=12, seed=1
    )
    synthetic.write_corpus(directory / "test", speaker_count=2, utterances_per_speaker=10, seed=2)
    (directory / "lexicon.txt").write_text(
        "".join(f"{word} {phones}\n" for word, phones in synthetic.LEXICON.items())
    )
    (directory / "quick.toml").write_text(QUICK_CONFIG)
    process = subprocess.run(RECIPE_COMMAND, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return RecipeRun(directory, directory / "work", RECIPE_COMMAND, process.stdout, word_times)
