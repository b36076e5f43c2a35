"""Calibration of word posteriors into confidences (Platt scaling), and calibration metrics."""

import itertools
from collections.abc import Sequence

import numpy as np

from hybrid.corpus.unspaced_scripts import split_unspaced_characters
from hybrid.scoring.edit_distance import align_tokens
from hybrid.scoring.wer import tokenize_sentence_pair

_PROBABILITY_FLOOR = 1e-4  # a pruned lattice cannot resolve probabilities closer to 0 or 1 than this
_ECE_BIN_COUNT = 10
_NEWTON_ITERATIONS = 30


def label_correct_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[bool]:
    """Return whether each word of `hypothesis` matches the `reference` word that it is aligned to.

    A word of an unspaced script is correct only if all of its characters are.
    """
    pairs = align_tokens(*tokenize_sentence_pair(reference, hypothesis))
    token_labels = (
        reference_token == hypothesis_token for reference_token, hypothesis_token in pairs if hypothesis_token
    )
    word_labels = []
    for word in hypothesis:
        # The list consumes all of the word's labels, which `all` alone would not.
        labels = list(itertools.islice(token_labels, len(split_unspaced_characters([word]))))
        word_labels.append(all(labels))
    return word_labels


def _compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities, _PROBABILITY_FLOOR, 1 - _PROBABILITY_FLOOR)
    return np.log(clipped / (1 - clipped))


def calibrate_posteriors(posteriors: np.ndarray, slope: float, offset: float) -> np.ndarray:
    """Return the confidences `sigmoid(slope * logit(posteriors) + offset)`."""
    return (1 + np.tanh((slope * _compute_log_odds(posteriors) + offset) / 2)) / 2


def fit_calibration(posteriors: np.ndarray, is_correct: np.ndarray) -> tuple[float, float]:
    """Return the (slope, offset) for `calibrate_posteriors`, fitted by logistic regression.

    Both arguments have shape (word_count,). L2 regularization toward the identity mapping keeps the
    parameters finite on a dev set without errors.
    """
    inputs = np.column_stack([_compute_log_odds(posteriors), np.ones(len(posteriors))])
    prior_mean = np.array([1.0, 0.0])
    parameters = np.zeros(2)
    for _ in range(_NEWTON_ITERATIONS):
        confidences = calibrate_posteriors(posteriors, *parameters)
        gradient = inputs.T @ (confidences - is_correct) + parameters - prior_mean
        hessian = (inputs.T * confidences * (1 - confidences)) @ inputs + np.eye(2)
        parameters -= np.linalg.solve(hessian, gradient)
    slope, offset = parameters
    return round(float(slope), 4), round(float(offset), 4)


def measure_calibration(confidences: np.ndarray, is_correct: np.ndarray) -> dict[str, float | None]:
    """Return the calibration metrics of `confidences`. Both arguments have shape (word_count,).

    Returns:
        `ece`, the expected calibration error (0 is best), and `nce`, NIST's normalized cross-entropy
        (1 is best, 0 is uninformative). An undefined metric is None.
    """
    if not len(is_correct):
        return {"ece": None, "nce": None}
    bin_indices = np.minimum(confidences * _ECE_BIN_COUNT, _ECE_BIN_COUNT - 1).astype(int)
    bin_errors = np.bincount(bin_indices, confidences - is_correct)
    ece = round(float(np.abs(bin_errors).sum() / len(is_correct)), 4)

    def compute_cross_entropy(probabilities: np.ndarray | float) -> float:
        return -np.log(np.maximum(np.where(is_correct, probabilities, 1 - probabilities), 1e-9)).mean()

    prior_entropy = compute_cross_entropy(is_correct.mean())
    nce = round(float(1 - compute_cross_entropy(confidences) / prior_entropy), 4) if prior_entropy else None
    return {"ece": ece, "nce": nce}
