"""Praat TextGrid output, checked with praatio."""

from praatio import textgrid

from hybrid.corpus.textgrid import format_textgrid
from hybrid.corpus.utterance import AlignmentItem


def test_format_textgrid_escapes_quotes_and_fills_gaps(tmp_path):
    items = [AlignmentItem('say "é"', 0.1, 0.2), AlignmentItem("b", 0.3, 0.4)]
    path = tmp_path / "a.TextGrid"
    path.write_text(format_textgrid({"words": items}, 1.0), encoding="utf-8")
    tier = textgrid.openTextgrid(str(path), includeEmptyIntervals=True).getTier("words")
    intervals = [tuple(entry) for entry in tier.entries]
    assert intervals == [(0, 0.1, ""), (0.1, 0.3, 'say "é"'), (0.3, 0.7, "b"), (0.7, 1, "")]
