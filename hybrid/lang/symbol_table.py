"""OpenFst text symbol tables, such as words.txt and phones.txt."""

from collections.abc import Iterable
from pathlib import Path

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_lines, write_lines


def read_symbols(path: Path) -> dict[int, str]:
    """Read the `symbol id` lines at `path` into a mapping from id to symbol."""
    id_to_symbol = {}
    for line_number, line in read_lines(path):
        *symbol_fields, symbol_id = line.split()
        if not (symbol_fields and symbol_id.isdecimal()):
            raise FileError(path, line_number, "expected 'symbol id'. Pass a symbol table such as words.txt.")
        id_to_symbol[int(symbol_id)] = " ".join(symbol_fields)
    return id_to_symbol


def write_symbols(path: Path, symbols: Iterable[str]) -> None:
    """Write `symbols` to `path` as `symbol id` lines, with consecutive ids from 0."""
    write_lines(path, (f"{symbol} {symbol_id}" for symbol_id, symbol in enumerate(symbols)))
