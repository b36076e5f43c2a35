import gzip
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from hybrid.core.errors import FileError
from hybrid.lm.arpa import read_arpa, write_arpa
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import NgramModel
from tests.lm.helpers import ARPA_TEXT, list_ngrams
from tests.oracles import compute_sentence_log_prob


def compute_log10_prob(tmp_path, arpa_text, sentence):
    """Write `arpa_text` to `tmp_path / "lm"`, read it, and score `sentence`."""
    (tmp_path / "lm").write_text(arpa_text)
    return compute_sentence_log_prob(read_arpa(tmp_path / "lm"), sentence) / math.log(10)


@pytest.mark.parametrize(
    "content",
    [
        ARPA_TEXT.encode(),
        ARPA_TEXT.replace("\n", "  \r\n").encode("utf-8-sig"),
        ARPA_TEXT.replace("ngram 1=", "ngram  1=   ").replace(" ", "\t").encode(),
        ("It begins with \\data\\\nngram 1=nr\n\\1-grams:\n" + ARPA_TEXT).encode(),
        (
            "Beginning of data mark: \\data\\\n\\1-grams:\np_1 wd_1\nend of data mark: \\end\\\n" + ARPA_TEXT
        ).encode(),
        ARPA_TEXT.replace("3=1", "3=1\nngram 4=0").encode(),
        ARPA_TEXT.replace("3=1", "3=1\nngram 4=0").replace("\\end", "\\4-grams:\n\\end").encode(),
    ],
    ids=["plain", "bom_crlf", "tabs", "preamble", "cmu_preamble", "omitted_section", "empty_section"],
)
@pytest.mark.parametrize("file_name", ["lm.arpa", "lm.arpa.gz"])
def test_read_arpa_accepts_format_variants_and_missing_history(tmp_path, content, file_name):
    (tmp_path / file_name).write_bytes(gzip.compress(content) if file_name.endswith("gz") else content)
    lm = read_arpa(tmp_path / file_name)
    assert compute_sentence_log_prob(lm, "a") / math.log(10) == pytest.approx(-0.1 - 0.7 - 0.15)
    assert compute_sentence_log_prob(lm, "bab") / math.log(10) == pytest.approx(-1.0 - 0.7 - 0.05 - 0.9)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("\\data\\", "", r"no \\data"),
        ("\\end\\", "", "truncated before"),
        ("2=2", "2=3", ":16: .*declares 3"),
        ("-0.15 a </s>", "-0.15 c </s>", ":14: 'c' is missing from the 1-grams"),
        ("-0.15 a </s>", "a </s>", ":14: expected a log probability"),
        ("-0.4 a", "nan a", ":9: expected a log probability"),
        ("-0.4 a -0.2", "-0.4\t\x0b\t-0.2", r":9: .* whitespace character U\+000B"),
        ("-0.4 a -0.2", "-0.4\t10\xa0000", r":9: .* whitespace character U\+00A0"),
        ("-0.4 a -0.2", "-0.4\t\t-0.2", ":9: the word between the tabs is empty"),
        ("a </s>", "a <UNK>", ":14: '<UNK>' is missing from the 1-grams"),
        ("2=2", f"2={10**17}", ":16: .*but the section has 2"),
        (" a b\n\n\\end\\\n", "", "truncated before"),
        ("a -0.2", "a 1e39", ":9: expected a log probability"),
    ],
)
@pytest.mark.parametrize("block_bytes", [7, 1000])
def test_read_arpa_reports_error_with_line_number(
    tmp_path, monkeypatch, block_bytes, old_text, new_text, expected_message
):
    monkeypatch.setattr("hybrid.lm.text_scanner.BLOCK_BYTES", block_bytes)
    (tmp_path / "lm").write_text(ARPA_TEXT.replace(old_text, new_text))
    with pytest.raises(FileError, match=expected_message):
        read_arpa(tmp_path / "lm")


def test_read_arpa_defaults_missing_backoff_to_zero(tmp_path):
    arpa_text = ARPA_TEXT.replace("b -0.3", "b")
    assert compute_log10_prob(tmp_path, arpa_text, "b") == pytest.approx(-0.5 - 0.5 - 0.6)


@pytest.mark.parametrize("log10_prob", ["-99.999", "-1e308", "-inf"])
def test_read_arpa_clamps_log_probs_at_minus_99(tmp_path, log10_prob):
    arpa_text = ARPA_TEXT.replace("-0.5 b", f"{log10_prob} b")
    assert compute_log10_prob(tmp_path, arpa_text, "b") == pytest.approx(-0.5 - 99 - 0.9)


