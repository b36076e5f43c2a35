"""Contextual biasing without recompilation: attaching a subgraph at the unigram states of an HCLG."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.ragged import expand_ranges
from hybrid.core.serialization import memory_map_array
from hybrid.graph.decoding_graph import SEARCH_ARC_DTYPE, DecodingGraph, compile_graph
from hybrid.graph.fst import ARC_DTYPE, Fst, make_arcs
from hybrid.graph.hmm_fst import add_self_loops, expand_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER

# An entry arc leads from `source` to a unigram state, stored as `hub`: a word boundary with an empty LM
# history, after the phone history `phones`. If the tree has right context, the HMM of the last of those
# phones is still pending, and so may be the previous word's output label, `word`.
ENTRY_ARC_DTYPE = np.dtype(
    [("source", "i4"), ("hub", "i4"), ("word", "i4"), ("cost", "f4"), ("phones", "i4", 2)]
)

_ENTRY_ARCS_FILE = "graph.junctions.npy"
_RAW_ARC_DTYPE = np.dtype("V16")  # NumPy copies structured records field by field, which is slower

PhoneHistory = tuple[int, ...]


def save_entry_arcs(directory: Path, entry_arcs: np.ndarray) -> None:
    """Write `entry_arcs`, of ENTRY_ARC_DTYPE, into the graph `directory`."""
    np.save(directory / _ENTRY_ARCS_FILE, entry_arcs)


def load_entry_arcs(
    directory: Path, graph: DecodingGraph, transition_model: TransitionModel, word_count: int
) -> np.ndarray:
    """Load the entry arcs in the graph `directory`.

    Kernels do not check bounds, so this raises FileError unless the states, phones and word ids are in
    range for `graph`, `transition_model` and `word_count`.
    """
    path = directory / _ENTRY_ARCS_FILE
    entry_arcs = memory_map_array(path)
    state_count = len(graph.final_costs)
    phone_count = len(transition_model.tree.roots)
    limits = {"source": state_count, "hub": state_count, "word": word_count, "phones": phone_count}
    if (
        entry_arcs.dtype != ENTRY_ARC_DTYPE
        or not np.isfinite(entry_arcs["cost"]).all()
        or any(((entry_arcs[name] < 0) | (entry_arcs[name] >= limit)).any() for name, limit in limits.items())
    ):
        raise FileError(path, None, "the entry arcs do not match the graph. Rebuild the graph.")
    return entry_arcs


def insert_biasing_subgraph(
    graph: DecodingGraph, entry_arcs: np.ndarray, lg: Fst, transition_model: TransitionModel
) -> DecodingGraph:
    """Return a copy of `graph` in which paths can traverse `lg` wherever the LM has backed off to unigrams.

    Args:
        graph: The compiled HCLG.
        entry_arcs: Its entry arcs, of ENTRY_ARC_DTYPE.
        lg: The biasing phrases as a WFST from phone ids to word ids.
        transition_model: The model that `graph` was compiled for.
    """
    tree = transition_model.tree
    history_keys = entry_arcs["phones"] @ [len(tree.roots), 1]
    _, first_indices, history_indices = np.unique(history_keys, return_index=True, return_inverse=True)
    history_length = sum(tree.context)
    histories = [
        tuple(phones[2 - history_length :]) for phones in entry_arcs["phones"][first_indices].tolist()
    ]
    clg, phone_contexts, exit_states = _expand_context(lg, histories, transition_model)
    is_phone = phone_contexts[:, CENTER] > 0
    hclg = expand_phones(clg, is_phone, phone_contexts[is_phone], transition_model)
    subgraph = compile_graph(add_self_loops(hclg, transition_model), transition_model.transition_id_to_pdf)

    state_offset = len(graph.final_costs)
    subgraph.arcs["target"] += state_offset
    raw_arcs = np.concatenate([graph.arcs.view(_RAW_ARC_DTYPE), subgraph.arcs.view(_RAW_ARC_DTYPE)])
    combined_graph = DecodingGraph(
        np.concatenate([graph.offsets, subgraph.offsets[1:] + len(graph.arcs)]),
        raw_arcs.view(SEARCH_ARC_DTYPE),
        np.concatenate([graph.tids, subgraph.tids]),
        np.concatenate([graph.final_costs, subgraph.final_costs]),
        graph.start,
    )

    unigram_states = dict(zip(histories, entry_arcs["hub"][first_indices].tolist(), strict=True))
    # A phrase may end in a phone pair that no word of the graph ends in. Only its last phone is matched then.
    fallback_states = {history[-1:]: state for history, state in unigram_states.items()}
    return_arcs = []
    for history, exit_state in exit_states.items():
        unigram_state = unigram_states.get(history, fallback_states.get(history[-1:]))
        if unigram_state is not None:
            return_arcs.append((state_offset + exit_state, unigram_state, 0, 0, 0))
    entering_arcs = make_arcs(
        entry_arcs["source"], state_offset + history_indices, 0, entry_arcs["word"], entry_arcs["cost"]
    )
    epsilon_arcs = np.concatenate([entering_arcs, np.array(return_arcs, ARC_DTYPE)])
    return _insert_epsilon_arcs(combined_graph, epsilon_arcs)


def _expand_context(
    lg: Fst, start_histories: Iterable[PhoneHistory], transition_model: TransitionModel
) -> tuple[Fst, np.ndarray, dict[PhoneHistory, int]]:
    """Expand `lg` to context-dependent phones, with state i as the start after `start_histories[i]`.

    Returns:
        The WFST, which has no final states; the phone context of each arc, with shape (arc_count, 3) and
        all zero for non-phone arcs; and the exit state for each final phone history.
    """
    left_padding = (0,) * (CENTER - transition_model.tree.context[0])
    phone_count = len(transition_model.tree.roots)
    outgoing_arcs = defaultdict(list)
    for source, target, phone, word_id, cost in lg.arcs.tolist():
        outgoing_arcs[source].append((target, phone, word_id, cost))
    superfinal_state = lg.state_count
    for lg_state in np.flatnonzero(np.isfinite(lg.final_costs)).tolist():
        outgoing_arcs[lg_state].append((superfinal_state, 0, 0, lg.final_costs[lg_state]))

    states = [(history, lg.start) for history in start_histories]
    state_to_id = {state: state_id for state_id, state in enumerate(states)}
    arcs = []
    phone_contexts = []
    for state_id, (history, lg_state) in enumerate(states):  # `states` is also the breadth-first queue
        for target, phone, word_id, cost in outgoing_arcs[lg_state]:
            if 0 < phone < phone_count:
                context = (*history, phone)
                next_state = (context[1:], target)
            else:
                context = ()
                next_state = (history, target)
            if next_state not in state_to_id:
                state_to_id[next_state] = len(states)
                states.append(next_state)
            arcs.append((state_id, state_to_id[next_state], 0, word_id, cost))
            phone_contexts.append((*left_padding, *context, 0, 0, 0)[:3])
    exit_states = {
        history: state_id
        for (history, lg_state), state_id in state_to_id.items()
        if lg_state == superfinal_state
    }
    clg = Fst(np.array(arcs, ARC_DTYPE), np.full(len(states), np.inf, np.float32))
    return clg, np.array(phone_contexts), exit_states


def _insert_epsilon_arcs(graph: DecodingGraph, epsilon_arcs: np.ndarray) -> DecodingGraph:
    """Return a copy of `graph` with `epsilon_arcs`, of ARC_DTYPE, keeping each arc range sorted by cost."""
    epsilon_arcs = epsilon_arcs[np.lexsort((epsilon_arcs["cost"], epsilon_arcs["source"]))]
    range_indices = 2 * epsilon_arcs["source"] + 1
    range_starts = graph.offsets[range_indices].astype(np.int64)
    row_ids, existing_indices = expand_ranges(range_starts, graph.offsets[range_indices + 1] - range_starts)
    has_lower_cost = graph.arcs["cost"][existing_indices] < epsilon_arcs["cost"][row_ids]
    positions = range_starts + np.bincount(row_ids[has_lower_cost], minlength=len(epsilon_arcs))

    new_arcs = np.empty(len(epsilon_arcs), graph.arcs.dtype)
    new_arcs["target"] = epsilon_arcs["target"]
    new_arcs["pdf"] = -1
    new_arcs["cost"] = epsilon_arcs["cost"]
    new_arcs["word"] = epsilon_arcs["output"]
    raw_arcs = np.insert(graph.arcs.view(_RAW_ARC_DTYPE), positions, new_arcs.view(_RAW_ARC_DTYPE))
    offset_shifts = np.cumsum(np.bincount(range_indices + 1, minlength=len(graph.offsets)), dtype=np.uint32)
    return graph._replace(
        offsets=graph.offsets + offset_shifts,
        arcs=raw_arcs.view(new_arcs.dtype),
        tids=np.insert(graph.tids, positions, 0),
    )
