"""Reading and writing UTF-8 text files, which are gzip-compressed if their names end in .gz."""

import gzip
import unicodedata
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from hybrid.core.errors import FileError

_BLOCK_BYTES = 1 << 20
# Text compresses by a factor of 3 to 50, and a decompression bomb by up to 1,000.
_MAX_COMPRESSION_RATIO = 200
_MIN_CHECKED_BYTES = 32 << 20  # smaller contents are harmless at any ratio


def iterate_byte_blocks(path: Path, block_size: int = _BLOCK_BYTES) -> Generator[bytes]:
    """Yield the contents of `path` in blocks of up to `block_size` bytes, decompressed if it is a .gz file.

    Raises:
        FileError: If the gzip data is invalid, or if its compression ratio exceeds `_MAX_COMPRESSION_RATIO`
            after `_MIN_CHECKED_BYTES` of output.
    """
    with path.open("rb") as file:
        if path.suffix != ".gz":
            yield from iter(lambda: file.read(block_size), b"")
            return
        decompressed_bytes = 0
        try:
            with gzip.GzipFile(fileobj=file) as gzip_file:
                while block := gzip_file.read(block_size):
                    decompressed_bytes += len(block)
                    if decompressed_bytes > _MIN_CHECKED_BYTES and file.seekable():
                        _check_compression_ratio(path, decompressed_bytes / file.tell())
                    yield block
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            message = f"cannot decompress it ({error}). Copy or download it again."
            raise FileError(path, None, message) from None


def _check_compression_ratio(path: Path, ratio: float) -> None:
    if ratio > _MAX_COMPRESSION_RATIO:
        message = f"it expands to {ratio:.0f} times its size, and the limit is {_MAX_COMPRESSION_RATIO}."
        raise FileError(path, None, f"{message} If its contents are valid, decompress it first.")


def read_text(path: Path) -> str:
    """Return the text of `path` without a byte-order mark. Raise FileError for invalid UTF-8 or gzip."""
    content = b"".join(iterate_byte_blocks(path)) if path.suffix == ".gz" else path.read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, line_number, "this is not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the 1-based line number and the stripped text of each nonblank line of `path`."""
    lines = read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for line_number, line in enumerate(lines, 1):
        if stripped_line := line.strip():
            yield line_number, stripped_line


def split_words(text: str) -> list[str]:
    """Split `text` at Unicode whitespace, after NFC normalization so that equivalent words compare equal."""
    return unicodedata.normalize("NFC", text).split()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path`, each with a newline. The gzip header has no timestamp, for reproducibility."""
    content = "".join(f"{line}\n" for line in lines).encode()
    if path.suffix == ".gz":
        content = gzip.compress(content, compresslevel=3, mtime=0)
    path.write_bytes(content)
