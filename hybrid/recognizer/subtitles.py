"""Formatting timed words as SubRip (SRT) and WebVTT subtitles."""

import html
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hybrid.decoding.transcript import Word
from hybrid.recognizer.subtitle_layout import wrap_words

_MAX_LINE_WIDTH = 42  # in columns
_MAX_LINE_COUNT = 2
_MAX_CUE_DURATION_S = 6.0
_MAX_WORD_GAP_S = 0.7
# SubRip has no escape syntax, so the brackets that players parse as markup become square brackets.
_SRT_BRACKET_TABLE = str.maketrans("<>{}", "[][]")


class Cue(NamedTuple):
    """One subtitle: its lines and the time span in which it is displayed."""

    start_s: float
    end_s: float
    lines: list[str]

    @classmethod
    def from_words(cls, words: list[Word]) -> Cue:
        """Return the cue that spans `words`, which must not be empty."""
        lines = wrap_words((word.word for word in words), _MAX_LINE_WIDTH)
        return cls(words[0].start_s, words[-1].end_s, lines)


def split_into_cues(words: Iterable[Word]) -> Iterator[Cue]:
    """Group `words` into cues of at most `_MAX_LINE_COUNT` lines and `_MAX_CUE_DURATION_S` seconds.

    A gap of more than `_MAX_WORD_GAP_S` between words ends a cue.
    """
    buffered_words: list[Word] = []
    for word in words:
        if buffered_words and not _can_extend_cue(buffered_words, word):
            yield Cue.from_words(buffered_words)
            buffered_words = []
        buffered_words.append(word)
    if buffered_words:
        yield Cue.from_words(buffered_words)


def _can_extend_cue(cue_words: list[Word], next_word: Word) -> bool:
    extended_cue = Cue.from_words([*cue_words, next_word])
    return (
        len(extended_cue.lines) <= _MAX_LINE_COUNT
        and extended_cue.end_s - extended_cue.start_s <= _MAX_CUE_DURATION_S
        and next_word.start_s - cue_words[-1].end_s <= _MAX_WORD_GAP_S
    )


def _format_timestamp(time_s: float, decimal_separator: str) -> str:
    seconds, milliseconds = divmod(round(1000 * time_s), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_separator}{milliseconds:03}"


def _format_time_range(cue: Cue, decimal_separator: str) -> str:
    return " --> ".join(_format_timestamp(time_s, decimal_separator) for time_s in (cue.start_s, cue.end_s))


def format_srt(words: Iterable[Word]) -> str:
    """Return the contents of a SubRip file for `words`."""
    lines = []
    for cue_number, cue in enumerate(split_into_cues(words), 1):
        lines += [str(cue_number), _format_time_range(cue, ",")]
        lines += [line.translate(_SRT_BRACKET_TABLE) for line in cue.lines]
        lines.append("")
    return "".join(f"{line}\n" for line in lines)


def format_vtt(words: Iterable[Word]) -> str:
    """Return the contents of a WebVTT file for `words`."""
    lines = ["WEBVTT"]
    for cue in split_into_cues(words):
        lines += ["", _format_time_range(cue, ".")]
        lines += [html.escape(line, quote=False) for line in cue.lines]
    return "".join(f"{line}\n" for line in lines)
