"""Detecting results that are biased downward, because training or tuning has used their data."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.overlap import find_overlapping_ids
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.lm.ngram import NgramModel
from hybrid.lm.perplexity import compute_ngram_coverage
from hybrid.lm.tokenized_text import TokenizedText

_COVERAGE_ORDER = 3
_MIN_COVERAGE = 0.98
_MIN_TEXT_WORDS = 30
_MAX_NGRAM_DENSITY = 0.05  # of all possible trigrams; a denser LM, such as one of digits, covers any text


class ContaminationDetector:
    """Finds the contamination of decodes in a work directory whose data sets are in `data_directory`."""

    def __init__(self, data_directory: Path) -> None:
        self._data_directory = data_directory
        self._read_dataset = functools.cache(read_data_dir)
        self._has_overlap = functools.cache(self._check_overlap)
        self._covers_text: dict[tuple[Path, Path], bool] = {}

    def find_contamination(self, decode: DecodeDirectory) -> list[str]:
        """Return those of "in_train", "in_dev" and "in_lm" that hold for the data of `decode`."""
        dataset = decode.input_directories["data"]
        labels = []
        if self._has_overlap(dataset, "train"):
            labels.append("in_train")
        if dataset.name not in ("dev", "dev_part") and self._has_overlap(dataset, "dev"):
            labels.append("in_dev")
        if decode.has_lattices:
            key = dataset, decode.input_directories["lm"]
            if key not in self._covers_text:
                self._covers_text[key] = is_text_in_lm(decode.references.values(), NgramModel.load(key[1]))
            if self._covers_text[key]:
                labels.append("in_lm")
        return labels

    def _check_overlap(self, dataset: Path, other_name: str) -> bool:
        other_dataset = self._data_directory / other_name
        if not ((dataset / "wav.scp").exists() and (other_dataset / "wav.scp").exists()):
            return False
        return bool(find_overlapping_ids(self._read_dataset(dataset), self._read_dataset(other_dataset)))


def is_text_in_lm(sentences: Iterable[Sequence[str]], lm: NgramModel) -> bool:
    """Return whether `lm` contains a fraction of at least `_MIN_COVERAGE` of the trigrams of `sentences`.

    Such coverage indicates that they were training text. The result is False if `lm.order` is below 3, the
    distinct sentences have fewer than `_MIN_TEXT_WORDS` words, or the trigram count of `lm` is at least
    `_MAX_NGRAM_DENSITY` times the cube of their vocabulary size.
    """
    text = TokenizedText.from_sentences(sorted(set(map(tuple, sentences))))
    if lm.order < _COVERAGE_ORDER or len(text.tokens) < _MIN_TEXT_WORDS:
        return False
    possible_trigram_count = len(np.unique(text.tokens)) ** _COVERAGE_ORDER
    is_sparse = lm.ngram_counts[_COVERAGE_ORDER - 1] < _MAX_NGRAM_DENSITY * possible_trigram_count
    return is_sparse and compute_ngram_coverage(lm, text, _COVERAGE_ORDER) >= _MIN_COVERAGE
