"""Training and evaluation text for language models, stored as integer arrays."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.errors import FileError, HybridError
from hybrid.core.ragged import compute_row_splits
from hybrid.corpus.special_tokens import (
    RESERVED_SYMBOLS,
    SENTENCE_END,
    SENTENCE_START,
    UNKNOWN_WORD,
    normalize_unknown_word,
)
from hybrid.lm.text_scanner import scan_text_blocks

OOV_ID = -1  # the id of a word that is not in a model's vocabulary


@dataclass(frozen=True)
class TokenizedText:
    """Sentences as one flat array of indices into a word list."""

    words: list[str]  # may contain duplicates
    tokens: np.ndarray  # (token_count,) indices into `words`
    lengths: np.ndarray  # (sentence_count,) tokens per sentence

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]]) -> Self:
        """Index `sentences`, each a sequence of words without sentence boundary symbols."""
        word_to_index: dict[str, int] = {}
        tokens = array("i")
        lengths = array("q")
        for sentence in sentences:
            if isinstance(sentence, str):
                raise HybridError(f"the sentence '{sentence}' is a str. Pass each as a sequence of words.")
            tokens.extend([word_to_index.setdefault(word, len(word_to_index)) for word in sentence])
            lengths.append(len(sentence))
        return cls(list(word_to_index), np.array(tokens, np.int32), np.array(lengths, np.int64))

    @classmethod
    def read(cls, *paths: str | Path) -> Self:
        """Read one sentence per line from `paths`, skipping blank lines and sentence boundary symbols."""
        words: list[str] = []
        tokens = array("i")
        lengths = array("q")
        for path in map(Path, paths):
            word_to_index: dict[str, int] = {}
            previous_token_count = len(tokens)
            for scanner in scan_text_blocks(path):
                block_words, word_indices = scanner.intern_fields(np.arange(len(scanner.field_starts)))
                indices = [word_to_index.setdefault(word, len(word_to_index)) for word in block_words]
                is_word = np.array([word not in (SENTENCE_START, SENTENCE_END) for word in block_words], bool)
                keep_mask = is_word[word_indices]
                line_lengths = np.diff(compute_row_splits(keep_mask)[scanner.line_starts]).astype(np.int64)
                tokens.frombytes(
                    (np.array(indices, np.int32)[word_indices[keep_mask]] + len(words)).tobytes()
                )
                lengths.frombytes(line_lengths[line_lengths > 0].tobytes())
            if len(tokens) == previous_token_count:
                raise FileError(path, None, "the file contains no words. Write one sentence per line.")
            words += map(normalize_unknown_word, word_to_index)
        return cls(words, np.frombuffer(tokens, np.int32), np.frombuffer(lengths, np.int64))

    def to_word_ids(self, word_to_id: Mapping[str, int], oov_id: int = OOV_ID) -> np.ndarray:
        """Return the text as ids from `word_to_id`, with each sentence between its start and end symbols.

        OOV words, reserved symbols and the unknown word map to `oov_id`.
        """
        special_symbols = (*RESERVED_SYMBOLS, UNKNOWN_WORD)
        vocabulary_ids = np.fromiter(
            (oov_id if word in special_symbols else word_to_id.get(word, oov_id) for word in self.words),
            np.int32,
        )
        row_splits = compute_row_splits(self.lengths + 2)
        start_positions = row_splits[:-1]
        end_positions = row_splits[1:] - 1
        is_word = np.ones(row_splits[-1], bool)
        is_word[start_positions] = False
        is_word[end_positions] = False

        word_ids = np.empty(row_splits[-1], np.int32)
        word_ids[start_positions] = word_to_id[SENTENCE_START]
        word_ids[end_positions] = word_to_id[SENTENCE_END]
        word_ids[is_word] = vocabulary_ids[self.tokens]
        return word_ids
