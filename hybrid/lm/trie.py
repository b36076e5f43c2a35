"""N-gram lookup from inside Numba kernels."""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline
from hybrid.lm.ngram import LOG_ZERO, ROOT, NgramModel


class Trie(NamedTuple):
    """The arrays of an NgramModel, in a form that can be passed to a kernel."""

    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray
    suffixes: np.ndarray
    vocabulary_size: int


def make_trie(model: NgramModel) -> Trie:
    """Return a Trie that shares the arrays of `model`."""
    return Trie(model.keys, model.log_probs, model.backoffs, model.suffixes, len(model.words))


@jit_inline
def _find_lower_bound(keys: np.ndarray, key: int) -> int:
    """Return the first index at which the sorted `keys` is at least `key`, or else the last index."""
    low = 0
    high = len(keys) - 1
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@jit_inline
def score_word(trie: Trie, history: int, word_id: int) -> tuple[float, int]:
    """Return the natural log probability of `word_id` after the node `history`, and the next node.

    A negative `word_id`, or one without a unigram, gives (LOG_ZERO, ROOT).
    """
    backoff = 0.0
    while word_id >= 0:
        key = history * trie.vocabulary_size + word_id
        node = _find_lower_bound(trie.keys, key)
        if trie.keys[node] == key:
            return backoff + trie.log_probs[node], node
        if history == ROOT:
            break
        backoff += trie.backoffs[history]
        history = trie.suffixes[history]
    return LOG_ZERO, ROOT


@jit_inline
def reduce_history(trie: Trie, node: int) -> tuple[float, int]:
    """Back off from `node` while it has no children, so that equivalent histories share one node.

    Returns the sum of the log back-off weights, and the resulting node.
    """
    backoff = 0.0
    while node != ROOT:
        first_child = _find_lower_bound(trie.keys, node * trie.vocabulary_size)
        if trie.keys[first_child] // trie.vocabulary_size == node:
            break
        backoff += trie.backoffs[node]
        node = trie.suffixes[node]
    return backoff, node
