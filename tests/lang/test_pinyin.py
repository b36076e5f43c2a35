import pytest

from hybrid.lang.pinyin import has_mandarin, make_mandarin_lexicon


@pytest.fixture(scope="module")
def pronunciations():
    lexicon = make_mandarin_lexicon(["中", "一", "女", "银行", "OK"])
    return {(entry.word, " ".join(entry.phones)) for entry in lexicon}


def test_mandarin_lexicon_has_initials_and_tonal_finals(pronunciations):
    expected = {("中", "zh ong1"), ("中", "zh ong4"), ("一", "i1"), ("女", "n v3"), ("银行", "in2 h ang2")}
    assert pronunciations >= expected


def test_mandarin_lexicon_adds_only_han_characters_with_trained_phones(pronunciations):
    assert ("钟", "zh ong1") in pronunciations
    assert {"OK", "我"}.isdisjoint(word for word, _ in pronunciations)


@pytest.mark.parametrize(("text", "expected"), [("用python", True), ("私は食べる", False), ("plain", False)])
def test_has_mandarin_excludes_japanese_and_latin_text(text, expected):
    assert has_mandarin([text]) is expected
