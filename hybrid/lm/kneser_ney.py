"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.corpus.special_tokens import RESERVED_SYMBOLS, SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from hybrid.lm.ngram import LOG_ZERO, ROOT, NgramModel
from hybrid.lm.tokenized_text import TokenizedText

_START_ID, _END_ID, _UNKNOWN_ID = range(3)
_FALLBACK_DISCOUNTS = np.array([0, 0.5, 1.0, 1.5])  # for texts too small to estimate discounts from


class _NgramCounts(NamedTuple):
    """The distinct n-grams of one order, sorted. `histories` and `suffixes` index the next lower order."""

    last_words: np.ndarray
    counts: np.ndarray
    histories: np.ndarray
    suffixes: np.ndarray
    is_sentence_initial: np.ndarray


def train_kneser_ney(
    sentences: Iterable[Sequence[str]] | TokenizedText, vocabulary: Iterable[str], order: int
) -> NgramModel:
    """Estimate an interpolated modified Kneser-Ney model.

    Args:
        sentences: The training text, as word sequences without sentence boundary symbols.
        vocabulary: The words that get a probability, seen or not. Other words count as the unknown word.
        order: The maximum n-gram length. The model's order is lower if no sentence is long enough.
    """
    special_symbols = {*RESERVED_SYMBOLS, UNKNOWN_WORD}
    words = [SENTENCE_START, SENTENCE_END, UNKNOWN_WORD, *sorted(set(vocabulary) - special_symbols)]
    text = sentences if isinstance(sentences, TokenizedText) else TokenizedText.from_sentences(sentences)
    word_to_id = {word: word_id for word_id, word in enumerate(words)}
    tables = list(_count_ngrams(text.to_word_ids(word_to_id, _UNKNOWN_ID), len(words), order))

    order_starts = compute_row_splits([1, *(len(table.counts) for table in tables)]).tolist()
    node_count = order_starts[-1]
    keys = np.full(node_count, -1)
    suffixes = np.zeros(node_count, np.int32)
    log_probs = np.zeros(node_count, np.float32)
    backoffs = np.zeros(node_count, np.float32)
    probs = np.array([1 / (len(words) - 1)])  # order 0 is uniform over all words but the sentence start
    for history_order, (table, higher_table) in enumerate(zip(tables, [*tables[1:], None], strict=True)):
        adjusted_counts = _compute_adjusted_counts(table, higher_table)
        probs, backoff_weights = _interpolate_order(table, adjusted_counts, probs)
        history_start, start, stop = order_starts[history_order : history_order + 3]
        keys[start:stop] = (history_start + table.histories) * len(words) + table.last_words
        suffixes[start:stop] = history_start + table.suffixes
        log_probs[start:stop] = np.log(probs)
        backoffs[history_start:start] = np.log(backoff_weights)
    log_probs[order_starts[1] + _START_ID] = LOG_ZERO
    backoffs[ROOT] = 0
    return NgramModel(words, order_starts, keys, log_probs, backoffs, suffixes)


def _count_ngrams(word_ids: np.ndarray, vocabulary_size: int, order: int) -> Iterator[_NgramCounts]:
    """Yield the n-gram counts of the text `word_ids` for orders 1 to `order`, until an order is empty."""
    vocabulary_ids = np.arange(vocabulary_size)
    root_indices = np.zeros(vocabulary_size, np.int64)
    counts = np.bincount(word_ids[word_ids != _START_ID], minlength=vocabulary_size)
    table = _NgramCounts(vocabulary_ids, counts, root_indices, root_indices, vocabulary_ids == _START_ID)
    yield table
    position_to_ngram = word_ids.astype(np.int64)  # the n-gram that ends at each text position, or -1
    for _ in range(1, order):
        positions = 1 + np.flatnonzero((position_to_ngram[:-1] >= 0) & (word_ids[1:] != _START_ID))
        if not len(positions):
            return
        keys = position_to_ngram[positions - 1] * vocabulary_size + word_ids[positions]
        keys, ngram_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
        histories, last_words = np.divmod(keys, vocabulary_size)
        suffixes = np.empty(len(keys), np.int32)
        suffixes[ngram_indices] = position_to_ngram[positions]
        table = _NgramCounts(
            last_words.astype(np.int32), counts, histories, suffixes, table.is_sentence_initial[histories]
        )
        yield table
        position_to_ngram.fill(-1)
        position_to_ngram[positions] = ngram_indices


def _compute_adjusted_counts(table: _NgramCounts, higher_table: _NgramCounts | None) -> np.ndarray:
    """Return continuation counts, except for the highest order and sentence-initial n-grams.

    The continuation count of an n-gram is the number of distinct words that precede it.
    """
    if higher_table is None:
        return table.counts
    continuation_counts = np.bincount(higher_table.suffixes, minlength=len(table.counts))
    return np.where(table.is_sentence_initial, table.counts, continuation_counts)


def _interpolate_order(
    table: _NgramCounts, adjusted_counts: np.ndarray, lower_order_probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the interpolated probabilities of `table`, and the back-off weights of the next lower order."""
    history_count = len(lower_order_probs)
    discounts = _estimate_discounts(adjusted_counts)[np.minimum(adjusted_counts, 3)]
    history_totals = np.bincount(table.histories, adjusted_counts, history_count)
    discount_totals = np.bincount(table.histories, discounts, history_count)
    backoff_weights = np.divide(
        discount_totals, history_totals, out=np.ones(history_count), where=history_totals > 0
    )
    discounted_probs = (adjusted_counts - discounts) / np.maximum(history_totals[table.histories], 1)
    probs = discounted_probs + backoff_weights[table.histories] * lower_order_probs[table.suffixes]
    return probs, backoff_weights


def _estimate_discounts(counts: np.ndarray) -> np.ndarray:
    """Return the discounts for a count of 0, 1, 2, and 3 or more, from the count-of-counts of `counts`."""
    count_of_counts = np.bincount(np.minimum(counts, 5), minlength=5)[1:5]
    if not count_of_counts.all():
        return _FALLBACK_DISCOUNTS
    singleton_count, doubleton_count = count_of_counts[:2]
    count_values = np.arange(1, 4)
    scaled_base_discounts = (count_values + 1) * singleton_count / (singleton_count + 2 * doubleton_count)
    discounts = count_values - scaled_base_discounts * count_of_counts[1:] / count_of_counts[:-1]
    return np.concatenate([[0], discounts]) if (discounts > 0).all() else _FALLBACK_DISCOUNTS
