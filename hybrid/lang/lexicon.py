"""Reading pronunciation lexicons and word lists, and generating grapheme lexicons."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hybrid.core.errors import FileError, HybridError
from hybrid.core.text_io import read_lines, split_words
from hybrid.corpus.special_tokens import EPSILON, RESERVED_SYMBOLS, normalize_unknown_word
from hybrid.corpus.text_normalization import is_nonspeech_token
from hybrid.lang.phones import SILENCE, SPOKEN_NOISE

_COMMENT_PREFIX = ";;;"  # as in CMUdict
_VARIANT_SUFFIX = re.compile(r"(?<=.)\(\d+\)$")
_PROBABILITY_PATTERN = re.compile(r"\d*\.\d+(e-?\d+)?|\de-\d+", re.IGNORECASE)
_MIN_PROBABILITY = 1e-30  # much smaller values underflow a float32
_SILENCE_COLUMN_COUNT = 3  # P(silence after), and the corrections for silence and non-silence before
_HEADER_WORDS = {"word", "words", "headword", "grapheme", "graphemes", "orthography", "spelling", "token"}
_HEADER_PHONE_PATTERN = re.compile(r"pron.*|phon.*|ipa|arpabet|(x-?)?sampa|transcription", re.IGNORECASE)
_MIN_WORD_LIKE_LETTERS = 4
_MAX_PHONE_WARNINGS = 3

log = logging.getLogger(__name__)


class Pronunciation(NamedTuple):
    """One lexicon entry: a word, its phones, and the probability of this pronunciation variant."""

    word: str
    phones: tuple[str, ...]
    probability: float = 1.0


class _LexiconEntry(NamedTuple):
    """One line of a lexicon file. `fields` are the probabilities, if any, and the phones."""

    line_number: int
    word: str
    fields: list[str]


def read_lexicon(path: str | Path) -> list[Pronunciation]:
    """Read `word phone ...` lines from `path`, or `word probability phone ...` as in Kaldi's lexiconp.txt.

    The three silence columns of MFA dictionaries and lexiconp_silprob.txt are ignored. Header lines, comments
    and `word(2)` suffixes are removed. Several words before a tab are joined with underscores. Of duplicate
    entries, the first is kept. Raises FileError if the file is empty or malformed.
    """
    path = Path(path)
    entries = _remove_header_lines(path, _read_entries(path))
    if not entries:
        raise FileError(path, None, "the lexicon is empty. Write one 'word phone ...' line per word.")
    # An integer may be a phone, so only the file name or a floating-point value indicates probabilities.
    has_probabilities = path.name.startswith("lexiconp") or any(
        entry.fields and _PROBABILITY_PATTERN.fullmatch(entry.fields[0]) for entry in entries
    )
    is_mfa = any(_has_silence_columns(entry.fields) for entry in entries)
    probabilities: dict[tuple[str, tuple[str, ...]], float] = {}
    for line_number, word, fields in entries:
        if word == EPSILON and fields[-1:] == ["sil"]:  # MFA's entry for optional silence
            continue
        if word in RESERVED_SYMBOLS:
            message = f"'{word}' is reserved and cannot be a word. Remove this line."
            raise FileError(path, line_number, message)
        if not fields:
            raise FileError(path, line_number, f"'{word}' has no phones. Add them, or remove this line.")
        if is_mfa and _has_silence_columns(fields):
            del fields[1 : 1 + _SILENCE_COLUMN_COUNT]
        phones = fields
        probability = 1.0
        # MFA allows lines without probabilities among those that have them.
        if _is_number(fields[0]) if is_mfa else has_probabilities:
            phones = fields[1:]
            probability = _parse_probability(path, line_number, fields)
        probabilities.setdefault((word, _map_mfa_phones(word, phones)), probability)
    return [Pronunciation(word, phones, probability) for (word, phones), probability in probabilities.items()]


def _read_entries(path: Path) -> list[_LexiconEntry]:
    """Split each line of `path` into its word and the remaining fields, without comments."""
    entries = []
    first_column_lengths = []  # the number of fields before the first tab, or 0 if no field follows a tab
    for line_number, line in read_lines(path):
        if line.startswith(_COMMENT_PREFIX):
            continue
        word, *fields = split_words(line)
        if "#" in fields:  # starts a trailing comment in CMUdict
            fields = fields[: fields.index("#")]
        column_length = len(line.partition("\t")[0].split())
        first_column_lengths.append(column_length if column_length <= len(fields) else 0)
        entries.append(_LexiconEntry(line_number, word, fields))
    if max(first_column_lengths, default=0) > 1:
        entries = _join_multiword_entries(path, entries, first_column_lengths)
    for index, entry in enumerate(entries):
        word = _VARIANT_SUFFIX.sub("", entry.word) if entry.word.endswith(")") else entry.word
        word = normalize_unknown_word(word)
        if word != entry.word:
            entries[index] = entry._replace(word=word)
    return entries


def _join_multiword_entries(
    path: Path, entries: list[_LexiconEntry], first_column_lengths: list[int]
) -> list[_LexiconEntry]:
    """Return `entries` with the words before a tab joined: `NEW YORK<tab>...` has the word NEW_YORK.

    A tab after a probability does not end the word. Nor does one between phones, unless most lines have a tab
    after their word.
    """
    is_tab_separated = 2 * first_column_lengths.count(1) > len(entries)
    known_phones = set()
    for entry, column_length in zip(entries, first_column_lengths, strict=True):
        known_phones.update(entry.fields[max(column_length - 1, 0) :])
    result = []
    joined_entries = []
    for entry, column_length in zip(entries, first_column_lengths, strict=True):
        extra_words = entry.fields[: max(column_length - 1, 0)]
        is_multiword = bool(extra_words) and not _PROBABILITY_PATTERN.fullmatch(extra_words[0])
        if is_multiword and not is_tab_separated:
            is_multiword = not all(field in known_phones or _is_number(field) for field in extra_words)
        if is_multiword:
            word = "_".join([entry.word, *extra_words])
            joined_entries.append(_LexiconEntry(entry.line_number, word, entry.fields[len(extra_words) :]))
        result.append(joined_entries[-1] if is_multiword else entry)
    if joined_entries:
        log.warning(
            "%s:%d: a word cannot contain spaces, so it is read as '%s' (multiword entries: %d).",
            path,
            joined_entries[0].line_number,
            joined_entries[0].word,
            len(joined_entries),
        )
    return result


def _remove_header_lines(path: Path, entries: list[_LexiconEntry]) -> list[_LexiconEntry]:
    """Return `entries` without leading titles and column headings, and without `#` comment lines.

    These have a field that occurs on no other line, with at least `_MIN_WORD_LIKE_LETTERS` letters and two
    more than the longest shared phone, or they are a known column heading. Such a field in a later line, or
    next to shared phones, may be a rare phone, so it only causes a warning.
    """
    line_counts = Counter(field for entry in entries for field in set(entry.fields))
    shared_phones = {field for field, count in line_counts.items() if count > 1 and not _is_number(field)}
    min_letter_count = max(_MIN_WORD_LIKE_LETTERS, 2 + max(map(len, shared_phones), default=0))
    word_like_phones = {
        field
        for field, count in line_counts.items()
        if shared_phones and count == 1 and sum(map(str.isalpha, field)) >= min_letter_count
    }
    result: list[_LexiconEntry] = []
    warning_count = 0
    for entry in entries:
        unique_phones = [
            field
            for field in entry.fields
            if field in word_like_phones and field.lower() != entry.word.lower()
        ]
        if not result and entry.word.lstrip("#").lower() in _HEADER_WORDS:
            unique_phones += filter(_HEADER_PHONE_PATTERN.fullmatch, entry.fields)
        if unique_phones and not is_nonspeech_token(entry.word):
            message = f"{path}:{entry.line_number}: no other word has the phone '{unique_phones[0]}'"
            if entry.word.startswith("#") or (not result and shared_phones.isdisjoint(entry.fields)):
                log.warning("%s, so this line is skipped as a header or comment.", message)
                continue
            warning_count += 1
            if warning_count <= _MAX_PHONE_WARNINGS:
                log.warning("%s. If it belongs to the word, put a tab before the phones.", message)
        result.append(entry)
    return result


def _is_number(field: str) -> bool:
    return field.isdecimal() or _PROBABILITY_PATTERN.fullmatch(field) is not None


def _has_silence_columns(fields: list[str]) -> bool:
    """Return whether `fields` are a probability, three silence columns and phones."""
    if len(fields) <= 1 + _SILENCE_COLUMN_COUNT or not all(
        map(_is_number, fields[: 1 + _SILENCE_COLUMN_COUNT])
    ):
        return False
    return not all(map(str.isdecimal, fields[1 : 1 + _SILENCE_COLUMN_COUNT]))  # integers may be phones


def _map_mfa_phones(word: str, phones: list[str]) -> tuple[str, ...]:
    """Return `phones`, with MFA's pronunciations `spn` and `sil` as spoken noise and silence."""
    if phones == ["spn"]:
        return (SPOKEN_NOISE,)
    if phones == ["sil"] and is_nonspeech_token(word.upper()):
        return (SILENCE,)
    return tuple(phones)


