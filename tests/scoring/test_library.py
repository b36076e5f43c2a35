import pytest

from hybrid import HybridError
from hybrid.scoring import compare_systems, compute_wer, read_transcripts


def test_wer_is_equal_for_lists_mappings_and_files(tmp_path):
    (tmp_path / "text").write_text("u1 a bc d\nu2 e\n")
    from_lists = compute_wer(["a bc d", "e"], [["a", "bx", "d"], ""])
    assert (from_lists.wer, from_lists.cer) == (50, 40)
    assert compute_wer(read_transcripts(str(tmp_path / "text")), {"u1": "a bx d"}) == from_lists


def test_paired_interval_detects_consistent_gain_only():
    references = ["a b c d"] * 40
    baseline = ["a b c x", "x x x x"] * 20
    comparison = compare_systems(references, baseline, ["a b c d", "a x x x"] * 20)
    assert (comparison.baseline.estimate, comparison.candidate.estimate) == (62.5, 37.5)
    assert comparison.difference == pytest.approx((-25, -25, -25))
    assert not compare_systems(references, baseline, baseline[::-1]).difference.excludes_zero


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("a b", "a c", "is a str"),
        (["a", "b"], ["a"], "equally long lists"),
        ({"u1": "a"}, ["a"], "two mappings"),
        ({"u1": "a"}, {"u2": "a"}, "'u2' is not in references"),
        ([""], ["a"], "has no words"),
    ],
)
def test_wer_rejects_transcripts_that_do_not_correspond(references, hypotheses, message):
    with pytest.raises(HybridError, match=message):
        compute_wer(references, hypotheses)
