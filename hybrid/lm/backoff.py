"""Back-off weights that normalize the distribution after each history."""

from typing import NamedTuple

import numpy as np

from hybrid.lm.ngram import NgramModel

MIN_BACKOFF_MASS = 1e-6  # a smaller remaining mass is rounding error of the stored probabilities


class BackoffMass(NamedTuple):
    """The probability mass that the histories of one order's n-grams pass to back-off.

    Attributes:
        histories: (ngram_count,) each n-gram's history, counted from the first node of the next lower order.
        lower_log_probs: (ngram_count,) the log probability of each last word after its history's suffix.
        remaining_mass: (history_count,) one minus the probability of the history's explicit n-grams.
        lower_order_mass: (history_count,) the probability of all other words after the history's suffix.
    """

    histories: np.ndarray
    lower_log_probs: np.ndarray
    remaining_mass: np.ndarray
    lower_order_mass: np.ndarray


def compute_backoff_mass(model: NgramModel, order: int) -> BackoffMass:
    """Return the numerators and denominators of the back-off weights for `model`'s n-grams of `order`."""
    history_start, start, stop = model.order_starts[order - 1 : order + 2]
    history_nodes, word_ids = np.divmod(model.keys[start:stop], len(model.words))
    lower_log_probs, _ = model.score_words(model.suffixes[history_nodes], word_ids)
    histories = history_nodes - history_start

    def compute_remaining_mass(log_probs: np.ndarray) -> np.ndarray:
        explicit_mass = np.bincount(histories, np.exp(log_probs, dtype=float), start - history_start)
        return np.maximum(1 - explicit_mass, MIN_BACKOFF_MASS)

    return BackoffMass(
        histories,
        lower_log_probs,
        compute_remaining_mass(model.log_probs[start:stop]),
        compute_remaining_mass(lower_log_probs),
    )


def recompute_backoffs(model: NgramModel) -> None:
    """Replace `model.backoffs` so that the probabilities after each history sum to one.

    Orders are processed in ascending order, because the weights of an order depend on the lower ones.
    """
    model.backoffs = np.zeros_like(model.backoffs)
    for order in range(2, model.order + 1):
        mass = compute_backoff_mass(model, order)
        model.backoffs[model.get_node_slice(order - 1)] = np.log(mass.remaining_mass / mass.lower_order_mass)
