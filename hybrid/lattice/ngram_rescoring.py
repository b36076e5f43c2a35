"""Lattice rescoring that subtracts one n-gram LM's costs and adds another's (Kaldi's `lmrescore`)."""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.corpus.special_tokens import SENTENCE_END, UNKNOWN_WORD
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lm.ngram import NgramModel
from hybrid.lm.trie import Trie, make_trie, reduce_history, score_word
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice

_OOV_ID = -1


class _MappedLm(NamedTuple):
    """An n-gram LM with a mapping from lattice word ids to its own word ids."""

    trie: Trie
    lm_word_ids: np.ndarray  # indexed by lattice word id; id 0 maps to the end-of-sentence token
    start_node: int


def _map_vocabulary(lm: NgramModel, vocabulary: list[str]) -> _MappedLm:
    """Map `vocabulary` to the ids of `lm`. OOV words map to its unknown word, or else to _OOV_ID."""
    unknown_id = lm.word_to_id.get(UNKNOWN_WORD, _OOV_ID)
    lm_word_ids = [lm.word_to_id.get(word, unknown_id) for word in [SENTENCE_END, *vocabulary[1:]]]
    return _MappedLm(make_trie(lm), np.array(lm_word_ids), lm.start_node)


class NgramRescorer:
    """Replaces the costs of `old_lm` in word lattices with those of `new_lm`.

    `vocabulary` maps the lattices' word ids to words. A word that `new_lm` cannot score keeps its old cost.
    """

    def __init__(self, old_lm: NgramModel, new_lm: NgramModel, vocabulary: list[str]) -> None:
        self._old_lm = _map_vocabulary(old_lm, vocabulary)
        self._new_lm = _map_vocabulary(new_lm, vocabulary)

    def __call__(self, compact_lattice: CompactLattice) -> CompactLattice:
        """Return a lattice with the paths of `compact_lattice` and updated graph costs."""
        lattice, arc_map = _compose_with_lms(compact_lattice.lattice, self._old_lm, self._new_lm)
        _, tids = compact_lattice.arc_tids.gather_rows(arc_map)
        return CompactLattice(lattice, tids)


@jit_inline
def _get_lm_word_id(lm: _MappedLm, word_id: int) -> int:
    """Return the LM's id for `word_id`. Ids beyond the vocabulary, which biasing adds, are OOV."""
    return lm.lm_word_ids[word_id] if word_id < len(lm.lm_word_ids) else _OOV_ID


@jit_inline
def _advance_lm_state(lm: _MappedLm, history: int, word_id: int) -> tuple[float, int]:
    """Return the log probability of `word_id` after the trie node `history`, and the next history."""
    log_prob, node = score_word(lm.trie, history, _get_lm_word_id(lm, word_id))
    if not word_id:
        return log_prob, 0  # all sentence ends share one history, so the lattice keeps one final state
    backoff, node = reduce_history(lm.trie, node)
    return log_prob + backoff, node


@jit_kernel
def _compose_with_lms(lattice: Lattice, old_lm: _MappedLm, new_lm: _MappedLm) -> tuple[Lattice, np.ndarray]:
    """Split each state by the pairs of LM histories that reach it, and update the graph costs.

    Returns:
        The composed lattice, and for each of its arcs the index of the corresponding input arc.
    """
    arcs = lattice.arcs
    histories = [(old_lm.start_node, new_lm.start_node)]  # per output state
    state_frames = [np.int32(0)]
    # Input state s becomes the output states in range(state_offsets[s], state_offsets[s + 1]).
    state_offsets = np.ones(len(lattice.state_frames) + 1, np.int64)
    state_offsets[0] = 0
    history_to_state = {(0, 0): 0}  # for the current input target state
    unsorted_arcs = []
    for arc_index, arc in enumerate(arcs):
        if arc_index == 0 or arc.target != arcs[arc_index - 1].target:
            history_to_state.clear()
        for source in range(state_offsets[arc.source], state_offsets[arc.source + 1]):
            old_log_prob, old_history = _advance_lm_state(old_lm, histories[source][0], arc.word)
            new_log_prob, new_history = _advance_lm_state(new_lm, histories[source][1], arc.word)
            if (old_history, new_history) not in history_to_state:
                history_to_state[old_history, new_history] = len(histories)
                histories.append((old_history, new_history))
                state_frames.append(lattice.state_frames[arc.target])
            cost_delta = old_log_prob - new_log_prob if _get_lm_word_id(new_lm, arc.word) >= 0 else 0.0
            unsorted_arcs.append((source, history_to_state[old_history, new_history], arc_index, cost_delta))
        state_offsets[arc.target + 1] = len(histories)

    targets = np.empty(len(unsorted_arcs), np.int64)
    for index in range(len(unsorted_arcs)):
        targets[index] = unsorted_arcs[index][1]
    output_arcs = np.empty(len(unsorted_arcs), LATTICE_ARC_DTYPE)
    arc_map = np.empty(len(unsorted_arcs), np.int64)
    for sorted_index, unsorted_index in enumerate(np.argsort(targets)):
        source, target, arc_index, cost_delta = unsorted_arcs[unsorted_index]
        arc_map[sorted_index] = arc_index
        output_arcs[sorted_index] = arcs[arc_index]
        output_arcs[sorted_index].source = source
        output_arcs[sorted_index].target = target
        output_arcs[sorted_index].graph += cost_delta
    return Lattice(output_arcs, np.array(state_frames)), arc_map