def _parse_probability(path: Path, line_number: int, fields: list[str]) -> float:
    """Validate and return the probability in `fields`, which are `probability phone ...`."""
    has_phones = len(fields) > 1
    if has_phones and _PROBABILITY_PATTERN.fullmatch(fields[1]):
        message = f"'{fields[1]}' is not a phone. Write one probability, alone or with three silence columns."
        raise FileError(path, line_number, message)
    is_number = fields[0] == "1" or _PROBABILITY_PATTERN.fullmatch(fields[0]) is not None
    if has_phones and is_number and 0 < float(fields[0]) <= 1:
        return max(float(fields[0]), _MIN_PROBABILITY)
    message = (
        "expected 'word probability phone ...' with a probability in (0, 1], "
        f"but the word is followed by '{' '.join(fields)}'. Put a probability on every line, or on none."
    )
    raise FileError(path, line_number, message)


def is_letter(character: str) -> bool:
    """Return whether `character` is a Unicode letter, number or combining mark (a vowel in many scripts)."""
    return unicodedata.category(character)[0] in "LMN"


def has_digit(word: str) -> bool:
    """Return whether `word` has a numeral of any script, whose spelling does not give its pronunciation."""
    # The ideographic zero is read like any other Han character.
    return any(unicodedata.category(character)[0] == "N" for character in word.replace("\u3007", ""))


