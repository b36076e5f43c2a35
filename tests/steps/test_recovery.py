"""Resuming egs/run.sh after interruptions, and rebuilding only the steps whose inputs changed."""

import re
import resource
import shutil
import subprocess

import soundfile

from hybrid.corpus.datadir import KaldiTextTable
from tests import synthetic
from tests.conftest import ROOT
from tests.interrupt import run_with_random_kills

MONOPHONE_GMM = "exp/mono/gmm.safetensors"
EXTRA_LEXICON_ENTRY = "deed d e e d\n"


def make_recipe_command(recipe, train_source, lexicon_path, stop_stage):
    command = [ROOT / "egs/run.sh", "--train", train_source, "--test", recipe.directory / "test"]
    command += ["--lexicon", lexicon_path, "--config", recipe.directory / "quick.toml"]
    return [*command, "--stop-stage", str(stop_stage)]


def run_recipe(command, work_directory):
    """Run `command` and return the names of the steps that were rebuilt, except `results`."""
    process = subprocess.run([*command, "--work", work_directory], capture_output=True, text=True, check=True)
    return set(re.findall(r"^(\w+): making", process.stderr, re.MULTILINE)) - {"results"}


def call_during_step(command, work_directory, step_name, callback):
    """Run `command`, call `callback` with its process when `step_name` starts, and wait for it to exit."""
    with subprocess.Popen([*command, "--work", work_directory], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith(step_name))
        callback(process)
        process.communicate()


def write_unnormalized_csv(data_directory, csv_path):
    """Write `data_directory` in reverse order with a BOM, CRLF, semicolons, title case and punctuation."""
    transcripts = KaldiTextTable(data_directory / "text").values
    speaker_ids = KaldiTextTable(data_directory / "utt2spk").values
    rows = [
        f"{data_directory / utterance_id}.wav;\u201c{text.title()},\u201d;{speaker_ids[utterance_id]}"
        for utterance_id, text in transcripts.items()
    ]
    csv_path.write_text("\r\n".join(["Path;Text;Speaker", *reversed(rows)]), encoding="utf-8-sig")


def test_recipe_from_csv_resumes_after_write_failure_and_sigkill(recipe, tmp_path):
    work_directory = tmp_path / "work"
    write_unnormalized_csv(recipe.directory / "train", tmp_path / "train.csv")
    command = make_recipe_command(
        recipe, tmp_path / "train.csv", recipe.directory / "lexicon.txt", stop_stage=3
    )
    failed_process = subprocess.run(
        [*command, "--work", work_directory],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert failed_process.returncode == 1
    assert "Traceback" not in failed_process.stderr
    assert run_with_random_kills(command, work_directory, kill_count=2, max_delay_s=0.8) == 2
    assert (work_directory / MONOPHONE_GMM).read_bytes() == (recipe.work / MONOPHONE_GMM).read_bytes()


def test_step_reruns_after_sigterm_or_concurrent_input_change(recipe, tmp_path):
    work_directory = tmp_path / "work"
    lexicon_path = shutil.copy(recipe.directory / "lexicon.txt", tmp_path / "lexicon.txt")
    extended_lexicon_path = tmp_path / "extended_lexicon.txt"
    extended_lexicon_path.write_text(lexicon_path.read_text() + EXTRA_LEXICON_ENTRY)
    command = make_recipe_command(recipe, recipe.directory / "train", lexicon_path, stop_stage=1)
    call_during_step(command, work_directory, "prepare_lang", subprocess.Popen.terminate)
    call_during_step(
        command, work_directory, "compile_lm", lambda _: extended_lexicon_path.replace(lexicon_path)
    )
    assert "prepare_lang" in run_recipe(command, work_directory)


def test_recipe_rebuilds_only_steps_affected_by_an_edit(recipe, tmp_path):
    work_directory = tmp_path / "work"
    synthetic.write_corpus(tmp_path / "train", speaker_count=3, utterances_per_speaker=8, seed=5)
    lexicon_path = shutil.copy(recipe.directory / "lexicon.txt", tmp_path / "lexicon.txt")
    command = make_recipe_command(recipe, tmp_path / "train", lexicon_path, stop_stage=2)
    run_recipe(command, work_directory)
    assert run_recipe(command, work_directory) == set()

    lexicon_path.write_text(lexicon_path.read_text() + EXTRA_LEXICON_ENTRY)
    assert run_recipe(command, work_directory) == {"prepare_lang", "train_lm", "compile_lm"}

    _, audio_path = KaldiTextTable(work_directory / "data/train/wav.scp").values.popitem()
    samples, sample_rate = soundfile.read(audio_path)
    soundfile.write(audio_path, samples[synthetic.FRAME_SHIFT :], sample_rate)
    assert run_recipe(command, work_directory) == {"make_mfcc", "make_fbank"}

    (work_directory / "data/lang/words.txt").unlink()
    assert run_recipe(command, work_directory) == {"prepare_lang"}
