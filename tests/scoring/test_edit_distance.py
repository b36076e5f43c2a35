"""Long transcripts, unspaced scripts, markers, NIST's marks and speaker resampling."""

import itertools

import numpy as np
import pytest

from hybrid.corpus.nist_marks import to_training_words
from hybrid.scoring import compute_wer
from hybrid.scoring.bootstrap import PairedBootstrap
from hybrid.scoring.edit_distance import align_tokens, count_token_edits
from hybrid.scoring.wer import count_edits


@pytest.mark.parametrize("seed", range(20))
def test_banded_alignment_matches_unbanded_edit_distance(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    reference, hypothesis = (rng.choice(list("abc"), rng.integers(1, 40)).tolist() for _ in range(2))
    expected = sum(count_token_edits(reference, hypothesis))
    monkeypatch.setattr("hybrid.scoring.edit_distance._MAX_TABLE_CELLS", 0)
    counts = count_token_edits(reference, hypothesis)
    assert (sum(counts), counts.insertions - counts.deletions) == (expected, len(hypothesis) - len(reference))
    pairs = align_tokens(reference, hypothesis)
    assert ["".join(side) for side in zip(*pairs, strict=True)] == ["".join(reference), "".join(hypothesis)]
    assert sum(first != second for first, second in pairs) == expected


def test_japanese_and_thai_scoring_ignores_whitespace():
    rates = compute_wer(["お茶を ください", "ฉัน ดื่ม ชา"], ["お 茶 を く ださい", "ฉันดื่มชา"])
    assert (rates.wer, rates.to_dict()["unit"]) == (0, "char")


def test_marker_is_one_character():
    characters = compute_wer(["go [laughter] on"], ["go on"]).characters
    assert (characters.errors, characters.reference_length) == (1, 5)


@pytest.mark.parametrize(
    ("hypothesis", "expected_errors"),
    [("we are here", 0), ("um we're here", 0), ("here", 0), ("er we are here", 1), ("we there", 2)],
)
def test_alternatives_and_optional_words_add_no_errors(hypothesis, expected_errors):
    reference = "(um) %hesitation { we are / we're / @ } here"
    assert compute_wer([reference], [hypothesis]).words.errors == expected_errors
    assert to_training_words(tuple(reference.split())) == ("<unk>", "<unk>", "we", "are", "here")


def test_alternatives_are_chosen_jointly():
    rng = np.random.default_rng(0)
    for _ in range(100):
        positions = [
            [" ".join(rng.choice(list("ab"), rng.integers(1, 3))) for _ in range(2)] for _ in range(3)
        ]
        hypothesis = rng.choice(list("ab"), rng.integers(0, 7)).tolist()
        reference = " ".join(f"{{ {first} / {second} }}" for first, second in positions).split()
        readings = (" ".join(reading).split() for reading in itertools.product(*positions))
        expected = min(sum(count_edits(reading, hypothesis)) for reading in readings)
        assert sum(count_edits(reference, hypothesis)) == expected


def test_ignored_segment_is_not_scored():
    words = compute_wer(["a b", "IGNORE_TIME_SEGMENT_IN_SCORING"], ["a b", "c d"]).words
    assert (words.errors, words.reference_length, words.sentence_count) == (0, 2, 1)


@pytest.mark.parametrize(("speaker_count", "is_wider"), [(20, True), (4, False)])
def test_bootstrap_resamples_speakers_given_min_speaker_count(speaker_count, is_wider):
    """Every second speaker has all words wrong."""
    references = {str(index): ["a"] for index in range(400)}
    hypotheses = {str(index): ["a" if index % 2 else "b"] for index in range(400)}
    speakers = {str(index): f"s{index % speaker_count}" for index in range(400)}
    interval = PairedBootstrap(references, [hypotheses], speakers).estimate_error_rate(0)
    assert interval.high - interval.low == pytest.approx(43 if is_wider else 10, rel=0.2)
