"""Tests of error rates and of `hybrid score`."""

import os
import subprocess

import jiwer
import numpy as np
import pytest

from hybrid.core.errors import FileError
from hybrid.corpus.datadir import write_table
from hybrid.scoring.wer import ErrorRates


def test_score_prints_kaldi_format_and_counts_missing_hypothesis_as_deletions(run_hybrid, tmp_path, capsys):
    (tmp_path / "ref").write_text("u1 a b c\nu2 dd e\nu3 f\nu4\n")
    (tmp_path / "hyp").write_text("u3 f\nu1 a x c y\nu4 z\n")
    run_hybrid("score", tmp_path / "ref", tmp_path / "hyp")
    assert capsys.readouterr().out.splitlines() == [
        "%WER 83.33 [ 5 / 6, 2 ins, 2 del, 1 sub ]",
        "%SER 75.00 [ 3 / 4 ]",
        "%CER 85.71 [ 6 / 7, 2 ins, 3 del, 1 sub ]",
    ]


def test_score_rejects_hypothesis_without_reference(run_hybrid, tmp_path):
    (tmp_path / "ref").write_text("u1 a\n")
    (tmp_path / "hyp").write_text("u1 a\nu2 b\n")
    with pytest.raises(FileError, match="hyp:2: 'u2' is missing"):
        run_hybrid("score", tmp_path / "ref", tmp_path / "hyp")


def make_random_transcripts(seed):
    rng = np.random.default_rng(seed)
    words = ["a", "bb", "cab", "dé", "中", "文"]
    return {f"u{index:03}": rng.choice(words, rng.integers(1, 12)).tolist() for index in range(300)}


def test_error_counts_match_jiwer():
    references = make_random_transcripts(0)
    hypotheses = make_random_transcripts(1)
    error_rates = ErrorRates.from_transcripts(references, hypotheses)
    for actual, run_jiwer, separator in (
        (error_rates.words, jiwer.process_words, " "),
        (error_rates.characters, jiwer.process_characters, ""),
    ):
        expected = run_jiwer(
            [separator.join(words) for words in references.values()],
            [separator.join(words) for words in hypotheses.values()],
        )
        assert actual.errors == expected.insertions + expected.deletions + expected.substitutions
        assert actual.reference_length == expected.hits + expected.deletions + expected.substitutions


@pytest.mark.skipif(not os.environ.get("KALDI_BIN"), reason="KALDI_BIN is not set")
def test_score_output_matches_compute_wer(run_hybrid, tmp_path, capsys):
    for seed, name in enumerate(("ref", "hyp")):
        write_table(tmp_path / name, make_random_transcripts(seed))
    command = [f"{os.environ['KALDI_BIN']}/compute-wer", "--text", "ark:ref", "ark:hyp"]
    expected = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    run_hybrid("score", tmp_path / "ref", tmp_path / "hyp")
    assert capsys.readouterr().out.splitlines()[:2] == expected.splitlines()[:2]


def test_error_rates_count_han_by_character_and_other_scripts_by_word():
    references = {"u": ["我们", "用python写代码"]}
    hypotheses = {"u": ["我", "门", "用", "pythons", "写代", "码"]}
    summary = ErrorRates.from_transcripts(references, hypotheses).to_dict()
    assert [summary[key] for key in ("unit", "errors", "words")] == ["char", 2, 7]
    assert ErrorRates.from_transcripts({"u": ["see", "you", "明天"]}, {}).to_dict()["unit"] == "word"
