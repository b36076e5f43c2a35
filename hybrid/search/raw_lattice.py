"""Best-path traceback and raw lattice extraction (Kaldi's `GetBestPath` and `GetRawLattice`).

In all functions here, `partial` treats every graph state as final with cost 0.
"""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.search.token_passing import BeamSearchConfig
from hybrid.search.token_store import (
    NO_INDEX,
    TokenStore,
    compute_extra_costs,
    get_active_token_range,
    is_within_lattice_beam,
)

# Lattice archives store these records as raw bytes, so the field order and types are part of the format.
LATTICE_ARC_DTYPE = np.dtype(
    [("source", "i4"), ("target", "i4"), ("tid", "i4"), ("word", "i4"), ("graph", "f4"), ("acoustic", "f4")]
)
_UNVISITED = -1


class Lattice(NamedTuple):
    """An acyclic, topologically sorted lattice. State 0 is the start, and the last state is final.

    Attributes:
        arcs: `LATTICE_ARC_DTYPE` records, sorted by `target`. `tid` is a transition id and `word` a word id;
            0 is epsilon in both. An arc with a transition id spans one frame. `graph` and `acoustic` are
            unscaled costs (negated log probabilities).
        state_frames: The number of frames that precede each state, shape (state_count,).
    """

    arcs: np.ndarray
    state_frames: np.ndarray


@jit_inline
def _find_best_final_token(graph: DecodingGraph, store: TokenStore, partial: bool) -> int:
    """Return the active token with the lowest path cost plus final cost, or NO_INDEX if none is final.

    As a side effect, write that sum to `store.extra_costs` for each active token.
    """
    start, stop = get_active_token_range(store)
    best_index = NO_INDEX
    for token_index in range(start, stop):
        final_cost = np.float32(0) if partial else graph.final_costs[store.tokens[token_index].state]
        store.extra_costs[token_index] = store.tokens[token_index].cost + final_cost
        best_cost = np.inf if best_index == NO_INDEX else store.extra_costs[best_index]
        if store.extra_costs[token_index] < best_cost:
            best_index = token_index
    return best_index


@jit_kernel
def has_final_token(graph: DecodingGraph, store: TokenStore, partial: bool) -> bool:
    """Return whether an active token is in a final state or, with `partial`, in any state."""
    return _find_best_final_token(graph, store, partial) != NO_INDEX


@jit_kernel
def trace_best_path(graph: DecodingGraph, store: TokenStore, partial: bool) -> np.ndarray:
    """Return the indices of the graph arcs on the best path, in order. Requires `has_final_token`."""
    final_index = _find_best_final_token(graph, store, partial)
    path_length = 0
    token_index = final_index
    while store.tokens[token_index].source != NO_INDEX:
        path_length += 1
        token_index = store.tokens[token_index].source
    arc_indices = np.empty(path_length, np.int32)
    token_index = final_index
    for position in range(path_length - 1, -1, -1):
        arc_indices[position] = store.tokens[token_index].arc
        token_index = store.tokens[token_index].source
    return arc_indices


@jit_inline
def _find_unvisited_source(store: TokenStore, token_index: int, lattice_beam: float) -> int:
    """Return a predecessor of `token_index` within `lattice_beam` that has no lattice state, or NO_INDEX."""
    incoming = store.tokens[token_index]
    while True:
        if (
            incoming.source != NO_INDEX
            and store.scratch_indices[incoming.source] == _UNVISITED
            and is_within_lattice_beam(store, token_index, incoming, lattice_beam)
        ):
            return incoming.source
        if incoming.next_alternative == NO_INDEX:
            return NO_INDEX
        incoming = store.alternatives[incoming.next_alternative]


@jit_inline
def _is_duplicate_arc(arcs: np.ndarray, arc_index: int) -> bool:
    """Return whether an arc before `arcs[arc_index]` has the same source, word and graph cost."""
    arc = arcs[arc_index]
    for index in range(arc_index):
        other = arcs[index]
        if other.source == arc.source and other.word == arc.word and other.graph == arc.graph:
            return True
    return False