@pytest.mark.parametrize("symbols", [["<unk>"], ["<UNK>"], ["<unk>", "<UNK>"], ["<UNK>", "<unk>"]])
def test_read_arpa_merges_unknown_word_case_variants(tmp_path, symbols):
    unigram_lines = "".join(f"-{cost} {symbol}\n" for cost, symbol in enumerate(symbols, 2))
    arpa_text = ARPA_TEXT.replace("1=4", f"1={4 + len(symbols)}").replace("-0.4 a", f"{unigram_lines}-0.4 a")
    arpa_text = arpa_text.replace("a </s>", f"{symbols[-1]} </s>")
    assert compute_log10_prob(tmp_path, arpa_text, ["<unk>"]) == pytest.approx(-0.5 - 2 - 0.15)
    assert read_arpa(tmp_path / "lm").words == ["<s>", "</s>", "<unk>", "a", "b"]


def test_arpa_round_trip_preserves_non_ascii_words_and_large_values(tmp_path):
    words = ["é", "中文", "-1.5", "\\x"]
    lm = train_kneser_ney([words, ["中文"]], words, 3)
    lm = replace(lm, backoffs=lm.backoffs * -100)
    write_arpa(tmp_path / "lm", lm)
    loaded_lm = read_arpa(tmp_path / "lm")
    assert list_ngrams(loaded_lm) == list_ngrams(lm)
    np.testing.assert_allclose(loaded_lm.log_probs, lm.log_probs, atol=2e-5)
    np.testing.assert_allclose(loaded_lm.backoffs, lm.backoffs, atol=2e-5)


def format_arpa(sections):
    """Return the ARPA text whose n-gram lines, by order, are `sections`."""
    header = "".join(f"ngram {order}={len(lines)}\n" for order, lines in enumerate(sections, 1))
    body = "".join(f"\\{order}-grams:\n" + "\n".join(lines) + "\n" for order, lines in enumerate(sections, 1))
    return f"\\data\\\n{header}{body}\\end\\\n"


def measure_peak_bytes(function):
    """Return the peak size of the allocations of `function`, after a first call has loaded the kernels."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("block_bytes", [7, 1000])
def test_read_arpa_sorts_deduplicates_and_adds_histories_across_blocks(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("hybrid.lm.text_scanner.BLOCK_BYTES", block_bytes)
    unigrams = ["-1 b -0.5", "-2 a -0.25", "-3 </s>", "-99 <s>"]
    sections = [unigrams, ["-4 a a", "-5 b a", "-6 a a"], ["-7 a a b"], ["-8 a a b a", "-9 b b a a"]]
    (tmp_path / "lm").write_text(format_arpa(sections))
    lm = read_arpa(tmp_path / "lm")
    actual = {
        " ".join(lm.words[word_id] for word_id in word_ids): log_prob / math.log(10)
        for ngrams in lm.to_ngrams()[1:]
        for word_ids, log_prob in zip(ngrams.words, ngrams.log_probs, strict=True)
    }
    expected = {"b b": -1.5, "b a": -5, "a a": -4, "b b a": -5, "a a b": -7, "b b a a": -9, "a a b a": -8}
    assert actual == pytest.approx(expected)
    assert list(actual) == list(expected)
    np.testing.assert_array_equal(NgramModel.build(lm.words, lm.to_ngrams()).suffixes, lm.suffixes)


def test_read_arpa_peak_memory_is_proportional_to_ngram_count(tmp_path):
    words = ["</s>", *(f"word{index}" for index in range(600))]
    bigrams = [f"-1.5\t{first} {second}" for second in words for first in words]
    (tmp_path / "lm").write_text(format_arpa([[f"-3\t{word}\t-0.5" for word in words], bigrams]))
    assert measure_peak_bytes(lambda: read_arpa(tmp_path / "lm")) < 40 * len(bigrams)


def test_read_arpa_does_not_store_repeated_lines(tmp_path):
    bigrams = ["0 a a"] * 2_000_000
    (tmp_path / "lm.gz").write_bytes(gzip.compress(format_arpa([["-1 </s>", "-1 a"], bigrams]).encode()))
    assert measure_peak_bytes(lambda: read_arpa(tmp_path / "lm.gz")) < 8 * len(bigrams)


def test_read_arpa_rejects_overlong_line(tmp_path):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(b"\\data\\\n" + b"a" * 2_000_000))
    with pytest.raises(FileError, match=":2: this line is longer than"):
        read_arpa(tmp_path / "lm.gz")
