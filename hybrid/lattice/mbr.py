"""Minimum Bayes risk (MBR) decoding by the edit-distance recursion of Xu, Povey, Mangu and Zhu (2011).

The hypothesis defines the bins of a confusion network: one per word, and an epsilon bin before and after
each word. Aligning the lattice to the hypothesis gives each bin a posterior distribution over words, and
selecting the most probable word of each bin lowers the expected edit distance.
"""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.lattice.forward_backward import (
    LatticeScales,
    compute_arc_cost,
    compute_forward_log_probs,
    find_best_words,
)
from hybrid.search.raw_lattice import Lattice

_MAX_ITERATIONS = 10
_MATCH, _INSERTION, _DELETION = range(3)  # _MATCH includes substitutions
_INSERTION_DELTA = 1e-5  # makes an extra word align to an epsilon bin where possible
_TIE_TOLERANCE = 1e-9  # many alignments have equal cost, and rounding errors must not decide between them
_MIN_OCCUPANCY = 1e-7


class MbrHypothesis(NamedTuple):
    """Word ids and their confusion-network posteriors, both of shape (word_count,)."""

    words: np.ndarray
    posteriors: np.ndarray


def decode_mbr(lattice: Lattice, scales: LatticeScales, minimize_risk: bool) -> MbrHypothesis:
    """Return a hypothesis with word posteriors.

    With `minimize_risk`, the words are updated iteratively to lower the expected word error count.
    Otherwise they are those of the best path.
    """
    # Labels are indices into `word_ids`, the distinct words of the lattice. Label 0 is epsilon.
    word_ids, labels = np.unique(np.append(0, lattice.arcs["word"]), return_inverse=True)
    arc_labels = labels[1:]
    hypothesis = np.searchsorted(word_ids, find_best_words(lattice, scales))
    for iteration in range(_MAX_ITERATIONS):
        bin_labels = np.zeros(2 * len(hypothesis) + 1, np.int64)
        bin_labels[1::2] = hypothesis
        bin_posteriors = np.zeros((len(bin_labels), len(word_ids)))
        _accumulate_bin_posteriors(lattice, scales, arc_labels, bin_labels, bin_posteriors)
        best_labels = bin_posteriors.argmax(axis=1)
        new_hypothesis = best_labels[best_labels > 0]
        if (
            not minimize_risk
            or iteration == _MAX_ITERATIONS - 1
            or np.array_equal(new_hypothesis, hypothesis)
        ):
            break
        hypothesis = new_hypothesis
    word_posteriors = bin_posteriors[1::2][np.arange(len(hypothesis)), hypothesis]
    return MbrHypothesis(word_ids[hypothesis], np.minimum(word_posteriors, 1))


@jit_inline
def _align_arc(
    source_distances: np.ndarray,
    label: int,
    bin_labels: np.ndarray,
    arc_distances: np.ndarray,
    edit_operations: np.ndarray,
) -> None:
    """Advance the edit-distance recursion over one arc with `label`.

    `source_distances[n]` is the expected edit distance between the paths into the arc's source state and
    the first n bins. The distances after the arc go to `arc_distances`, and the selected operations to
    `edit_operations`. All three have shape (bin_count + 1,).
    """
    insertion_cost = 1 + _INSERTION_DELTA if label else 0.0
    arc_distances[0] = source_distances[0] + insertion_cost
    edit_operations[0] = _INSERTION
    for bin_index in range(len(bin_labels)):
        distance = source_distances[bin_index] + (label != bin_labels[bin_index])
        operation = _MATCH
        insertion_distance = source_distances[bin_index + 1] + insertion_cost
        if insertion_distance < distance - _TIE_TOLERANCE:
            distance = insertion_distance
            operation = _INSERTION
        deletion_distance = arc_distances[bin_index] + (bin_labels[bin_index] > 0)
        if deletion_distance < distance - _TIE_TOLERANCE:
            distance = deletion_distance
            operation = _DELETION
        arc_distances[bin_index + 1] = distance
        edit_operations[bin_index + 1] = operation


@jit_kernel
def _accumulate_bin_posteriors(
    lattice: Lattice,
    scales: LatticeScales,
    arc_labels: np.ndarray,
    bin_labels: np.ndarray,
    bin_posteriors: np.ndarray,
) -> None:
    """Align `lattice` to `bin_labels`, and add the label posteriors to `bin_posteriors` (bin, label)."""
    arcs = lattice.arcs
    log_alpha = compute_forward_log_probs(lattice, scales)
    prefix_count = len(bin_labels) + 1
    distances = np.zeros((len(log_alpha), prefix_count))
    arc_distances = np.empty(prefix_count)
    edit_operations = np.empty(prefix_count, np.int8)
    arc_weights = np.empty(len(arcs))  # each arc's fraction of the forward probability of its target

    # Forward pass: the expected edit distance between each state's paths and each prefix of the bins.
    for bin_index in range(len(bin_labels)):
        distances[0, bin_index + 1] = distances[0, bin_index] + (bin_labels[bin_index] > 0)
    for arc_index, arc in enumerate(arcs):
        log_weight = log_alpha[arc.source] - compute_arc_cost(arc, scales) - log_alpha[arc.target]
        arc_weights[arc_index] = np.exp(log_weight)
        _align_arc(distances[arc.source], arc_labels[arc_index], bin_labels, arc_distances, edit_operations)
        for length in range(prefix_count):
            distances[arc.target, length] += arc_weights[arc_index] * arc_distances[length]

    # Backward pass: propagate the occupancy of each (state, prefix length) along the selected operations.
    occupancies = np.zeros((len(log_alpha), prefix_count), np.float32)
    occupancies[-1, -1] = 1
    for arc_index in range(len(arcs) - 1, -1, -1):
        arc = arcs[arc_index]
        _align_arc(distances[arc.source], arc_labels[arc_index], bin_labels, arc_distances, edit_operations)
        deletion_occupancy = 0.0
        for length in range(prefix_count - 1, -1, -1):
            occupancy = deletion_occupancy + arc_weights[arc_index] * occupancies[arc.target, length]
            deletion_occupancy = 0.0
            if occupancy < _MIN_OCCUPANCY:
                continue
            if edit_operations[length] == _DELETION:
                bin_posteriors[length - 1, 0] += occupancy
                deletion_occupancy = occupancy
            elif edit_operations[length] == _MATCH:
                bin_posteriors[length - 1, arc_labels[arc_index]] += occupancy
                occupancies[arc.source, length - 1] += occupancy
            else:
                occupancies[arc.source, length] += occupancy
    deletion_occupancy = 0.0
    for bin_index in range(len(bin_labels) - 1, -1, -1):
        deletion_occupancy += occupancies[0, bin_index + 1]
        bin_posteriors[bin_index, 0] += deletion_occupancy
