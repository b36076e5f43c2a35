"""Converting a decoding graph for k2's dense intersection: epsilon-free, with one start and one final state.

Each sequence of epsilon arcs is folded into the emitting arc *before* it. A back-off then adds one arc,
whereas folding it into the following arcs would copy all arcs of the unigram state.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.jit import jit_kernel
from hybrid.core.ragged import Ragged, compute_row_splits, expand_ranges
from hybrid.graph.decoding_graph import DecodingGraph

FINAL_LABEL = -1  # k2's label for arcs into the final state

# An arc of the decoding graph, an arc from the added start state, or an arc into the added final state.
# `label` is pdf + 1, so 0 is epsilon. `tid` is the transition id.
SOURCE_ARC_DTYPE = np.dtype(
    [("source", "i4"), ("target", "i4"), ("label", "i4"), ("tid", "i4"), ("word", "i4"), ("cost", "f4")]
)
_MAX_FOLDED_ARCS = 200_000_000  # folding needs about 50 bytes per arc


class K2Fsa(NamedTuple):
    """An epsilon-free FSA in k2's layout, with the mapping back to the decoding graph.

    Attributes:
        arcs: (arc_count, 4) int32 for `k2.Fsa`: source, target, label, and the bits of a float32 score.
        arc_map: For each arc, the indices of the `source_arcs` folded into it. Exactly one is not epsilon.
        source_arcs: The arcs before epsilon folding, of SOURCE_ARC_DTYPE.
    """

    arcs: np.ndarray
    arc_map: Ragged
    source_arcs: np.ndarray

    def get_aux_labels(self) -> Ragged:
        """Return the word ids of each arc as k2's ragged `aux_labels`. Those of a final arc end in -1."""
        is_final = self.source_arcs["label"] == FINAL_LABEL
        labels = np.where(is_final, FINAL_LABEL, self.source_arcs["word"])[self.arc_map.values]
        is_labeled = labels != 0
        row_splits = compute_row_splits(is_labeled)[self.arc_map.offsets].astype(np.int32)
        return Ragged(labels[is_labeled], row_splits)


def to_k2(graph: DecodingGraph) -> K2Fsa:
    """Convert `graph` to an arc-sorted FSA that has each of its paths once. Scores are negated costs.

    Raises HybridError if epsilon folding would exceed `_MAX_FOLDED_ARCS` arcs.
    """
    source_arcs, state_count = _collect_source_arcs(graph)
    paths = _fold_epsilons(source_arcs, state_count)
    first_indices = paths.offsets[:-1]
    last_indices = paths.offsets[1:] - 1
    arcs = np.empty((len(paths), 4), np.int32)
    arcs[:, 0] = source_arcs["source"][paths.values[first_indices]]
    arcs[:, 1] = source_arcs["target"][paths.values[last_indices]]
    arcs[:, 2] = np.add.reduceat(source_arcs["label"][paths.values], first_indices)
    arcs[:, 3] = (-np.add.reduceat(source_arcs["cost"][paths.values], first_indices)).view(np.int32)
    sort_order = np.lexsort((arcs[:, 1], arcs[:, 2].view(np.uint32), arcs[:, 0]))
    arc_map = Ragged(paths.gather_rows(sort_order)[1], compute_row_splits(paths.lengths[sort_order]))
    return K2Fsa(arcs[sort_order], arc_map, source_arcs)


def _collect_source_arcs(graph: DecodingGraph) -> tuple[np.ndarray, int]:
    """Return the reachable arcs of `graph` between a new start and final state, and the new state count.

    Training graphs share their arrays, so most of their states belong to other utterances.
    """
    new_state_ids = _renumber_reachable_states(graph)
    states = np.flatnonzero(new_state_ids)
    arc_starts = graph.offsets[2 * states].astype(np.int64)
    arc_stops = graph.offsets[2 * states + 2].astype(np.int64)
    row_ids, arc_indices = expand_ranges(arc_starts, arc_stops - arc_starts)
    arcs = graph.arcs[arc_indices]
    final_states = states[np.isfinite(graph.final_costs[states])]

    source_arcs = np.zeros(1 + len(arcs) + len(final_states), SOURCE_ARC_DTYPE)
    source_arcs["target"][0] = new_state_ids[graph.start]

    graph_arcs = source_arcs[1 : 1 + len(arcs)]
    graph_arcs["source"] = new_state_ids[states][row_ids]
    graph_arcs["target"] = new_state_ids[arcs["target"]]
    graph_arcs["label"] = arcs["pdf"] + 1
    graph_arcs["tid"] = graph.tids[arc_indices]
    graph_arcs["word"] = arcs["word"]
    graph_arcs["cost"] = arcs["cost"]

    final_arcs = source_arcs[1 + len(arcs) :]
    final_arcs["source"] = new_state_ids[final_states]
    final_arcs["target"] = len(states) + 1
    final_arcs["label"] = FINAL_LABEL
    final_arcs["cost"] = graph.final_costs[final_states]
    return source_arcs, len(states) + 2


