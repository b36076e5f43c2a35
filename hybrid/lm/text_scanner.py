"""Splitting and parsing the fields of a large text file without creating a Python object per field."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.ragged import expand_ranges
from hybrid.core.text_io import iterate_byte_blocks

BLOCK_BYTES = 1 << 18  # indexing a block takes about 15 times its size

_NON_ASCII_WHITESPACE = re.compile(r"[^\S\x00-\x7f]")
_IS_SPACE = np.array([byte < 128 and chr(byte).isspace() for byte in range(256)])
_LINE_FEED, _CARRIAGE_RETURN, _MINUS, _POINT, _ZERO = b"\n\r-.0"
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MAX_EXACT_DIGITS = 15  # exactly representable in a float64, so that a single division rounds correctly
_OFFSET_COLUMN, _ID_COLUMN = range(2)  # of the hash table: a string's byte offset (-1 if empty), and its id


@dataclass(frozen=True)
class TextScanner:
    """An index of the lines and whitespace-separated fields of one block of a text file.

    It splits the text as `read_lines` and `split_words` do. Line and field indices are zero-based, and
    count from the start of the block.
    """

    text: str  # as in the file
    first_line_number: int  # one-based, in the file
    data: np.ndarray  # UTF-8 bytes, ending in a line feed
    field_starts: np.ndarray  # (field_count,) the byte offset of each field
    line_starts: np.ndarray  # (line_count + 1,) the first field of each line, then the field count

    @classmethod
    def from_text(cls, text: str, first_line_number: int = 1) -> Self:
        """Index the whole lines in `text`, normalized to NFC."""
        normalized_text = text if text.endswith("\n") else f"{text}\n"
        if not text.isascii():
            normalized_text = _NON_ASCII_WHITESPACE.sub(" ", unicodedata.normalize("NFC", normalized_text))
        data = np.frombuffer(normalized_text.encode(), np.uint8)
        empty = np.empty(0, np.int64)
        field_count, line_count = _scan_fields(data, empty, empty)
        field_starts = np.empty(field_count, np.int64)
        line_starts = np.zeros(line_count + 1, np.int64)
        _scan_fields(data, field_starts, line_starts)
        return cls(text, first_line_number, data, field_starts, line_starts)

    def decode_fields(self, field_indices: np.ndarray) -> list[str]:
        """Return the string of each field in `field_indices`."""
        starts = self.field_starts[field_indices]
        last_index = len(self.field_starts) - 1
        next_starts = self.field_starts[np.minimum(field_indices + 1, last_index)]
        stops = np.where(field_indices < last_index, next_starts, len(self.data))
        _, byte_offsets = expand_ranges(starts, stops - starts)
        return self.data[byte_offsets].tobytes().decode().split()

    def get_line(self, line_index: int) -> str:
        """Return the fields of line `line_index`, joined by single spaces."""
        field_indices = np.arange(self.line_starts[line_index], self.line_starts[line_index + 1])
        return " ".join(self.decode_fields(field_indices))

    def intern_fields(self, field_indices: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the distinct strings of `field_indices`, and each field's index in that list.

        The strings are in order of first occurrence.
        """
        string_ids, first_occurrences = _intern_fields(self.data, self.field_starts[field_indices])
        return self.decode_fields(field_indices[first_occurrences]), string_ids

    def parse_floats(self, field_indices: np.ndarray) -> np.ndarray:
        """Parse the fields in `field_indices` as Python's `float` does, with NaN for invalid ones."""
        values = _parse_decimals(self.data, self.field_starts[field_indices])
        unparsed = np.flatnonzero(np.isnan(values))
        strings, string_ids = self.intern_fields(field_indices[unparsed])
        values[unparsed] = np.array([_parse_float(string) for string in strings])[string_ids]
        return values


class WordTable:
    """A hash table that maps the fields of a TextScanner to the ids in `word_to_id`."""

    def __init__(self, word_to_id: Mapping[str, int]) -> None:
        scanner = TextScanner.from_text(" ".join(word_to_id))
        self._data = scanner.data
        self._table = np.full((2 << len(word_to_id).bit_length(), 2), -1, np.int32)
        _insert_fields(
            self._data, scanner.field_starts, np.fromiter(word_to_id.values(), np.int64), self._table
        )

    def find_ids(self, scanner: TextScanner, field_indices: np.ndarray) -> np.ndarray:
        """Return the id of each field in `field_indices`, or -1 if it is not in the table."""
        return _find_ids(scanner.data, scanner.field_starts[field_indices], self._data, self._table)


def scan_text_blocks(path: Path, max_line_bytes: int | None = None) -> Iterator[TextScanner]:
    """Yield a scanner for each block of whole lines of the UTF-8 file at `path`, plain or gzipped.

    Raises FileError for invalid UTF-8 or gzip, and once an incomplete line exceeds `max_line_bytes`.
    """
    line_number = 1
    pending = bytearray()
    for block in iterate_byte_blocks(path, BLOCK_BYTES):
        # A final carriage return may be followed by a line feed in the next block.
        stop = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        if stop:
            scanner = _scan_lines(path, pending + block[:stop], line_number)
            line_number += len(scanner.line_starts) - 1
            pending.clear()
            yield scanner
        pending += block[stop:]
        if max_line_bytes and len(pending) > max_line_bytes:
            message = f"this line is longer than {max_line_bytes:,} bytes. Check the format of the file."
            raise FileError(path, line_number, message)
    if pending:
        yield _scan_lines(path, pending, line_number)


