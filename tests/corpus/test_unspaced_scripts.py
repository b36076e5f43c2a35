import pytest

from hybrid.corpus.unspaced_scripts import join_words, split_unspaced_characters


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("我 们 用 python 写 代码", "我们用 python 写代码"),
        ("私 は コーヒー を 飲み ます", "私はコーヒーを飲みます"),
        ("ฉัน ดื่ม ชา", "ฉันดื่มชา"),
        ("안녕 하세요 a b", "안녕 하세요 a b"),
    ],
)
def test_spaces_are_dropped_only_within_unspaced_scripts(words, expected):
    assert join_words(words.split()) == expected
    assert split_unspaced_characters(words.split()) == split_unspaced_characters(expected.split())
