import pytest

from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.model.pronunciation_lookup import PronunciationLookup

ENGLISH = "zero one two three four five eight nine twenty nineteen eighty hundred thousand"
GERMAN = "null eins zwei drei vier sechs sieben zwanzig"


def make_lookup(words, directory):
    """Return a lookup for a lexicon of `words` whose phones are their upper-case letters."""
    entries = [Pronunciation(word, tuple(word.upper())) for word in words.split()]
    return PronunciationLookup(Lang.build(entries, {}), directory)


@pytest.mark.parametrize(
    ("words", "number", "expected_reading"),
    [
        (ENGLISH, "2", "TWO"),
        (ENGLISH, "21", "TWENTYONE"),
        (ENGLISH, "1984", "NINETEENEIGHTYFOUR"),
        (ENGLISH, "042", "ZEROFOURTWO"),
        (GERMAN, "2", "ZWEI"),
    ],
)
def test_number_is_pronounced_as_its_verbalization(tmp_path, words, number, expected_reading):
    entries = make_lookup(words, tmp_path)([number])
    assert {entry.word for entry in entries} == {number}
    assert expected_reading in ["".join(entry.phones) for entry in entries]


def test_g2p_skips_words_with_digits(tmp_path):
    assert make_lookup("bad cab ace", tmp_path)(["2", "b2b"]) == []
