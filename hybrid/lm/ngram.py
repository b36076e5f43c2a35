"""A back-off n-gram model, stored as a trie in sorted arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.serialization import load_header, memory_map_array, save_header
from hybrid.corpus.special_tokens import SENTENCE_START
from hybrid.lm.ngram_builder import BLOCK_SIZE, Ngrams, TrieBuilder

ROOT = 0  # the node of the empty history
LOG_ZERO = -99 * np.log(10)  # ARPA's value for log(0), as a natural logarithm

_ARRAY_NAMES = ("keys", "log_probs", "backoffs", "suffixes")


def concatenate_ngrams(tables: Sequence[Ngrams]) -> Ngrams:
    """Concatenate `tables`, which must have the same order."""
    return Ngrams(
        np.concatenate([table.words for table in tables]),
        np.concatenate([table.log_probs for table in tables]),
        np.concatenate([table.backoffs for table in tables]),
    )


@dataclass
class NgramModel:
    """A back-off n-gram model, stored as a trie with one node per n-gram.

    Nodes are sorted by key, so the orders are consecutive and the children of a node are contiguous.
    The arrays have shape (node_count,).

    Attributes:
        words: The vocabulary. A word's id is its index.
        order_starts: The first node of each order from 0 (the root) upward, then the node count.
        keys: `history node * len(words) + last word id`.
        log_probs: The natural log probability of the last word given the history.
        backoffs: The natural log back-off weight of the node as a history.
        suffixes: The back-off target: the node's longest proper suffix that is a node.
    """

    words: list[str]
    order_starts: list[int]
    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray
    suffixes: np.ndarray

    @classmethod
    def build(cls, words: list[str], ngrams_by_order: Sequence[Ngrams]) -> Self:
        """Build a model with the vocabulary `words` from `ngrams_by_order`, which starts with the unigrams.

        Of duplicate n-grams, the first is kept. A missing history is added with its back-off probability.
        """
        builder = TrieBuilder()
        for ngrams in ngrams_by_order:
            starts = range(0, len(ngrams.words), BLOCK_SIZE)
            builder.add_order(ngrams.select_rows(slice(start, start + BLOCK_SIZE)) for start in starts)
        return cls.from_builder(words, builder)

    @classmethod
    def from_builder(cls, words: list[str], builder: TrieBuilder) -> Self:
        """Return the model with the vocabulary `words` and the n-grams of `builder`, which it consumes."""
        order_starts, keys, log_probs, backoffs = builder.finalize_arrays(len(words))
        model = cls(words, order_starts, keys, log_probs, backoffs, np.zeros(len(keys), np.int32))
        for order in range(1, model.order + 1):
            model._link_suffixes(order)
        return model

    def _link_suffixes(self, order: int) -> None:
        """Set the suffixes of `order`, and replace its NaN log probabilities by their back-off estimates."""
        order_start, order_stop = self.order_starts[order : order + 2]
        lower_orders = replace(self, keys=self.keys[:order_start])
        for start in range(order_start, order_stop, BLOCK_SIZE):
            nodes = slice(start, min(start + BLOCK_SIZE, order_stop))
            histories, last_words = np.divmod(self.keys[nodes], len(self.words))
            lower_log_probs, suffixes = lower_orders.score_words(self.suffixes[histories], last_words)
            self.suffixes[nodes] = suffixes
            log_probs = self.log_probs[nodes]
            np.copyto(log_probs, self.backoffs[histories] + lower_log_probs, where=np.isnan(log_probs))

    @property
    def order(self) -> int:
        """The maximum n-gram length."""
        return len(self.order_starts) - 2

    @property
    def ngram_counts(self) -> list[int]:
        """The number of n-grams of each order, starting with the unigrams."""
        return np.diff(self.order_starts[1:]).tolist()

    def get_node_slice(self, order: int) -> slice:
        """Return the range of the nodes whose n-grams have length `order`."""
        return slice(*self.order_starts[order : order + 2])

    @cached_property
    def word_to_id(self) -> dict[str, int]:
        """The id of each word."""
        return {word: word_id for word_id, word in enumerate(self.words)}

    @property
    def histories(self) -> np.ndarray:
        """The history (parent) node of each node."""
        return self.keys // len(self.words)

    @property
    def last_words(self) -> np.ndarray:
        """The id of the last word of each node."""
        return self.keys % len(self.words)

    @property
    def start_node(self) -> int:
        """The history node at the start of a sentence."""
        _, nodes = self.score_words(np.array([ROOT]), np.array([self.word_to_id[SENTENCE_START]]))
        return int(nodes[0])

    def find_nodes(self, histories: np.ndarray, word_ids: np.ndarray) -> np.ndarray:
        """Return the child of each node in `histories` for the word in `word_ids`, or -1 if there is none."""
        keys = histories.astype(np.int64) * len(self.words) + word_ids
        nodes = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where((self.keys[nodes] == keys) & (histories >= 0), nodes, -1)

    def score_words(self, histories: np.ndarray, word_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Score each of `word_ids` after the corresponding node in `histories`, backing off as needed.

        Returns the natural log probabilities and the next history nodes. All arrays have shape (batch,).
        A word without a unigram gets LOG_ZERO and ROOT.
        """
        log_probs = np.zeros(len(word_ids))
        next_nodes = np.full(len(word_ids), ROOT)
        pending = np.arange(len(word_ids))
        while len(pending):
            nodes = self.find_nodes(histories, word_ids[pending])
            has_ngram = nodes >= 0
            has_no_unigram = ~has_ngram & (histories == ROOT)
            next_nodes[pending[has_ngram]] = nodes[has_ngram]
            log_probs[pending] += np.where(has_ngram, self.log_probs[nodes], self.backoffs[histories])
            log_probs[pending[has_no_unigram]] = LOG_ZERO
            needs_backoff = ~(has_ngram | has_no_unigram)
            pending = pending[needs_backoff]
            histories = self.suffixes[histories[needs_backoff]]
        return log_probs, next_nodes

    def score_sequence(self, history: int, words: Sequence[str]) -> float:
        """Return the natural log probability of the in-vocabulary `words` after the node `history`."""
        total_log_prob = 0.0
        nodes = np.array([history])
        for word in words:
            log_probs, nodes = self.score_words(nodes, np.array([self.word_to_id[word]]))
            total_log_prob += log_probs[0]
        return total_log_prob

    def to_ngrams(self) -> list[Ngrams]:
        """Return the n-grams of each order, starting with the unigrams: the inverse of `build`."""
        histories = self.histories
        last_words = self.last_words
        word_ids = np.empty((1, 0), np.int32)
        ngrams_by_order = []
        for order in range(1, self.order + 1):
            nodes = self.get_node_slice(order)
            history_word_ids = word_ids[histories[nodes] - self.order_starts[order - 1]]
            word_ids = np.column_stack([history_word_ids, last_words[nodes]])
            ngrams_by_order.append(Ngrams(word_ids, self.log_probs[nodes], self.backoffs[nodes]))
        return ngrams_by_order

    def save(self, directory: Path) -> None:
        """Write lm.json and the lm.*.npy arrays into `directory`."""
        save_header(directory / "lm.json", order_starts=self.order_starts, words=self.words)
        for name in _ARRAY_NAMES:
            np.save(directory / f"lm.{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the model that `save` wrote into `directory`, memory-mapping its arrays."""
        fields = load_header(directory / "lm.json")
        fields.update({name: memory_map_array(directory / f"lm.{name}.npy") for name in _ARRAY_NAMES})
        return cls(**fields)
