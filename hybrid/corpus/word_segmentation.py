"""Dictionary-based word segmentation of unspaced scripts."""

import itertools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN

_DEPENDENT_LETTERS = "\u0e30\u0e32\u0e33\u0eb0\u0eb2\u0eb3\u3005\u30fc"  # vowel and repetition signs


class _Segmentation(NamedTuple):
    """The best segmentation of a suffix, ordered by cost and then by the length of its first word."""

    unknown_count: int
    word_count: int
    negated_stop: int
    first_word: str | None  # None for an unknown character


def segment_run(characters: str, find_word: Callable[[str], str | None], max_length: int) -> list[str]:
    """Split `characters` into words, with the fewest unknown characters and then the fewest words.

    An unknown Han character is a word of its own. Adjacent unknown characters of other scripts stay together.

    Args:
        find_word: Returns the vocabulary's form of a string, or None.
        max_length: The length of the longest word to look up.
    """
    boundaries = [0, *(index for index in range(1, len(characters)) if _can_start_word(characters[index]))]
    best = {len(characters): _Segmentation(0, 0, 0, None)}
    next_boundary = len(characters)
    for start in reversed(boundaries):
        rest = best[next_boundary]
        candidates = [_Segmentation(rest.unknown_count + 1, rest.word_count + 1, -next_boundary, None)]
        for stop in range(start + 1, start + max_length + 1):
            if stop in best and (word := find_word(characters[start:stop])):
                candidates.append(
                    _Segmentation(best[stop].unknown_count, best[stop].word_count + 1, -stop, word)
                )
        best[start] = min(candidates, key=lambda candidate: candidate[:3])
        next_boundary = start

    parts = []
    start = 0
    while start < len(characters):
        stop = -best[start].negated_stop
        word = best[start].first_word
        is_whole_word = bool(word or HAN_RUN_PATTERN.match(characters, start))
        parts.append((is_whole_word, word or characters[start:stop]))
        start = stop
    words = []
    for is_whole_word, group in itertools.groupby(parts, lambda part: part[0]):
        texts = [text for _, text in group]
        words += texts if is_whole_word else ["".join(texts)]
    return words


def _can_start_word(character: str) -> bool:
    return character not in _DEPENDENT_LETTERS and not unicodedata.category(character).startswith("M")
