"""Reading CSV and TSV manifests, which have one row for each utterance."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_text
from hybrid.corpus.datadir import ErrorHandler
from hybrid.corpus.manifest_columns import ManifestColumns, identify_columns
from hybrid.corpus.manifest_rows import ManifestTable, convert_rows
from hybrid.corpus.utterance import Utterance

_MAX_HEADER_SEARCH_LINES = 10


class _CsvHeader(NamedTuple):
    """The header row of a manifest, and the layout that it implies."""

    line_number: int
    delimiter: str
    columns: ManifestColumns


def read_csv_manifest(path: Path, on_error: ErrorHandler) -> list[Utterance]:
    """Return the utterances of the manifest `path`, sorted by id. Invalid rows are passed to `on_error`."""
    lines = _read_lines(path)
    header = _find_header(lines)
    if header is None:
        message = "no column names the audio. Start with a header such as 'path,text,speaker'."
        raise FileError(path, 1, message)
    rows = dict(_read_rows(path, lines, header, on_error))
    table = ManifestTable(path, header.columns, rows, is_comma_ambiguous=header.delimiter == ",")
    return convert_rows(table, on_error)


def has_csv_header(path: Path) -> bool:
    """Return whether the CSV or TSV file `path` has a header with an audio column."""
    return _find_header(_read_lines(path)) is not None


def _read_lines(path: Path) -> list[str]:
    """Return the lines of `path` with their line feeds, which a quoted cell may contain."""
    return re.split(r"(?<=\n)", re.sub(r"\r\n?", "\n", read_text(path)))


def _find_header(lines: list[str]) -> _CsvHeader | None:
    """Return the header among the first `_MAX_HEADER_SEARCH_LINES` of `lines`, or None.

    It is the first line that names the audio column and another field, or else the first that names only the
    audio column. The latter has lower priority, because it may be a title such as "Audio files".
    """
    candidates = []
    for line_number, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES], 1):
        delimiter = max(",;\t|", key=line.count)
        names = [
            cell.strip('" \n')
            for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
        ]
        # Spreadsheets pad the header to the widest row, which would hide a text split at a comma.
        while names and not names[-1]:
            names.pop()
        columns = identify_columns(names)
        if "audio" in columns.indices:
            candidates.append(_CsvHeader(line_number, delimiter, columns))
            if len(columns.indices) > 1:
                break
    return max(candidates, key=lambda header: len(header.columns.indices), default=None)


def _read_rows(
    path: Path, lines: list[str], header: _CsvHeader, on_error: ErrorHandler
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each nonblank row of `lines` after `header`.

    Rows that do not match `header` are passed to `on_error` instead.
    """
    # In TSV files a quotation mark is often a literal character, and may never be closed.
    uses_quoting = header.delimiter != "\t"
    reader = csv.reader(
        lines[header.line_number :],
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if uses_quoting else csv.QUOTE_NONE,
        skipinitialspace=uses_quoting,
        strict=True,
    )
    line_number = header.line_number + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() if uses_quoting else _unquote_cell(cell.strip()) for cell in raw_cells]
            if any(cells):
                if message := _find_row_error(cells, header):
                    on_error(FileError(path, line_number, message))
                else:
                    yield line_number, cells
            line_number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        message = f"{error}. Close each quotation mark, and double any inside a quoted cell."
        raise FileError(path, line_number, message) from None


def _find_row_error(cells: list[str], header: _CsvHeader) -> str | None:
    """Return an error message if `cells` do not match `header`, or else None."""
    count_message = f"the row has {len(cells)} cells, and the header has {len(header.columns.names)}."
    if any(cells[len(header.columns.names) :]):
        if header.delimiter == "\t":
            return f"{count_message} Remove tabs from the text."
        return f"{count_message} Put text with a {header.delimiter!r} in quotation marks."
    if len(cells) <= max(header.columns.indices.values()):
        return f"{count_message} Give each row all its cells, on one line."
    return None


def _unquote_cell(cell: str) -> str:
    """Remove CSV quoting from `cell` if the whole cell is validly quoted."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell
