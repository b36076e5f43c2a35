"""Decision tree building by likelihood gain, with one diagonal Gaussian per cluster of frames.

A cluster's moments are a vector of length 1 + 2 * dim: the frame count, the sum of the frames, and the
sum of their squares.
"""

import heapq
from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import split_to_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER, LEAF, DecisionTree

_VARIANCE_FLOOR = 0.01  # feature pipelines output about unit variance


class TreeStats(NamedTuple):
    """Gaussian statistics, with one row for each HMM state of each observed phone context.

    Attributes:
        phone_contexts: The left, center and right phone ids, of shape (rows, 3).
        hmm_states: The HMM state indices, of shape (rows,).
        moments: The frame counts, sums and squared sums, of shape (rows, 1 + 2 * dim).
    """

    phone_contexts: np.ndarray
    hmm_states: np.ndarray
    moments: np.ndarray


class _SplitCandidate(NamedTuple):
    """The best question for a leaf. The log-likelihood gain is negated, so a min-heap pops the best first."""

    negative_gain: float
    node: int
    context_position: int
    question_index: int


def accumulate_tree_stats(
    transition_model: TransitionModel, alignments: Ragged, frames: np.ndarray
) -> TreeStats:
    """Accumulate `frames` (time, dim) by the phone contexts and HMM states of `alignments.values`."""
    segments = split_to_phones(transition_model, alignments)
    hmm_states = transition_model.transition_id_to_hmm_state[alignments.values]
    return accumulate_context_stats(segments.phone_contexts, segments.frame_to_segment, hmm_states, frames)


def accumulate_context_stats(
    phone_contexts: np.ndarray, frame_to_segment: np.ndarray, hmm_states: np.ndarray, frames: np.ndarray
) -> TreeStats:
    """Accumulate the moments of `frames` for each distinct phone context and HMM state.

    Args:
        phone_contexts: The context of each phone segment, of shape (segments, 3).
        frame_to_segment: The segment index of each frame, of shape (time,).
        hmm_states: The HMM state of each frame, of shape (time,).
        frames: Features of shape (time, dim).
    """
    key_shape = (phone_contexts.max() + 1,) * 3
    state_count = hmm_states.max() + 1
    segment_keys = np.ravel_multi_index(tuple(phone_contexts.T), key_shape)
    context_keys, segment_to_context = np.unique(segment_keys, return_inverse=True)
    moments = np.zeros((len(context_keys) * state_count, 1 + 2 * frames.shape[1]))
    _accumulate_moments(moments, segment_to_context[frame_to_segment] * state_count + hmm_states, frames)
    unique_contexts = np.column_stack(np.unravel_index(context_keys, key_shape))
    return TreeStats(
        phone_contexts=np.repeat(unique_contexts, state_count, axis=0),
        hmm_states=np.tile(np.arange(state_count), len(context_keys)),
        moments=moments,
    )


@jit_kernel
def _accumulate_moments(moments: np.ndarray, frame_to_row: np.ndarray, frames: np.ndarray) -> None:
    dim = frames.shape[1]
    for frame in range(len(frames)):
        row = moments[frame_to_row[frame]]
        row[0] += 1
        for dim_index in range(dim):
            value = frames[frame, dim_index]
            row[1 + dim_index] += value
            row[1 + dim + dim_index] += value * value


@jit_inline
def _compute_log_likelihood(moments: np.ndarray) -> float:
    """Return a cluster's log-likelihood under its ML Gaussian, omitting terms that no split changes."""
    frame_count = moments[0]
    if frame_count < 0.5:
        return 0.0
    dim = len(moments) // 2
    inverse_count = 1 / frame_count
    determinant = 1.0
    for dim_index in range(dim):
        mean = moments[1 + dim_index] * inverse_count
        determinant *= max(moments[1 + dim + dim_index] * inverse_count - mean**2, _VARIANCE_FLOOR)
    return -0.5 * frame_count * np.log(determinant)


@jit_kernel
def _compute_log_likelihoods(moments: np.ndarray, log_likelihoods: np.ndarray) -> None:
    for row in range(len(moments)):
        log_likelihoods[row] = _compute_log_likelihood(moments[row])


def _compute_phone_log_likelihoods(moments: np.ndarray) -> np.ndarray:
    """Return each phone's log-likelihood from `moments` of shape (phones, hmm_states, 1 + 2 * dim)."""
    log_likelihoods = np.empty(moments.shape[:2])
    _compute_log_likelihoods(moments.reshape(-1, moments.shape[2]), log_likelihoods.reshape(-1))
    return log_likelihoods.sum(axis=1)


def cluster_phones(stats: TreeStats, base_indices: np.ndarray, word_positions: np.ndarray) -> np.ndarray:
    """Return the tree's questions, phone clusters and word positions, as masks of shape (questions, phones).

    Base phones are clustered bottom-up by their first, their last and all their HMM states, because a
    phone's end coarticulates with the next phone and its start with the previous one. Every intermediate
    cluster is a question. `base_indices` and `word_positions` are indexed by phone id.
    """
    base_moments = np.zeros((base_indices.max() + 1, stats.hmm_states.max() + 1, stats.moments.shape[1]))
    np.add.at(base_moments, (base_indices[stats.phone_contexts[:, CENTER]], stats.hmm_states), stats.moments)
    state_slices = (slice(1), slice(-1, None), slice(None))
    clusters = np.vstack([_cluster_bottom_up(base_moments[:, states].copy()) for states in state_slices])
    position_questions = np.unique(word_positions)[:, None] == word_positions
    return np.unique(np.vstack([clusters[:, base_indices], position_questions]), axis=0)


