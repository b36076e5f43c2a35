"""Reading gzip-compressed text."""

import gzip
import tracemalloc

import pytest

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_lines, read_text


def test_read_text_joins_gzip_members(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"\xef\xbb\xbfcaf\xc3") + gzip.compress(b"\xa9\n"))
    assert read_text(tmp_path / "a.gz") == "café\n"


def test_read_text_rejects_truncated_gzip(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"some words\n" * 100)[:-12])
    with pytest.raises(FileError, match="cannot decompress"):
        read_text(tmp_path / "a.gz")


def test_read_lines_rejects_decompression_bomb_in_bounded_memory(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n" * (1 << 21)) * 250)  # 1 GB in 1 MB
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=r"expands to \d+ times its size"):
            list(read_lines(tmp_path / "a.gz"))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6
