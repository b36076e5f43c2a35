"""Breaking subtitle text into lines by display width, in scripts with and without spaces."""

import unicodedata
from collections.abc import Iterable, Iterator

from hybrid.corpus.unspaced_scripts import join_words


def measure_width(text: str) -> int:
    """Return the display width of `text` in columns: 2 per wide character, and 0 per combining mark."""
    return sum(map(_get_character_width, text))


def _get_character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def wrap_words(words: Iterable[str], max_width: int) -> list[str]:
    """Return `words` as lines of at most `max_width` columns. Only a word wider than that is broken."""
    lines: list[str] = []
    for word in words:
        if lines and measure_width(extended_line := join_words([lines[-1], word])) <= max_width:
            lines[-1] = extended_line
        else:
            lines += _break_word(word, max_width)
    return lines


def _break_word(word: str, max_width: int) -> Iterator[str]:
    line = ""
    for character in word:
        if measure_width(line + character) > max_width:
            yield line
            line = ""
        line += character
    yield line