def _cluster_bottom_up(moments: np.ndarray) -> np.ndarray:
    """Merge phones until two clusters remain, and return all clusters as masks of shape (clusters, phones).

    `moments` has shape (phones, hmm_states, 1 + 2 * dim), and is overwritten.
    """
    phone_count = len(moments)
    member_masks = np.eye(phone_count, dtype=bool)
    clusters = list(member_masks.copy())
    log_likelihoods = _compute_phone_log_likelihoods(moments)
    is_active = moments[:, :, 0].sum(axis=1) > 0
    merge_costs = np.full((phone_count, phone_count), np.inf)  # the loss in log-likelihood

    def update_merge_costs(cluster: int) -> None:
        merged_log_likelihoods = _compute_phone_log_likelihoods(moments + moments[cluster])
        can_merge = is_active & is_active[cluster] & (np.arange(phone_count) != cluster)
        costs = log_likelihoods + log_likelihoods[cluster] - merged_log_likelihoods
        merge_costs[cluster] = np.where(can_merge, costs, np.inf)
        merge_costs[:, cluster] = merge_costs[cluster]

    for cluster in range(phone_count):
        update_merge_costs(cluster)
    while is_active.sum() > 2:
        target, source = divmod(int(merge_costs.argmin()), phone_count)
        moments[target] += moments[source]
        member_masks[target] |= member_masks[source]
        log_likelihoods[target] = _compute_phone_log_likelihoods(moments[target : target + 1])[0]
        is_active[source] = False
        clusters.append(member_masks[target].copy())
        update_merge_costs(target)
        update_merge_costs(source)
    return np.array(clusters)


@jit_inline
def _add_moments(total: np.ndarray, moments: np.ndarray) -> None:
    for index in range(len(total)):
        total[index] += moments[index]


@jit_kernel
def _find_best_question(
    moments: np.ndarray, rows: np.ndarray, phones: np.ndarray, questions: np.ndarray, min_frames: float
) -> tuple[float, int]:
    """Return the log-likelihood gain and index of the question that best splits `moments[rows]`.

    `phones` has the tested phone for each of `rows`. Both sides of a split need `min_frames` frames.
    The index is -1 if no question has a positive gain.
    """
    phone_moments = np.zeros((questions.shape[1], moments.shape[1]))
    total_moments = np.zeros(moments.shape[1])
    yes_moments = np.zeros(moments.shape[1])
    no_moments = np.zeros(moments.shape[1])
    for index in range(len(rows)):
        _add_moments(phone_moments[phones[index]], moments[rows[index]])
        _add_moments(total_moments, moments[rows[index]])
    observed_phones = [phone for phone in range(len(phone_moments)) if phone_moments[phone, 0]]
    unsplit_log_likelihood = _compute_log_likelihood(total_moments)

    best_gain = 0.0
    best_question = -1
    for question in range(len(questions)):
        yes_moments[:] = 0
        for phone in observed_phones:
            if questions[question, phone]:
                _add_moments(yes_moments, phone_moments[phone])
        if min_frames <= yes_moments[0] <= total_moments[0] - min_frames:
            for index in range(len(total_moments)):
                no_moments[index] = total_moments[index] - yes_moments[index]
            split_log_likelihood = _compute_log_likelihood(yes_moments) + _compute_log_likelihood(no_moments)
            gain = split_log_likelihood - unsplit_log_likelihood
            if gain > best_gain:
                best_gain = gain
                best_question = question
    return best_gain, best_question


def build_tree(
    initial_tree: DecisionTree,
    stats: TreeStats,
    questions: np.ndarray,
    max_leaf_count: int,
    min_frames: float,
    min_gain: float,
) -> DecisionTree:
    """Build a decision tree by greedy splitting, in order of log-likelihood gain.

    Args:
        initial_tree: A tree without questions, whose leaves become the roots.
        stats: The statistics of the training frames.
        questions: Phone masks of shape (questions, phones).
        max_leaf_count: Splitting stops at this number of leaves.
        min_frames: The minimum frame count of each side of a split.
        min_gain: The log-likelihood gain that a split must exceed.
    """
    root_count = len(initial_tree.columns)
    row_to_root = initial_tree.roots[stats.phone_contexts[:, CENTER], stats.hmm_states]
    rows_by_node = list(Ragged.group_indices(row_to_root, root_count))
    candidate_heap: list[_SplitCandidate] = []

    def push_best_split(node: int) -> None:
        rows = rows_by_node[node]
        candidates = []
        for position, phones in enumerate(stats.phone_contexts[rows].T.copy()):
            gain, question_index = _find_best_question(stats.moments, rows, phones, questions, min_frames)
            candidates.append(_SplitCandidate(-gain, node, position, question_index))
        best_candidate = min(candidates)
        if -best_candidate.negative_gain > min_gain:
            heapq.heappush(candidate_heap, best_candidate)

    for root in range(root_count):
        push_best_split(root)
    splits: list[_SplitCandidate] = []
    while candidate_heap and initial_tree.pdf_count + len(splits) < max_leaf_count:
        split = heapq.heappop(candidate_heap)
        splits.append(split)
        rows = rows_by_node[split.node]
        answers = questions[split.question_index, stats.phone_contexts[rows, split.context_position]]
        for child_rows in (rows[~answers], rows[answers]):
            rows_by_node.append(child_rows)
            push_best_split(len(rows_by_node) - 1)

    node_count = len(rows_by_node)
    tree = DecisionTree(
        roots=initial_tree.roots,
        columns=np.full(node_count, LEAF),
        sets=np.zeros((node_count, questions.shape[1]), bool),
        children=np.zeros(node_count, np.int64),
    )
    for split_index, split in enumerate(splits):
        tree.columns[split.node] = split.context_position
        tree.sets[split.node] = questions[split.question_index]
        tree.children[split.node] = root_count + 2 * split_index
    return tree
