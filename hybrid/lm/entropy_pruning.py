"""Entropy pruning of an n-gram model (Stolcke, 1998)."""

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.corpus.special_tokens import SENTENCE_END
from hybrid.lm.backoff import compute_backoff_mass, recompute_backoffs
from hybrid.lm.ngram import ROOT, NgramModel
from hybrid.lm.ngram_builder import Ngrams


def prune_ngrams(model: NgramModel, threshold: float = 0.0, max_ngrams: int | None = None) -> NgramModel:
    """Return an entropy-pruned copy of `model`. Unigrams and the histories of retained n-grams are kept.

    Args:
        model: The model to prune.
        threshold: An n-gram is removed if removing it alone raises perplexity by less than this fraction.
        max_ngrams: The maximum number of n-grams to keep, summed over all orders.

    Raises:
        HybridError: If `max_ngrams` is less than the number of unigrams.
    """
    importance = np.expm1(compute_removal_costs(model))
    histories = model.histories
    for order in range(model.order, 2, -1):
        nodes = model.get_node_slice(order)
        np.maximum.at(importance, histories[nodes], importance[nodes].copy())
    keep_mask = importance >= threshold
    if max_ngrams is not None:
        unigram_count = model.ngram_counts[0]
        if max_ngrams < unigram_count:
            raise HybridError(
                f"the limit of {max_ngrams} n-grams is below the LM's {unigram_count} unigrams, "
                f"which are never pruned. Use at least {unigram_count}."
            )
        # The stable sort breaks ties in favor of lower orders, which keeps histories. The root adds one node.
        keep_mask[np.argsort(-importance, kind="stable")[max_ngrams + 1 :]] = False
    ngrams_by_order = [
        Ngrams(*(column[keep_mask[model.get_node_slice(order)]] for column in ngrams))
        for order, ngrams in enumerate(model.to_ngrams(), 1)
    ]
    pruned_model = NgramModel.build(model.words, ngrams_by_order)
    recompute_backoffs(pruned_model)
    return pruned_model


def compute_removal_costs(model: NgramModel) -> np.ndarray:
    """Return, for each node, the relative entropy in nats from `model` to the model without that node.

    The root and the unigrams get infinity.
    """
    costs = np.full(len(model.keys), np.inf)
    node_probs = _compute_history_probabilities(model)
    for order in range(2, model.order + 1):
        nodes = model.get_node_slice(order)
        mass = compute_backoff_mass(model, order)
        remaining_mass = mass.remaining_mass[mass.histories]
        lower_order_mass = mass.lower_order_mass[mass.histories]
        log_probs = model.log_probs[nodes]
        probs = np.exp(log_probs, dtype=float)
        new_backoffs = np.log((remaining_mass + probs) / (lower_order_mass + np.exp(mass.lower_log_probs)))
        ngram_term = probs * (log_probs - mass.lower_log_probs - new_backoffs)
        backoff_term = remaining_mass * (np.log(remaining_mass / lower_order_mass) - new_backoffs)
        history_probs = node_probs[model.get_node_slice(order - 1)][mass.histories]
        costs[nodes] = history_probs * np.maximum(ngram_term + backoff_term, 0)
    return costs


def _compute_history_probabilities(model: NgramModel) -> np.ndarray:
    """Return the joint probability of each node's words by the chain rule, below the highest order."""
    log_probs = model.log_probs.astype(float)
    histories = model.histories
    if model.start_node != ROOT:  # the sentence start is as frequent as the sentence end
        end_node = model.find_nodes(np.array([ROOT]), np.array([model.word_to_id[SENTENCE_END]]))[0]
        log_probs[model.start_node] = log_probs[end_node]
    for order in range(2, model.order):
        nodes = model.get_node_slice(order)
        log_probs[nodes] += log_probs[histories[nodes]]
    return np.exp(log_probs)
