"""The left-biphone decision tree of a chain model, which has one HMM state per phone."""

import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.features.transforms import estimate_pca_whitening
from hybrid.hmm.alignment import split_to_phones
from hybrid.hmm.build_tree import accumulate_context_stats, build_tree, cluster_phones
from hybrid.hmm.transition_model import TransitionModel, is_state_entry
from hybrid.hmm.tree import RIGHT, DecisionTree
from hybrid.lang.phones import PhoneSet

_PCA_DIM = 13
_MIN_PHONES_PER_LEAF = 20


def build_chain_transition_model(
    alignment_model: TransitionModel,
    alignments: Ragged,
    frames: np.ndarray,
    phones: PhoneSet,
    leaf_count: int | None,
) -> TransitionModel:
    """Build a left-biphone tree and return its transition model, with the chain topology.

    Each phone segment is one data point: the concatenated, PCA-whitened feature means of its HMM states.

    Args:
        alignment_model: The model that defines the transition ids in `alignments`.
        frames: The features of all utterances, of shape (len(alignments.values), feature_dim).
        leaf_count: The maximum number of leaves. None is the square root of the number of phone segments.
    """
    phone_contexts = split_to_phones(alignment_model, alignments).phone_contexts
    phone_contexts[:, RIGHT] = 0
    state_start_frames = np.flatnonzero(is_state_entry(alignments.values))
    state_durations = np.diff(state_start_frames, append=len(frames))
    state_means = np.add.reduceat(frames, state_start_frames) / state_durations[:, None]
    whitened_means = state_means @ estimate_pca_whitening(state_means, _PCA_DIM).T
    segment_vectors = whitened_means.astype(np.float32).reshape(len(phone_contexts), -1)

    segment_indices = np.arange(len(segment_vectors))
    hmm_states = np.zeros_like(segment_indices)
    stats = accumulate_context_stats(phone_contexts, segment_indices, hmm_states, segment_vectors)
    questions = cluster_phones(stats, phones.base_indices, phones.positions)
    leaf_count = leaf_count or round(len(segment_vectors) ** 0.5)
    monophone_tree = DecisionTree.from_monophones(phones.base_indices, 1)
    tree = build_tree(monophone_tree, stats, questions, leaf_count, _MIN_PHONES_PER_LEAF, min_gain=0)
    return TransitionModel.from_tree(phones.names, tree, "chain")


def map_phones_to_leaves(
    alignments: Ragged, alignment_model: TransitionModel, target_model: TransitionModel
) -> np.ndarray:
    """Return the first pdf in `target_model` of each phone segment in `alignments`.

    `alignment_model` defines the transition ids in `alignments`.
    """
    phone_contexts = split_to_phones(alignment_model, alignments).phone_contexts
    return target_model.transition_id_to_pdf[target_model.get_entry_transition_ids(phone_contexts)[:, 0]]
