import numpy as np
import pytest

from hybrid.core.text_io import read_lines, split_words
from hybrid.lm.text_scanner import TextScanner, scan_text_blocks


@pytest.mark.parametrize("block_bytes", [3, 100, 100_000])
def test_scanner_matches_read_lines_and_split_words(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("hybrid.lm.text_scanner.BLOCK_BYTES", block_bytes)
    fragments = [*"abc中é \t\n\r\x0c\u3000\xa0\x85\x00", "e\u0301", "\r\n", "longer", "longest"]
    fragment_indices = np.random.default_rng(0).integers(len(fragments), size=5000)
    path = tmp_path / "text"
    path.write_bytes("".join(fragments[index] for index in fragment_indices).encode())

    expected = {line_number - 1: split_words(line) for line_number, line in read_lines(path)}
    actual = {
        scanner.first_line_number - 1 + index: scanner.get_line(index).split()
        for scanner in scan_text_blocks(path)
        for index in np.flatnonzero(np.diff(scanner.line_starts))
    }
    assert actual == expected

    scanner = TextScanner.from_text(path.read_text())
    words, word_indices = scanner.intern_fields(np.arange(len(scanner.field_starts)))
    assert [words[index] for index in word_indices] == [word for line in expected.values() for word in line]
    assert len(set(words)) == len(words) > 100


def test_parse_floats_matches_python_float():
    valid = ["-1.25", "0", "-.5", "3.", "-1e-5", "+2", "-inf", "-0.12345678901234567890", "-99.000001"]
    invalid = ["-", ".", "1.2.3", "1x", "--1"]
    values = TextScanner.from_text(" ".join(valid + invalid)).parse_floats(np.arange(len(valid + invalid)))
    np.testing.assert_array_equal(values, [*map(float, valid), *[np.nan] * len(invalid)])