def is_lexical_word(word: str) -> bool:
    """Return whether `word` has a letter or digit, and is not a reserved symbol or a non-speech token."""
    return any(map(is_letter, word)) and word not in RESERVED_SYMBOLS and not is_nonspeech_token(word)


def make_grapheme_lexicon(
    words: Iterable[str], letters: Collection[str] | None = None
) -> list[Pronunciation]:
    """Return a sorted lexicon for `words` whose phones are their lowercase letters.

    Non-speech tokens, words without letters and words with digits are omitted. If `letters` is given, so are
    words that contain any other letter.
    """
    lexicon = []
    for word in sorted(set(words)):
        if not is_lexical_word(word) or has_digit(word):
            continue
        graphemes = tuple(filter(is_letter, word.lower()))
        if letters is None or all(grapheme in letters for grapheme in graphemes):
            lexicon.append(Pronunciation(word, graphemes))
    return lexicon


def read_word_list(path: Path) -> list[str]:
    """Return the distinct first fields of the lines at `path`: a lexicon, words.txt or word counts."""
    words = dict.fromkeys(entry.word for entry in _read_entries(path))
    if not words:
        raise FileError(path, None, "the file contains no words. Write one word per line.")
    return list(words)


def require_known_phones(entries: Iterable[Pronunciation], phone_names: Sequence[str]) -> None:
    """Raise `HybridError` if one of `entries` is empty or has a phone that is not in `phone_names`."""
    known_phones = set(phone_names)
    for entry in entries:
        unknown_phones = set(entry.phones or ("",)) - known_phones
        if unknown_phones:
            raise HybridError(
                f"'{entry.word}' has the phone '{min(unknown_phones)}', which is not in the model's "
                f"phone set. Use only: {' '.join(phone_names)}"
            )