def _scan_lines(path: Path, content: bytearray, first_line_number: int) -> TextScanner:
    """Decode and index `content`, which starts at line `first_line_number` of `path`."""
    try:
        text = content.decode("utf-8-sig" if first_line_number == 1 else "utf-8")
    except UnicodeDecodeError as error:
        line_number = first_line_number + error.object.count(b"\n", 0, error.start)
        raise FileError(path, line_number, "this is not UTF-8 text. Save the file as UTF-8.") from None
    return TextScanner.from_text(text, first_line_number)


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


@jit_kernel
def _scan_fields(data: np.ndarray, field_starts: np.ndarray, line_starts: np.ndarray) -> tuple[int, int]:
    """Return the field and line counts of `data`. Fill `field_starts` and `line_starts` unless empty."""
    field_count = 0
    line_count = 0
    is_after_space = True
    for offset, byte in enumerate(data):
        if is_after_space and not _IS_SPACE[byte]:
            if len(field_starts):
                field_starts[field_count] = offset
            field_count += 1
        elif byte == _LINE_FEED or (byte == _CARRIAGE_RETURN and data[offset + 1] != _LINE_FEED):
            line_count += 1
            if len(line_starts):
                line_starts[line_count] = field_count
        is_after_space = _IS_SPACE[byte]
    return field_count, line_count


@jit_inline
def _is_same_field(left: np.ndarray, left_offset: int, right: np.ndarray, right_offset: int) -> bool:
    """Return whether the fields that start at `left[left_offset]` and `right[right_offset]` are equal."""
    while left[left_offset] == right[right_offset] and not _IS_SPACE[left[left_offset]]:
        left_offset += 1
        right_offset += 1
    return _IS_SPACE[left[left_offset]] and _IS_SPACE[right[right_offset]]


@jit_inline
def _find_slot(data: np.ndarray, start: int, table_data: np.ndarray, table: np.ndarray) -> int:
    """Return the slot of the field at `data[start]` in the open-addressing hash `table`, or its empty slot.

    The offsets in `table` refer to `table_data`.
    """
    hash_value = 0
    offset = start
    while not _IS_SPACE[data[offset]]:
        hash_value = (hash_value ^ data[offset]) * _HASH_MULTIPLIER
        offset += 1
    mask = len(table) - 1
    slot = (hash_value >> 32) & mask
    while table[slot, _OFFSET_COLUMN] >= 0 and not _is_same_field(
        data, start, table_data, table[slot, _OFFSET_COLUMN]
    ):
        slot = (slot + 1) & mask
    return slot


@jit_kernel
def _insert_fields(data: np.ndarray, field_starts: np.ndarray, ids: np.ndarray, table: np.ndarray) -> None:
    """Insert the fields at `field_starts` with their `ids` into `table`, which must have free slots."""
    for index, start in enumerate(field_starts):
        slot = _find_slot(data, start, data, table)
        table[slot, _OFFSET_COLUMN] = start
        table[slot, _ID_COLUMN] = ids[index]


@jit_kernel
def _find_ids(
    data: np.ndarray, field_starts: np.ndarray, table_data: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Return the id in `table` of each field at `field_starts`, or -1."""
    ids = np.empty(len(field_starts), np.int32)
    for index, start in enumerate(field_starts):
        ids[index] = table[_find_slot(data, start, table_data, table), _ID_COLUMN]
    return ids


@jit_kernel
def _intern_fields(data: np.ndarray, field_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a string id for each of `field_starts`, and the index of each string's first occurrence."""
    string_ids = np.empty(len(field_starts), np.int32)
    first_occurrences = np.empty(len(field_starts), np.int64)
    string_count = 0
    table = np.full((16, 2), -1)
    for index, start in enumerate(field_starts):
        if 2 * string_count > len(table):
            table = np.full((4 * len(table), 2), -1)
            for string_id in range(string_count):
                string_start = field_starts[first_occurrences[string_id]]
                slot = _find_slot(data, string_start, data, table)
                table[slot, _OFFSET_COLUMN] = string_start
                table[slot, _ID_COLUMN] = string_id
        slot = _find_slot(data, start, data, table)
        if table[slot, _OFFSET_COLUMN] < 0:
            table[slot, _OFFSET_COLUMN] = start
            table[slot, _ID_COLUMN] = string_count
            first_occurrences[string_count] = index
            string_count += 1
        string_ids[index] = table[slot, _ID_COLUMN]
    return string_ids, first_occurrences[:string_count]


@jit_kernel
def _parse_decimals(data: np.ndarray, field_starts: np.ndarray) -> np.ndarray:
    """Parse fixed-point fields such as -1.25, and return NaN for all other forms."""
    values = np.empty(len(field_starts))
    for index, start in enumerate(field_starts):
        is_negative = data[start] == _MINUS
        offset = start + 1 if is_negative else start
        digit_count = 0
        mantissa = 0.0
        divisor = 1.0
        is_after_point = False
        while _ZERO <= data[offset] <= _ZERO + 9 or (data[offset] == _POINT and not is_after_point):
            if data[offset] == _POINT:
                is_after_point = True
            else:
                mantissa = 10 * mantissa + (data[offset] - _ZERO)
                digit_count += 1
                if is_after_point:
                    divisor *= 10
            offset += 1
        if _IS_SPACE[data[offset]] and 0 < digit_count <= _MAX_EXACT_DIGITS:
            values[index] = (-mantissa if is_negative else mantissa) / divisor
        else:
            values[index] = np.nan
    return values
