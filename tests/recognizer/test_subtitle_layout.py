import pytest

from hybrid.recognizer.subtitle_layout import wrap_words


@pytest.mark.parametrize(
    ("words", "expected_lines"),
    [
        ("one two three", ["one two", "three"]),
        ("今天 天气 很 好", ["今天天气", "很好"]),
        ("ฉัน ดื่ม น้ำ ชา ร้อน", ["ฉันดื่มน้ำชา", "ร้อน"]),
        ("一二三四五 a", ["一二三四", "五 a"]),
    ],
)
def test_lines_are_wrapped_by_display_width(words, expected_lines):
    assert wrap_words(words.split(), 8) == expected_lines