@jit_inline
def _write_incoming_arcs(
    graph: DecodingGraph,
    store: TokenStore,
    config: BeamSearchConfig,
    token_index: int,
    frame: int,
    output_arcs: np.ndarray,
) -> int:
    """Write the lattice arcs into `token_index` to the start of `output_arcs`, and return their count."""
    arc_count = 0
    incoming = store.tokens[token_index]
    while True:
        source = incoming.source
        if source != NO_INDEX and is_within_lattice_beam(store, token_index, incoming, config.lattice_beam):
            graph_arc = graph.arcs[incoming.arc]
            arc = output_arcs[arc_count]
            arc.source = store.scratch_indices[source]
            arc.target = store.scratch_indices[token_index]
            arc.tid = graph.tids[incoming.arc]
            arc.word = graph_arc.word
            arc.graph = graph_arc.cost
            arc.acoustic = 0
            if graph_arc.pdf >= 0:
                arc_cost = np.float64(incoming.cost) - store.tokens[source].cost + store.cost_offsets[frame]
                arc.acoustic = (arc_cost - graph_arc.cost) / config.acoustic_scale
            # An epsilon arc is traversed again whenever the cost of its source token decreases.
            if graph_arc.pdf >= 0 or not _is_duplicate_arc(output_arcs, arc_count):
                arc_count += 1
        if incoming.next_alternative == NO_INDEX:
            return arc_count
        incoming = store.alternatives[incoming.next_alternative]


@jit_kernel
def extract_lattice(
    graph: DecodingGraph, store: TokenStore, config: BeamSearchConfig, partial: bool
) -> Lattice:
    """Return the arcs on paths within `config.lattice_beam` of the best path. Requires `has_final_token`."""
    start, stop = get_active_token_range(store)
    lattice_beam = config.lattice_beam
    frame_count = store.counts[0].frame_count
    best_cost = store.extra_costs[_find_best_final_token(graph, store, partial)]
    final_extra_costs = np.empty(stop - start, np.float32)
    for token_index in range(start, stop):
        store.extra_costs[token_index] -= best_cost
        final_extra_costs[token_index - start] = store.extra_costs[token_index]
    compute_extra_costs(store, lattice_beam)

    token_to_state = store.scratch_indices
    surviving_count = 0
    for token_index in range(stop):
        token_to_state[token_index] = _UNVISITED
        surviving_count += store.extra_costs[token_index] <= lattice_beam

    max_arc_count = surviving_count + store.counts[0].alternative_count + len(final_extra_costs)
    arcs = np.empty(max_arc_count, LATTICE_ARC_DTYPE)
    state_frames = np.empty(surviving_count + 1, np.int32)
    stack = np.empty(surviving_count, np.int32)
    state_count = 0
    arc_count = 0
    for frame in range(frame_count + 1):
        for token_index in range(store.frame_offsets[frame], store.frame_offsets[frame + 1]):
            if not (
                store.extra_costs[token_index] <= lattice_beam and token_to_state[token_index] == _UNVISITED
            ):
                continue
            # Depth-first topological sort: the source of an epsilon arc can be a later token of the frame.
            stack[0] = token_index
            stack_size = 1
            while stack_size:
                top_index = stack[stack_size - 1]
                source = _find_unvisited_source(store, top_index, lattice_beam)
                if source != NO_INDEX:
                    stack[stack_size] = source
                    stack_size += 1
                    continue
                token_to_state[top_index] = state_count
                state_frames[state_count] = frame
                arc_count += _write_incoming_arcs(graph, store, config, top_index, frame, arcs[arc_count:])
                state_count += 1
                stack_size -= 1

    final_state = state_count
    state_frames[final_state] = frame_count
    for token_index in range(start, stop):
        if final_extra_costs[token_index - start] <= lattice_beam:
            final_arc = arcs[arc_count]
            final_arc.source = token_to_state[token_index]
            final_arc.target = final_state
            final_arc.tid = 0
            final_arc.word = 0
            final_arc.graph = 0 if partial else graph.final_costs[store.tokens[token_index].state]
            final_arc.acoustic = 0
            arc_count += 1
    return Lattice(arcs[:arc_count].copy(), state_frames)
