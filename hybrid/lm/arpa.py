"""Reading and writing n-gram models in the ARPA text format."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.ragged import compute_row_splits
from hybrid.core.text_io import write_lines
from hybrid.corpus.special_tokens import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, normalize_unknown_word
from hybrid.lm.ngram import LOG_ZERO, NgramModel
from hybrid.lm.ngram_builder import Ngrams, TrieBuilder
from hybrid.lm.text_scanner import TextScanner, WordTable, scan_text_blocks

MAX_ORDER = 20

_LN_10 = math.log(10)
_MAX_LOG10_BACKOFF = 1000  # toolkits write up to 99.999; much larger values would overflow a float32
_COUNT_PATTERN = re.compile(r"ngram (\d{1,18}) ?= ?(\d{1,18})")
_MAX_LINE_BYTES = 1 << 20
_LINE_BREAK_PATTERN = re.compile(r"\r\n?|\n")
# LM toolkits split only at spaces and tabs, so any other whitespace belongs to a word.
_WORD_WHITESPACE_PATTERN = re.compile(r"[^\S \t]")
_EMPTY_WORD_PATTERN = re.compile(r"\s*\S+ *\t *\t\s*(-[\d.]+(e-?\d+)?|0|\d+\.\d+)\s*")
_BACKSLASH, _TAB, _SPACE, _LINE_FEED, _MINUS, _POINT, _ZERO = b"\\\t \n-.0"
_DECIMAL_DIGITS = 6
_MAX_NUMBER_BYTES = 24  # any 64-bit integer with its sign, decimal point and separator
_LINES_PER_BLOCK = 1 << 16


class _Heading(NamedTuple):
    """A line of an ARPA file that starts with a backslash."""

    text: str
    line_number: int


class _SectionLines(NamedTuple):
    """Nonblank lines of one section that lie in one block of the file."""

    scanner: TextScanner
    indices: np.ndarray

    def get_line_number(self, row: int | np.integer) -> int:
        """Return the one-based line number in the file of `indices[row]`."""
        return self.scanner.first_line_number + int(self.indices[row])


class _EncodedVocabulary(NamedTuple):
    """The concatenated UTF-8 bytes of all words. Word i is `data[offsets[i] : offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray


def read_arpa(path: Path) -> NgramModel:
    """Read the ARPA file at `path`, plain or gzipped, and convert its log10 values to natural logarithms.

    The file is read in blocks, so memory is proportional to the n-gram count and not to the size of the text.
    The sentence start and end get word ids 0 and 1. Raises FileError if the file is malformed.
    """
    reader = _ArpaReader(path)
    ngram_counts = reader.read_counts()
    builder = TrieBuilder()
    for order, expected_count in enumerate(ngram_counts, 1):
        if reader.heading.text == "\\end\\" and not any(ngram_counts[order - 1 :]):
            break
        builder.add_order(reader.iterate_ngrams(order, expected_count))
    return NgramModel.from_builder(reader.finish_reading(), builder)


def _iterate_headings_and_lines(path: Path) -> Iterator[_Heading | _SectionLines]:
    """Yield the headings of the file at `path`, and the runs of nonblank lines between them."""
    for scanner in scan_text_blocks(path, _MAX_LINE_BYTES):
        nonblank_lines = np.flatnonzero(np.diff(scanner.line_starts))
        first_bytes = scanner.data[scanner.field_starts[scanner.line_starts[nonblank_lines]]]
        start = 0
        for stop in [*np.flatnonzero(first_bytes == _BACKSLASH).tolist(), len(nonblank_lines)]:
            if start < stop:
                yield _SectionLines(scanner, nonblank_lines[start:stop])
            if stop < len(nonblank_lines):
                line_index = int(nonblank_lines[stop])
                yield _Heading(scanner.get_line(line_index), scanner.first_line_number + line_index)
            start = stop + 1


class _ArpaReader:
    """Parses the sections of the ARPA file at `path` in sequence. `heading` starts the next section."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts = _iterate_headings_and_lines(path)
        self._word_to_id = {SENTENCE_START: 0, SENTENCE_END: 1}
        self._has_sentence_end = False
        for part in self._parts:
            if isinstance(part, _Heading) and part.text == "\\data\\":
                self.heading = part
                return
        raise FileError(path, None, "there is no \\data\\ line. Pass a language model in ARPA format.")

    def _iterate_section_lines(self) -> Iterator[_SectionLines]:
        """Yield the remaining lines of the current section, and advance `heading`."""
        for part in self._parts:
            if isinstance(part, _Heading):
                self.heading = part
                return
            yield part
        raise FileError(self._path, None, "the file is truncated before \\end\\. Copy or download it again.")

    def read_counts(self) -> list[int]:
        """Parse the `ngram N=COUNT` lines of the header and return the counts by order."""
        ngram_counts: list[int] = []
        for lines in self._iterate_section_lines():
            for row, line_index in enumerate(lines.indices):
                text = lines.scanner.get_line(line_index)
                ngram_counts.append(
                    self._parse_count(text, lines.get_line_number(row), len(ngram_counts) + 1)
                )
        # An empty header fails at the line where its first count should be.
        return ngram_counts or [self._parse_count(self.heading.text, self.heading.line_number, 1)]

    def _parse_count(self, text: str, line_number: int, order: int) -> int:
        match = _COUNT_PATTERN.fullmatch(text)
        if not match or int(match[1]) != order:
            message = f"expected 'ngram {order}=COUNT' on this line. Fix the header."
            raise FileError(self._path, line_number, message)
        if order > MAX_ORDER:
            message = f"order {order} exceeds the maximum of {MAX_ORDER}. Estimate an LM of a lower order."
            raise FileError(self._path, line_number, message)
        return int(match[2])

    def iterate_ngrams(self, order: int, expected_count: int) -> Iterator[Ngrams]:
        """Yield the section of `order` in blocks, and check that it has `expected_count` n-grams."""
        if self.heading.text != f"\\{order}-grams:":
            message = f"expected the heading \\{order}-grams: on this line. Regenerate the LM."
            raise FileError(self._path, self.heading.line_number, message)
        ngram_count = 0
        section_lines = self._iterate_section_lines()
        for lines in section_lines:
            ngram_count += len(lines.indices)
            try:
                ngrams = self._parse_ngrams(lines, order)
            except FileError:
                next(section_lines, None)  # raises the more useful error if the file is truncated here
                raise
            yield ngrams
        if ngram_count != expected_count:
            message = (
                f"the header declares {expected_count} {order}-grams, "
                f"but the section has {ngram_count}. Fix the count."
            )
            raise FileError(self._path, self.heading.line_number, message)

    def _parse_ngrams(self, lines: _SectionLines, order: int) -> Ngrams:
        """Parse n-gram `lines` of `order`. For order 1, add their words to the vocabulary."""
        if order == 1:
            self._check_unigram_words(lines)
        scanner = lines.scanner
        first_fields = scanner.line_starts[lines.indices]
        extra_field_counts = scanner.line_starts[lines.indices + 1] - first_fields - (order + 1)
        has_backoff = extra_field_counts == 1
        log10_probs = scanner.parse_floats(first_fields)
        log10_backoffs = np.zeros(len(first_fields))
        log10_backoffs[has_backoff] = scanner.parse_floats(first_fields[has_backoff] + order + 1)
        has_valid_length = has_backoff | (extra_field_counts == 0)
        is_valid = has_valid_length & (log10_probs < 1) & (log10_backoffs < _MAX_LOG10_BACKOFF)
        if not is_valid.all():
            message = f"expected a log probability, {order} word(s) and an optional back-off. Fix this line."
            raise FileError(self._path, lines.get_line_number(is_valid.argmin()), message)

        word_fields = (first_fields[:, None] + np.arange(1, order + 1)).ravel()
        if order == 1:
            word_ids = self._add_words(scanner.decode_fields(word_fields))
        else:
            word_ids = self._word_table.find_ids(scanner, word_fields)
        if (word_ids < 0).any():
            index = word_ids.argmin()
            (word,) = scanner.decode_fields(word_fields[[index]])
            message = f"{word!r} is missing from the 1-grams. Add it there, or remove this line."
            raise FileError(self._path, lines.get_line_number(index // order), message)
        return Ngrams(
            word_ids.reshape(-1, order), _to_natural_log(log10_probs), _to_natural_log(log10_backoffs)
        )

    def _add_words(self, words: list[str]) -> np.ndarray:
        """Add the unigram `words` to the vocabulary, and return their ids."""
        self._has_sentence_end |= SENTENCE_END in words
        word_to_id = self._word_to_id
        word_ids = [word_to_id.setdefault(normalize_unknown_word(word), len(word_to_id)) for word in words]
        return np.array(word_ids, np.int32)

    @cached_property
    def _word_table(self) -> WordTable:
        """The vocabulary, for use after the 1-grams. The unknown word is in it in both letter cases."""
        unknown_id = self._word_to_id.get(UNKNOWN_WORD, -1)
        return WordTable(self._word_to_id | {UNKNOWN_WORD.upper(): unknown_id})

    def _check_unigram_words(self, lines: _SectionLines) -> None:
        """Raise FileError if a word in `lines` is empty or has whitespace, which shifts the later fields."""
        raw_lines = _LINE_BREAK_PATTERN.split(lines.scanner.text)
        for row, line_index in enumerate(lines.indices.tolist()):
            if match := _WORD_WHITESPACE_PATTERN.search(raw_lines[line_index]):
                message = f"the word has the whitespace character U+{ord(match[0]):04X}."
            elif _EMPTY_WORD_PATTERN.fullmatch(raw_lines[line_index]):
                message = "the word between the tabs is empty."
            else:
                continue
            message += " Normalize the whitespace of the LM's training text, or remove this word's n-grams."
            raise FileError(self._path, lines.get_line_number(row), message)

    def finish_reading(self) -> list[str]:
        """Check the end of the file, and return the vocabulary."""
        if self.heading.text != "\\end\\":
            message = "expected \\end\\ on this line. Declare every order in the header."
            raise FileError(self._path, self.heading.line_number, message)
        for _ in self._parts:  # gzip verifies its checksum at the end of the file
            pass
        if not self._has_sentence_end:
            message = f"{SENTENCE_END} is missing from the 1-grams, so no sentence can end. Add it."
            raise FileError(self._path, None, message)
        return list(self._word_to_id)


def _to_natural_log(log10_values: np.ndarray) -> np.ndarray:
    """Convert base-10 logarithms to natural ones, clamped from below at LOG_ZERO."""
    return np.maximum(log10_values, LOG_ZERO / _LN_10) * _LN_10


def write_arpa(path: str | Path, model: NgramModel) -> None:
    """Write `model` to `path` in ARPA format, with six decimals. A `.gz` suffix selects compression."""
    write_lines(Path(path), _format_arpa_blocks(model))


def _format_arpa_blocks(model: NgramModel) -> Iterator[str]:
    """Yield the ARPA text in blocks of lines, each without its final line feed."""
    encoded_words = [word.encode() for word in model.words]
    word_lengths = np.array([len(word) for word in encoded_words])
    vocabulary = _EncodedVocabulary(
        np.frombuffer(b"".join(encoded_words), np.uint8), compute_row_splits(word_lengths)
    )
    ngrams_by_order = model.to_ngrams()
    yield "\\data\\"
    for order, ngrams in enumerate(ngrams_by_order, 1):
        yield f"ngram {order}={len(ngrams.words)}"
    for order, ngrams in enumerate(ngrams_by_order, 1):
        yield f"\n\\{order}-grams:"
        for start in range(0, len(ngrams.words), _LINES_PER_BLOCK):
            block = slice(start, start + _LINES_PER_BLOCK)
            word_ids = ngrams.words[block]
            log_values = np.array([ngrams.log_probs[block], ngrams.backoffs[block]], np.float64)
            scaled_values = np.maximum(log_values, LOG_ZERO) * (10**_DECIMAL_DIGITS / _LN_10)
            capacity = word_lengths[word_ids].sum() + word_ids.size + 2 * _MAX_NUMBER_BYTES * len(word_ids)
            buffer = np.empty(capacity, np.uint8)
            byte_count = _format_ngram_lines(
                word_ids.astype(np.int64), np.rint(scaled_values).astype(np.int64), vocabulary, buffer
            )
            yield buffer[: byte_count - 1].tobytes().decode()
    yield "\n\\end\\"


@jit_inline
def _write_fixed_point(value: int, buffer: np.ndarray, offset: int) -> int:
    """Write `value / 10**_DECIMAL_DIGITS` in decimal at `buffer[offset]`, and return the end offset."""
    if value < 0:
        buffer[offset] = _MINUS
        offset += 1
        value = -value
    point_offset = offset + 1
    leading_digits = value // 10 ** (_DECIMAL_DIGITS + 1)
    while leading_digits > 0:
        point_offset += 1
        leading_digits //= 10
    for position in range(point_offset + _DECIMAL_DIGITS, offset - 1, -1):
        if position != point_offset:
            buffer[position] = _ZERO + value % 10
            value //= 10
    buffer[point_offset] = _POINT
    return point_offset + _DECIMAL_DIGITS + 1


@jit_kernel
def _format_ngram_lines(
    word_ids: np.ndarray, fixed_point_values: np.ndarray, vocabulary: _EncodedVocabulary, buffer: np.ndarray
) -> int:
    """Write one ARPA line per row of `word_ids` into `buffer`, and return the byte count.

    `fixed_point_values` has shape (2, ngram_count): the log10 probabilities and back-offs, in units of the
    last decimal digit. A back-off of zero is omitted.
    """
    word_bytes, word_offsets = vocabulary
    offset = 0
    for row in range(len(word_ids)):
        offset = _write_fixed_point(fixed_point_values[0, row], buffer, offset)
        for column, word_id in enumerate(word_ids[row]):
            buffer[offset] = _SPACE if column else _TAB
            offset += 1
            for position in range(word_offsets[word_id], word_offsets[word_id + 1]):
                buffer[offset] = word_bytes[position]
                offset += 1
        if fixed_point_values[1, row]:
            buffer[offset] = _TAB
            offset = _write_fixed_point(fixed_point_values[1, row], buffer, offset + 1)
        buffer[offset] = _LINE_FEED
        offset += 1
    return offset
