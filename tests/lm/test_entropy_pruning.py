import math

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.lm.entropy_pruning import compute_removal_costs, prune_ngrams
from tests.lm.helpers import compute_distributions, compute_reference_probability, list_ngrams, train_zipf_lm


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("threshold", [1e-4, 3e-3, 10])
def test_pruned_model_is_normalized_and_keeps_probabilities(order, threshold):
    lm = train_zipf_lm(0, order)
    pruned_lm = prune_ngrams(lm, threshold)
    np.testing.assert_allclose(compute_distributions(pruned_lm).sum(axis=1), 1, atol=1e-5)
    assert pruned_lm.ngram_counts[0] == lm.ngram_counts[0]
    if order > 1:
        assert sum(pruned_lm.ngram_counts) < sum(lm.ngram_counts)
    original_log_probs = dict(zip(list_ngrams(lm), lm.log_probs, strict=True))
    assert [original_log_probs[ngram] for ngram in list_ngrams(pruned_lm)] == pruned_lm.log_probs.tolist()


def test_removal_costs_equal_relative_entropies():
    lm = train_zipf_lm(1, 3, vocabulary_size=7, sentence_count=40)
    distributions = compute_distributions(lm)
    ngrams = list_ngrams(lm)
    costs = compute_removal_costs(lm)
    for node in range(lm.order_starts[2], len(lm.keys)):
        history = lm.histories[node]
        explicit_words = lm.last_words[(lm.histories == history) & (np.arange(len(lm.keys)) != node)]
        backoff_words = np.setdiff1d(np.arange(len(lm.words)), explicit_words)
        probs = distributions[history]
        lower_order_probs = distributions[lm.suffixes[history], backoff_words]
        pruned_probs = probs.copy()
        backoff_mass = 1 - probs[explicit_words].sum()
        pruned_probs[backoff_words] = lower_order_probs / lower_order_probs.sum() * backoff_mass

        prefixes = [ngrams[node][:length] for length in range(1, len(ngrams[node]))]
        history_prob = math.prod(
            compute_reference_probability(lm, ("</s>",) if prefix == ("<s>",) else prefix)
            for prefix in prefixes
        )
        relative_entropy = (probs * np.log(probs / pruned_probs)).sum()
        assert costs[node] == pytest.approx(history_prob * relative_entropy, rel=1e-2, abs=1e-7)


def test_prune_ngrams_keeps_exactly_max_ngrams():
    lm = train_zipf_lm(2, 4)
    for max_ngrams in range(lm.ngram_counts[0], sum(lm.ngram_counts), 7):
        assert sum(prune_ngrams(lm, max_ngrams=max_ngrams).ngram_counts) == max_ngrams


def test_prune_ngrams_rejects_limit_below_unigram_count():
    with pytest.raises(HybridError, match="limit of 3 n-grams is below"):
        prune_ngrams(train_zipf_lm(2, 4), max_ngrams=3)


def test_prune_ngrams_keeps_highest_removal_costs():
    lm = train_zipf_lm(2, 2)
    costs = compute_removal_costs(lm)
    kept_ngrams = set(list_ngrams(prune_ngrams(lm, max_ngrams=40)))
    is_kept = np.array([ngram in kept_ngrams for ngram in list_ngrams(lm)])
    assert costs[is_kept].min() >= costs[~is_kept].max()
