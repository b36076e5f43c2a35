"""Tests of decoding, lattice commands, speaker adaptation and rescoring with the recipe's models."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.corpus.datadir import KaldiTextTable
from tests import synthetic
from tests.conftest import ROOT
from tests.steps.recipe_outputs import read_error_count, read_json


def read_ctm_rows(decode_directory):
    """Return the fields of each line of words.ctm: recording, channel, start, duration, word, confidence."""
    return [line.split() for line in (decode_directory / "words.ctm").read_text().splitlines()]


def test_decode_writes_ctm_with_accurate_times_and_valid_confidences(recipe, run_hybrid, tmp_path):
    run_hybrid("decode", recipe.work / "model", recipe.work / "data/dev", tmp_path)
    rows = read_ctm_rows(tmp_path)
    hypotheses = KaldiTextTable(tmp_path / "hyp.txt").parse_transcripts()
    assert [row[4] for row in rows] == [word for words in hypotheses.values() for word in words]
    start_errors_s = [
        min(abs(float(start_s) - reference_start_s) for reference_start_s, _ in recipe.times[recording_id])
        for recording_id, _, start_s, *_ in rows
    ]
    # The analysis window and the deltas overlap a word before its true start.
    assert np.mean(start_errors_s) < 0.04
    assert all(0 <= float(row[5]) <= 1 for row in rows)


def test_subsampled_model_writes_word_times_in_seconds(recipe):
    starts_by_recording = {}
    for recording_id, _, start_s, *_ in read_ctm_rows(recipe.work / "exp/dnn_lfmmi/decode_dev"):
        starts_by_recording.setdefault(recording_id, []).append(float(start_s))
    start_errors_s = []
    for recording_id, starts_s in starts_by_recording.items():
        reference_times = recipe.times[recording_id]
        if len(starts_s) == len(reference_times):
            for start_s, (reference_start_s, _) in zip(starts_s, reference_times, strict=True):
                start_errors_s.append(abs(start_s - reference_start_s))
    assert len(start_errors_s) > 10
    assert np.mean(start_errors_s) < 0.06


@pytest.mark.skipif("K2_PYTHON" not in os.environ, reason="requires K2_PYTHON, an interpreter with k2")
def test_k2_engine_hypotheses_match_builtin(recipe, run_hybrid, tmp_path):
    model_directory = recipe.work / "exp/tri3"
    flags = ["--weights-from", model_directory / "decode_dev"]
    flags += ["--engine", "k2", "--k2-python", os.environ["K2_PYTHON"]]
    run_hybrid("decode", model_directory, recipe.work / "data/test", tmp_path, *flags)
    assert (tmp_path / "hyp.txt").read_text() == (model_directory / "decode_test/hyp.txt").read_text()


def test_lattice_nbest_oracle_and_draw_agree_with_best_path(recipe, run_hybrid, tmp_path, capsys):
    flags = ("--mbr=false", "--lattice-beam=30", "--beam=40")
    run_hybrid("decode", recipe.work / "exp/mono", recipe.directory / "test", tmp_path, *flags)
    hypotheses = KaldiTextTable(tmp_path / "hyp.txt").parse_transcripts()
    error_count = int(capsys.readouterr().out.split()[3])

    run_hybrid("lattice", "nbest", tmp_path, "--n", 3)
    nbest_rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    nbest = {hypothesis_id: tuple(words) for hypothesis_id, _, *words in nbest_rows}
    assert {utterance_id: nbest[f"{utterance_id}-1"] for utterance_id in hypotheses} == hypotheses
    assert len(nbest) > len(hypotheses)

    run_hybrid("lattice", "oracle", tmp_path)
    oracle_fields = capsys.readouterr().out.split()
    oracle_error_count = int(oracle_fields[3])
    lattice_depth = float(oracle_fields[-1])
    assert oracle_error_count <= error_count
    assert lattice_depth > 1

    utterance_id, words = next(iter(hypotheses.items()))
    run_hybrid("lattice", "draw", tmp_path, utterance_id)
    assert capsys.readouterr().out.count("penwidth=3") == len(words) + 1


def test_unsupervised_speaker_adaptation_halves_errors_without_transcripts(recipe, run_hybrid, tmp_path):
    data_directory = tmp_path / "data"
    synthetic.write_corpus(
        data_directory, speaker_count=1, utterances_per_speaker=60, seed=3, pitch_range=(1.13, 1.13)
    )
    model_directory = recipe.work / "exp/dnn_lfmmi"
    first_pass = tmp_path / "first_pass"
    flags = ("--adapt-to", first_pass, "--warps", 1, "--adapt-rate", 0.002)
    run_hybrid("decode", model_directory, data_directory, tmp_path / "baseline")
    run_hybrid("decode", model_directory, data_directory, first_pass, "--warps", 5)
    run_hybrid("decode", model_directory, data_directory, tmp_path / "adapted", *flags)
    assert read_error_count(tmp_path / "adapted") < read_error_count(tmp_path / "baseline") / 2

    (data_directory / "text").unlink()
    run_hybrid("decode", model_directory, data_directory, tmp_path / "untranscribed", *flags)
    assert (tmp_path / "untranscribed/hyp.txt").read_text() == (tmp_path / "adapted/hyp.txt").read_text()

    other_model_directory = recipe.work / "exp/dnn_ctc"
    with pytest.raises(HybridError, match="decoded with another model"):
        run_hybrid(
            "decode", other_model_directory, data_directory, tmp_path / "invalid", "--adapt-to", first_pass
        )


def test_stage_9_reports_both_rescorings_and_decode_applies_bundled_big_lm(recipe, run_hybrid, tmp_path):
    work_directory = shutil.copytree(recipe.work, tmp_path / "work")
    experiments = work_directory / "exp"
    for network_directory in (*experiments.glob("dnn*"), experiments / "ds2", experiments / "attention"):
        shutil.rmtree(network_directory)
    shutil.rmtree(experiments / "tri3/decode_dev")
    run_hybrid(
        "train-lm",
        work_directory / "data/train",
        work_directory / "data/lang",
        tmp_path / "big",
        "--order",
        4,
    )
    flags = ("--big-lm", tmp_path / "big/lm.arpa.gz", "--neural-lm", "lstm", "--end-to-end", "none")
    subprocess.run([ROOT / "egs/run.sh", "--work", work_directory, "--stage", "9", *flags], check=True)
    rows = [row for row in read_json(work_directory / "results.json") if row["system"] == "tri3_si"]
    assert {row["lm"] for row in rows if row["set"] == "test"} == {"first_pass", "lm_big", "lstm"}
    assert max(row["wer"] for row in rows) < 10

    model_directory = work_directory / "model"
    shutil.rmtree(model_directory / "lm_big", ignore_errors=True)
    shutil.copytree(work_directory / "data/lm_big", model_directory / "lm_big")
    flags = ("--weights-from", experiments / "tri3/si/decode_dev.big")
    run_hybrid("decode", model_directory, work_directory / "data/test", tmp_path / "decode", *flags)
    expected_ctm = (experiments / "tri3/si/decode_test.big/words.ctm").read_text()
    assert (tmp_path / "decode/words.ctm").read_text() == expected_ctm