@jit_kernel
def _renumber_reachable_states(graph: DecodingGraph) -> np.ndarray:
    """Return a new id for each state: from 1 in breadth-first order if it is reachable, and otherwise 0."""
    new_state_ids = np.zeros(len(graph.final_costs), np.int32)
    queue = np.empty(len(graph.final_costs), np.int32)
    new_state_ids[graph.start] = 1
    queue[0] = graph.start
    head = 0
    tail = 1
    while head < tail:
        state = queue[head]
        for arc_index in range(graph.offsets[2 * state], graph.offsets[2 * state + 2]):
            target = graph.arcs[arc_index].target
            if not new_state_ids[target]:
                new_state_ids[target] = tail + 1
                queue[tail] = target
                tail += 1
        head += 1
    return new_state_ids


def _fold_epsilons(source_arcs: np.ndarray, state_count: int) -> Ragged:
    """Return every path of one labeled arc followed by epsilon arcs, as indices into `source_arcs`.

    Only paths from the start state also have leading epsilon arcs.
    """
    is_labeled = source_arcs["label"] != 0
    labeled_arcs = _group_outgoing_arcs(source_arcs, is_labeled, state_count)
    epsilon_arcs = _group_outgoing_arcs(source_arcs, ~is_labeled, state_count)
    folded_arc_count = 0

    # In both functions, `paths` has shape (path_count, path_length).
    def extend_paths(paths: np.ndarray, outgoing_arcs: Ragged) -> np.ndarray:
        nonlocal folded_arc_count
        end_states = source_arcs["target"][paths[:, -1]]
        folded_arc_count += int(outgoing_arcs.lengths[end_states].sum()) * (paths.shape[1] + 1)
        if folded_arc_count > _MAX_FOLDED_ARCS:
            raise HybridError(
                "the graph has too many epsilon paths for k2: folding them would exceed "
                f"{_MAX_FOLDED_ARCS:,} arcs. Use a smaller LM."
            )
        row_ids, next_arcs = outgoing_arcs.gather_rows(end_states)
        return np.column_stack([paths[row_ids], next_arcs])

    def iterate_epsilon_closure(paths: np.ndarray) -> Iterator[np.ndarray]:
        while len(paths):
            yield paths
            paths = extend_paths(paths, epsilon_arcs)

    start_path = np.zeros((1, 1), np.int32)
    initial_paths = [extend_paths(paths, labeled_arcs) for paths in iterate_epsilon_closure(start_path)]
    is_valid_end = labeled_arcs.lengths > 0  # a state with only epsilon arcs is a dead end after folding
    is_valid_end[-1] = True
    blocks = [np.empty((0, 1), np.int32)]
    for prefixes in (*initial_paths, labeled_arcs.values[:, None]):
        for paths in iterate_epsilon_closure(prefixes):
            blocks.append(paths[is_valid_end[source_arcs["target"][paths[:, -1]]]])
    lengths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    return Ragged(np.concatenate([block.ravel() for block in blocks]), compute_row_splits(lengths))


def _group_outgoing_arcs(source_arcs: np.ndarray, mask: np.ndarray, state_count: int) -> Ragged:
    """Return, for each state, the indices of its outgoing `source_arcs` that `mask` selects."""
    groups = Ragged.group_indices(source_arcs["source"][mask], state_count)
    return Ragged(np.flatnonzero(mask).astype(np.int32)[groups.values], groups.offsets)
