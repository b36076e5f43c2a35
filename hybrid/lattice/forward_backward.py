"""Shortest-path and forward-backward algorithms on lattices. Costs are negated log probabilities."""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.search.raw_lattice import Lattice

_POSTERIOR_FLOOR = 1e-200  # prevents division by zero where a posterior underflows


class LatticeScales(NamedTuple):
    """Defines an arc's total cost: `graph + acoustic / lm_weight`, plus `word_penalty` if it has a word."""

    lm_weight: float
    word_penalty: float = 0.0


@jit_inline
def compute_arc_cost(arc: np.void, scales: LatticeScales) -> float:
    """Return the total cost of the lattice record `arc` under `scales`."""
    return arc["graph"] + arc["acoustic"] * (1 / scales.lm_weight) + scales.word_penalty * (arc["word"] > 0)


@jit_kernel
def find_shortest_path(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return the arc indices of the lowest-cost path under `scales`, from start to end."""
    arcs = lattice.arcs
    state_count = len(lattice.state_frames)
    forward_costs = np.full(state_count, np.inf)
    forward_costs[0] = 0
    backpointers = np.zeros(state_count, np.int32)
    for arc_index in range(len(arcs)):
        arc = arcs[arc_index]
        cost = forward_costs[arc.source] + compute_arc_cost(arc, scales)
        if cost < forward_costs[arc.target]:
            forward_costs[arc.target] = cost
            backpointers[arc.target] = arc_index

    path = np.empty(state_count, np.int32)
    path_start = state_count
    state = state_count - 1
    while state:
        path_start -= 1
        path[path_start] = backpointers[state]
        state = arcs[backpointers[state]].source
    return path[path_start:]


def get_path_words(lattice: Lattice, path: np.ndarray) -> np.ndarray:
    """Return the word ids, without epsilons, on the arcs whose indices are in `path`."""
    words = lattice.arcs["word"][path]
    return words[words > 0]


def find_best_words(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return the word ids of the lowest-cost path under `scales`."""
    return get_path_words(lattice, find_shortest_path(lattice, scales))


@jit_kernel
def group_arcs_by_source(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Return `(arc_indices, offsets)`: state s has the arcs `arc_indices[offsets[s] : offsets[s + 1]]`."""
    # A stable counting sort, in which `offsets[state + 1]` is the state's write position.
    offsets = np.zeros(len(lattice.state_frames) + 2, np.int64)
    for arc in lattice.arcs:
        offsets[arc.source + 2] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    arc_indices = np.empty(len(lattice.arcs), np.int64)
    for arc_index, arc in enumerate(lattice.arcs):
        arc_indices[offsets[arc.source + 1]] = arc_index
        offsets[arc.source + 1] += 1
    return arc_indices, offsets[:-1]


@jit_kernel
def compute_backward_costs(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return the cost of the best path from each state to the final state, shape (state_count,)."""
    costs = np.full(len(lattice.state_frames), np.inf)
    costs[-1] = 0
    for arc in lattice.arcs[::-1]:
        costs[arc.source] = min(costs[arc.source], compute_arc_cost(arc, scales) + costs[arc.target])
    return costs


@jit_kernel
def compute_forward_log_probs(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return the log of the summed probability of all paths into each state, shape (state_count,).

    The last element is the total log probability of `lattice`.
    """
    log_alpha = np.full(len(lattice.state_frames), -np.inf)
    log_alpha[0] = 0
    for arc in lattice.arcs:
        log_prob = log_alpha[arc.source] - compute_arc_cost(arc, scales)
        log_alpha[arc.target] = np.logaddexp(log_alpha[arc.target], log_prob)
    return log_alpha


@jit_kernel
def compute_arc_posteriors(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return the posterior probability of each arc under `scales`, shape (arc_count,)."""
    arcs = lattice.arcs
    log_alpha = compute_forward_log_probs(lattice, scales)
    log_beta = np.full(len(log_alpha), -np.inf)
    log_beta[-1] = 0
    posteriors = np.empty(len(arcs))
    for arc_index in range(len(arcs) - 1, -1, -1):
        arc = arcs[arc_index]
        arc_log_beta = log_beta[arc.target] - compute_arc_cost(arc, scales)
        log_beta[arc.source] = np.logaddexp(log_beta[arc.source], arc_log_beta)
        posteriors[arc_index] = np.exp(log_alpha[arc.source] + arc_log_beta - log_alpha[-1])
    return posteriors


@jit_kernel
def compute_expected_rewards(lattice: Lattice, scales: LatticeScales, rewards: np.ndarray) -> np.ndarray:
    """Return, for each arc, the expected total reward of the paths through it, as sMBR and MPE need.

    A path's reward is the sum of `rewards` over its arcs. `rewards` and the result have shape (arc_count,).
    """
    arcs = lattice.arcs
    arc_posteriors = compute_arc_posteriors(lattice, scales) + _POSTERIOR_FLOOR
    state_count = len(lattice.state_frames)
    state_posteriors = np.zeros(state_count)
    for arc_index, arc in enumerate(arcs):
        state_posteriors[arc.target] += arc_posteriors[arc_index]
    state_posteriors[0] = 1

    forward_rewards = np.zeros(state_count)
    for arc_index, arc in enumerate(arcs):
        arc_weight = arc_posteriors[arc_index] / state_posteriors[arc.target]
        forward_rewards[arc.target] += arc_weight * (forward_rewards[arc.source] + rewards[arc_index])

    backward_rewards = np.zeros(state_count)
    expected_rewards = np.empty(len(arcs))
    for arc_index in range(len(arcs) - 1, -1, -1):
        arc = arcs[arc_index]
        suffix_reward = rewards[arc_index] + backward_rewards[arc.target]
        arc_weight = arc_posteriors[arc_index] / max(state_posteriors[arc.source], arc_posteriors[arc_index])
        backward_rewards[arc.source] += arc_weight * suffix_reward
        expected_rewards[arc_index] = forward_rewards[arc.source] + suffix_reward
    return expected_rewards


class PdfPosteriors(NamedTuple):
    """Sparse frame-level posteriors: pdf `pdfs[i]` has posterior `weights[i]` at frame `frames[i]`."""

    frames: np.ndarray
    pdfs: np.ndarray
    weights: np.ndarray


def compute_pdf_posteriors(
    lattice: Lattice, scales: LatticeScales, transition_id_to_pdf: np.ndarray, min_posterior: float
) -> PdfPosteriors:
    """Return the pdf posteriors of a raw `lattice` that reach `min_posterior`, sorted by frame and pdf."""
    pdf_count = int(transition_id_to_pdf.max()) + 1
    is_emitting = lattice.arcs["tid"] > 0
    arcs = lattice.arcs[is_emitting]
    arc_posteriors = compute_arc_posteriors(lattice, scales)[is_emitting]
    arc_frames = lattice.state_frames[arcs["source"]].astype(np.int64)
    arc_keys = arc_frames * pdf_count + transition_id_to_pdf[arcs["tid"]]
    keys, key_indices = np.unique(arc_keys, return_inverse=True)
    posteriors = np.bincount(key_indices, arc_posteriors, len(keys))
    is_kept = posteriors >= min_posterior
    frames, pdfs = np.divmod(keys[is_kept], pdf_count)
    return PdfPosteriors(frames, pdfs, posteriors[is_kept])
