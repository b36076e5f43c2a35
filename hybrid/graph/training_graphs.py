"""Graphs for forced alignment, as from Kaldi's compile-train-graphs.

The graphs of many transcripts are compiled at once, as disjoint components of one WFST.
"""

from collections.abc import Sequence

import numpy as np

from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.graph.decoding_graph import DecodingGraph, compile_graph
from hybrid.graph.fst import Fst, make_arcs, split_arcs
from hybrid.graph.hmm_fst import add_self_loops, expand_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.phones import OPTIONAL_SILENCE


def compile_training_graphs(
    transcripts: Sequence[np.ndarray], lang: Lang, transition_model: TransitionModel
) -> list[DecodingGraph]:
    """Return one graph per transcript, with all pronunciation variants and optional silence around words.

    `transcripts` are arrays of word ids of `lang`. The graphs use the transition ids of
    `transition_model`, share their arrays, and differ only in their start state.
    """
    phone_fst, initial_arcs = _make_phone_fst(Ragged.from_rows(transcripts), lang)
    context_fst, phone_contexts, start_states = _add_context(phone_fst, initial_arcs)
    is_phone = np.ones(len(phone_contexts), bool)
    hmm_fst = expand_phones(context_fst, is_phone, phone_contexts, transition_model)
    graph = compile_graph(add_self_loops(hmm_fst, transition_model), transition_model.transition_id_to_pdf)
    return [graph._replace(start=start) for start in start_states.tolist()]


def _make_phone_fst(transcripts: Ragged, lang: Lang) -> tuple[Fst, np.ndarray]:
    """Return a WFST from phones to words for all `transcripts`, and the index of each one's first arc.

    The first and last arc of each path have phone 0, the context at utterance boundaries. A transcript
    of n words has n + 1 word boundaries. Boundary b has state 2b before its optional silence, and state
    2b + 1 after it.
    """
    boundary_offsets = compute_row_splits(transcripts.lengths + 1)
    boundaries = np.arange(boundary_offsets[-1])
    first_boundaries = boundary_offsets[:-1]
    last_boundaries = boundary_offsets[1:] - 1
    initial_state = 2 * len(boundaries)
    final_state = initial_state + 1

    word_positions, pronunciation_ids = lang.variants.gather_rows(transcripts.values)
    left_boundaries = np.delete(boundaries, last_boundaries)[word_positions]
    word_arcs = make_arcs(
        source=2 * left_boundaries + 1,
        target=2 * left_boundaries + 2,
        output=lang.pronunciation_word_ids[pronunciation_ids],
        cost=lang.pronunciation_costs[pronunciation_ids],
    )
    _, phone_ids = lang.pronunciations.gather_rows(pronunciation_ids)
    chains = split_arcs(word_arcs, phone_ids, lang.pronunciations.lengths[pronunciation_ids], final_state + 1)

    silence_cost, no_silence_cost = lang.silence_costs
    after_silence_arcs = np.concatenate([chains, make_arcs(2 * last_boundaries + 1, final_state)])
    no_silence_arcs = after_silence_arcs[after_silence_arcs["source"] < initial_state]
    no_silence_arcs["source"] -= 1
    no_silence_arcs["cost"] += no_silence_cost
    silence_arcs = make_arcs(2 * boundaries, 2 * boundaries + 1, OPTIONAL_SILENCE, 0, silence_cost)
    initial_arcs = make_arcs(initial_state, 2 * first_boundaries)
    arcs = np.concatenate([initial_arcs, after_silence_arcs, no_silence_arcs, silence_arcs])
    final_costs = np.full(final_state + 1 + len(chains) - len(word_arcs), np.inf)
    final_costs[final_state] = 0
    return Fst(arcs, final_costs), np.arange(len(transcripts))


def _add_context(phone_fst: Fst, initial_arcs: np.ndarray) -> tuple[Fst, np.ndarray, np.ndarray]:
    """Expand `phone_fst` to triphones, with a state per pair of consecutive arcs and an arc per triple.

    Returns:
        The WFST, the phone context of each of its arcs with shape (arc_count, 3), and a start state for
        each arc index in `initial_arcs`.
    """
    arcs = phone_fst.arcs
    outgoing_arcs = Ragged.group_indices(arcs["source"], phone_fst.state_count)
    first_arcs, second_arcs = outgoing_arcs.gather_rows(arcs["target"])
    pair_count = len(first_arcs)
    source_pairs, target_pairs = Ragged.group_indices(first_arcs, len(arcs)).gather_rows(second_arcs)
    left_arcs = first_arcs[source_pairs]
    center_arcs = second_arcs[source_pairs]
    right_arcs = second_arcs[target_pairs]
    # All pairs that begin with the same initial arc are merged into one start state.
    is_initial = np.isin(first_arcs, initial_arcs)
    pair_to_state = np.where(is_initial, pair_count + first_arcs, np.arange(pair_count))
    triphone_arcs = make_arcs(
        pair_to_state[source_pairs], target_pairs, 0, arcs["output"][center_arcs], arcs["cost"][center_arcs]
    )
    final_costs = phone_fst.final_costs[arcs["target"][second_arcs]] + arcs["cost"][second_arcs]
    context_fst = Fst(triphone_arcs, final_costs).with_arcs(triphone_arcs, new_state_count=len(initial_arcs))
    phone_contexts = arcs["input"][np.column_stack([left_arcs, center_arcs, right_arcs])]
    return context_fst, phone_contexts, pair_count + initial_arcs
