"""Assembling the sorted arrays of an n-gram trie from blocks of n-grams, with little temporary memory."""

from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

BLOCK_SIZE = 1 << 15  # n-grams per vectorized operation, which bounds the size of temporary arrays

_WORD_BITS = 32
_WORD_MASK = (1 << _WORD_BITS) - 1


class Ngrams(NamedTuple):
    """The n-grams of one order, with natural log probabilities and back-off weights."""

    words: np.ndarray  # (ngram_count, order) word ids
    log_probs: np.ndarray  # (ngram_count,)
    backoffs: np.ndarray  # (ngram_count,)

    def select_rows(self, rows: np.ndarray | slice) -> Ngrams:
        """Return the n-grams that the indices, mask or slice `rows` selects."""
        return Ngrams(self.words[rows], self.log_probs[rows], self.backoffs[rows])


class TrieArrays(NamedTuple):
    """The fields of an NgramModel but its suffixes. An added history has a log probability of NaN."""

    order_starts: list[int]
    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray


class _NodeTable(NamedTuple):
    """Consecutive nodes of a trie under construction. A key is `history index << 32 | last word id`.

    The history index counts from the first node of the next lower order.
    """

    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray


class TrieBuilder:
    """Collects the n-grams of one model order by order, at 16 bytes each.

    Of duplicate n-grams, the first is kept. Missing histories are added.
    """

    def __init__(self) -> None:
        # The columns of `_NodeTable`, starting with the root. They grow by reallocation, so that the blocks
        # and their concatenation never coexist. They cannot be resized while a NumPy view of them exists.
        self._columns: list[array[Any]] = [array("q", [-1]), array("f", [0]), array("f", [0])]
        self._order_starts = [0, 1]

    def add_order(self, blocks: Iterable[Ngrams]) -> None:
        """Add the n-grams of the next order, starting with the unigrams. `blocks` need not be sorted."""
        self._order_starts.append(self._order_starts[-1])
        deferred_blocks = []  # n-grams whose history is missing
        for block in blocks:
            histories = self._find_indices(block.words[:, :-1])
            is_missing = histories < 0
            if is_missing.any():
                deferred = block.select_rows(is_missing)
                _, rows = np.unique(deferred.words, axis=0, return_index=True)
                deferred_blocks.append(deferred.select_rows(rows))
                self._append_ngrams(block.select_rows(~is_missing), histories[~is_missing])
            else:
                self._append_ngrams(block, histories)
        if deferred_blocks:
            self._insert_histories(np.concatenate([block.words[:, :-1] for block in deferred_blocks]))
            for block in deferred_blocks:
                self._append_ngrams(block, self._find_indices(block.words[:, :-1]))
        self._resize_order(self._order, self._sort_order(self._order))

    @property
    def _order(self) -> int:
        return len(self._order_starts) - 2

    def _get_table(self, order: int) -> _NodeTable:
        """Return writable views of the nodes of `order`."""
        start, stop = self._order_starts[order : order + 2]
        return _NodeTable(*(np.frombuffer(column, column.typecode)[start:stop] for column in self._columns))

    def _resize_order(self, order: int, node_count: int) -> None:
        """Truncate `order` to `node_count` nodes, or pad it with zeros."""
        start, stop = self._order_starts[order : order + 2]
        difference = start + node_count - stop
        if difference:
            for column in self._columns:
                column[min(stop, stop + difference) : stop] = array(column.typecode, [0]) * max(difference, 0)
            for index in range(order + 1, len(self._order_starts)):
                self._order_starts[index] += difference

    def _append_ngrams(self, ngrams: Ngrams, histories: np.ndarray) -> None:
        """Append the distinct `ngrams`, whose history indices are `histories`, to the highest order."""
        keys, rows = np.unique(histories << _WORD_BITS | ngrams.words[:, -1], return_index=True)
        table = _NodeTable(keys, ngrams.log_probs[rows], ngrams.backoffs[rows])
        for column, values in zip(self._columns, table, strict=True):
            column.frombytes(values.astype(column.typecode).tobytes())
        self._order_starts[-1] += len(keys)

    def _sort_order(self, order: int) -> int:
        """Move the first node of each key to the front of `order`, sorted by key. Return their count."""
        table = self._get_table(order)
        if (table.keys[1:] > table.keys[:-1]).all():
            return len(table.keys)
        indices = np.argsort(table.keys, kind="stable")
        table.keys.sort()
        table.log_probs[:] = table.log_probs[indices]
        table.backoffs[:] = table.backoffs[indices]
        del indices
        is_first = np.append(True, table.keys[1:] != table.keys[:-1])
        node_count = int(is_first.sum())
        if node_count < len(is_first):
            for values in table:
                values[:node_count] = values[is_first]
        return node_count

    def _find_indices(self, word_ids: np.ndarray) -> np.ndarray:
        """Return the index of each row of `word_ids` among the nodes of its order, or -1 if it is missing."""
        indices = np.zeros(len(word_ids), np.int64)
        for order, last_words in enumerate(word_ids.T, 1):
            sorted_keys = self._get_table(order).keys
            if not len(sorted_keys):
                return np.full(len(word_ids), -1)
            keys = indices << _WORD_BITS | last_words
            indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
            indices[sorted_keys[indices] != keys] = -1
        return indices

    def _insert_histories(self, word_ids: np.ndarray) -> None:
        """Insert the missing n-grams `word_ids`, and shift the history indices of the next order."""
        order = word_ids.shape[1]
        histories = self._find_indices(word_ids[:, :-1])
        if (histories < 0).any():
            self._insert_histories(word_ids[histories < 0, :-1])
            histories = self._find_indices(word_ids[:, :-1])
        keys = np.unique(histories << _WORD_BITS | word_ids[:, -1])
        positions = np.searchsorted(self._get_table(order).keys, keys)
        node_count = len(self._get_table(order).keys)
        self._resize_order(order, node_count + len(keys))
        new_nodes = _NodeTable(keys, np.full(len(keys), np.nan), np.zeros(len(keys)))
        for values, new_values in zip(self._get_table(order), new_nodes, strict=True):
            values[:] = np.insert(values[:node_count], positions, new_values)
        for block in _split_blocks(self._get_table(order + 1).keys):
            block[:] += np.searchsorted(positions, block >> _WORD_BITS, side="right") << _WORD_BITS

    def finalize_arrays(self, vocabulary_size: int) -> TrieArrays:
        """Convert the keys to those of an NgramModel in place, and return the arrays. Call it only once."""
        self._get_table(self._order).backoffs[:] = 0  # n-grams of the highest order are never histories
        for order in range(1, self._order + 1):
            for block in _split_blocks(self._get_table(order).keys):
                histories = (block >> _WORD_BITS) + self._order_starts[order - 1]
                block[:] = histories * vocabulary_size + (block & _WORD_MASK)
        keys, log_probs, backoffs = self._columns
        return TrieArrays(
            list(dict.fromkeys(self._order_starts)),  # without the empty orders, which are the highest
            np.frombuffer(keys, np.int64),
            np.frombuffer(log_probs, np.float32),
            np.frombuffer(backoffs, np.float32),
        )


def _split_blocks(values: np.ndarray) -> list[np.ndarray]:
    """Return views of `values` with up to BLOCK_SIZE elements each."""
    return [values[start : start + BLOCK_SIZE] for start in range(0, len(values), BLOCK_SIZE)]
