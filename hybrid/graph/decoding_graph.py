"""The graph type that the search runs on: flat arrays, shared between threads and memory-mapped on load."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.serialization import memory_map_array
from hybrid.graph.fst import OPENFST_ARC_DTYPE, CsrFst, Fst

SEARCH_ARC_DTYPE = np.dtype([("target", "i4"), ("pdf", "i4"), ("cost", "f4"), ("word", "i4")])
_INVALID_PDF = -2  # marks an out-of-range transition id, which `validate_graph` rejects
# Lattice determinization allocates an array indexed by word id, and latgen has no word count to check.
_MAX_WORD_COUNT = 1 << 24
_MIN_COST = -1e6  # far below any real cost, yet no path of such arcs overflows a float32


class DecodingGraph(NamedTuple):
    """A WFST in the layout of the beam search. Costs are negative log probabilities.

    Attributes:
        offsets: (2 * state_count + 1,) uint32. State s has its emitting arcs from `offsets[2 * s]`, and its
            epsilon arcs from `offsets[2 * s + 1]` up to `offsets[2 * s + 2]`. Both ranges are sorted by
            cost, so that the search can stop at the first pruned arc.
        arcs: (arc_count,) of SEARCH_ARC_DTYPE. Epsilon arcs have pdf -1.
        tids: (arc_count,) int32 transition ids, stored separately because the search does not read them.
        final_costs: (state_count,) float32, infinite for non-final states.
        start: The start state.
    """

    offsets: np.ndarray
    arcs: np.ndarray
    tids: np.ndarray
    final_costs: np.ndarray
    start: int


def compile_graph(fst: Fst, transition_id_to_pdf: np.ndarray) -> DecodingGraph:
    """Convert `fst`, which maps transition ids to word ids, to a DecodingGraph.

    `transition_id_to_pdf` gives the pdf of each input label, and -1 for epsilon.
    """
    return compile_graph_in_place(fst.to_csr(), transition_id_to_pdf)


def compile_graph_in_place(fst: CsrFst, transition_id_to_pdf: np.ndarray) -> DecodingGraph:
    """Convert `fst` as `compile_graph` does, but overwrite its arcs to avoid copying a large graph."""
    offsets = np.empty(2 * len(fst.final_costs) + 1, np.uint32)
    transition_ids = np.empty(len(fst.arcs), np.int32)
    arcs = fst.arcs.view(SEARCH_ARC_DTYPE)
    graph = DecodingGraph(offsets, arcs, transition_ids, fst.final_costs, fst.start)
    _convert_arcs(fst, transition_id_to_pdf, graph, np.empty(1, OPENFST_ARC_DTYPE))
    return graph


@jit_inline
def _is_ordered_after(arc: np.void, other_arc: np.void) -> bool:
    """Return whether `arc` sorts after `other_arc`: emitting arcs come first, then lower costs."""
    if (arc["input"] == 0) != (other_arc["input"] == 0):
        return arc["input"] == 0
    return arc["cost"] > other_arc["cost"]


@jit_inline
def _sort_arcs(arcs: np.ndarray, scratch: np.ndarray) -> None:
    """Sort `arcs` in place, with the one-element `scratch` as the temporary.

    Shell sort is used because the typical out-degree is 2 or 3, while the maximum is in the thousands.
    """
    gap = len(arcs)
    while gap > 1:
        gap = gap // 3 + 1
        for index in range(gap, len(arcs)):
            scratch[0] = arcs[index]
            position = index
            while position >= gap and _is_ordered_after(arcs[position - gap], scratch[0]):
                arcs[position] = arcs[position - gap]
                position -= gap
            arcs[position] = scratch[0]


@jit_kernel
def _convert_arcs(
    fst: CsrFst, transition_id_to_pdf: np.ndarray, graph: DecodingGraph, scratch: np.ndarray
) -> None:
    """Sort the arcs of `fst` and fill `graph`, whose arcs occupy the same memory."""
    for state in range(len(fst.final_costs)):
        start = fst.offsets[state]
        stop = fst.offsets[state + 1]
        _sort_arcs(fst.arcs[start:stop], scratch)
        graph.offsets[2 * state] = start
        graph.offsets[2 * state + 1] = start
        for index in range(start, stop):
            # The two records alias, so all reads precede the writes. The cost has the same offset in both.
            fst_arc = fst.arcs[index]
            transition_id = fst_arc.input
            word_id = fst_arc.output
            target = fst_arc.target
            is_in_range = 0 <= transition_id < len(transition_id_to_pdf)
            search_arc = graph.arcs[index]
            search_arc.target = target
            search_arc.pdf = transition_id_to_pdf[transition_id] if is_in_range else _INVALID_PDF
            search_arc.word = word_id
            graph.tids[index] = transition_id
            if transition_id != 0:
                graph.offsets[2 * state + 1] += 1
    graph.offsets[-1] = len(fst.arcs)


def graph_to_csr_fst(graph: DecodingGraph) -> CsrFst:
    """Convert `graph` back to a WFST from transition ids to word ids."""
    arcs = np.empty(len(graph.arcs), OPENFST_ARC_DTYPE)
    arcs["input"] = graph.tids
    arcs["output"] = graph.arcs["word"]
    arcs["cost"] = graph.arcs["cost"]
    arcs["target"] = graph.arcs["target"]
    return CsrFst(graph.offsets[::2].astype(np.int64), arcs, graph.final_costs, graph.start)


def save_graph_arrays(directory: Path, graph: DecodingGraph) -> None:
    """Write each field of `graph` into `directory` as graph.FIELD.npy."""
    for name, array in graph._asdict().items():
        np.save(directory / f"graph.{name}.npy", array)


def load_graph_arrays(directory: Path, pdf_count: int, word_count: int) -> DecodingGraph:
    """Memory-map the graph in `directory`. Raises FileError unless it fits `pdf_count` and `word_count`."""
    *arrays, start = (memory_map_array(directory / f"graph.{name}.npy") for name in DecodingGraph._fields)
    graph = DecodingGraph._make([*arrays, int(start)])
    if error_message := validate_graph(graph, pdf_count, word_count):
        raise FileError(directory, None, f"the graph is invalid: {error_message}. Rebuild it.")
    return graph


def validate_graph(graph: DecodingGraph, pdf_count: int, word_count: int) -> str:
    """Return a description of the first error in `graph`, or an empty string if it is valid.

    Pdfs must be below `pdf_count` and word ids below `word_count`. Kernels do not check bounds, so every
    graph that is read from a file must pass this check.
    """
    state_count = len(graph.final_costs)
    arc_count = len(graph.arcs)
    dtypes = [graph.offsets.dtype, graph.arcs.dtype, graph.tids.dtype, graph.final_costs.dtype]
    if dtypes != [np.uint32, SEARCH_ARC_DTYPE, np.int32, np.float32] or len(graph.tids) != arc_count:
        return "its arrays have inconsistent dtypes or lengths"
    if len(graph.offsets) != 2 * state_count + 1 or graph.offsets[0] != 0 or graph.offsets[-1] != arc_count:
        return f"its offsets are inconsistent with {state_count} states and {arc_count} arcs"
    if not 0 <= graph.start < state_count:
        return "it has no start state"
    if not graph.final_costs.min() > _MIN_COST:
        return f"a final cost is NaN or at most {_MIN_COST:,.0f}"
    word_count = min(word_count, _MAX_WORD_COUNT)
    if (graph.offsets[1:] < graph.offsets[:-1]).any() or not _has_valid_arcs(graph, pdf_count, word_count):
        return (
            "an arc has a state, transition id or word id that is out of range, "
            f"or a cost that is NaN or at most {_MIN_COST:,.0f}"
        )
    return "it has a cycle of epsilon arcs" if _has_epsilon_cycle(graph) else ""


@jit_kernel
def _has_valid_arcs(graph: DecodingGraph, pdf_count: int, word_count: int) -> bool:
    """Return whether the pdf, word id, target and cost of every arc are in range."""
    for range_index in range(len(graph.offsets) - 1):
        is_epsilon_range = range_index % 2 == 1
        for index in range(graph.offsets[range_index], graph.offsets[range_index + 1]):
            arc = graph.arcs[index]
            has_valid_pdf = arc.pdf == -1 if is_epsilon_range else 0 <= arc.pdf < pdf_count
            has_valid_labels = has_valid_pdf and 0 <= arc.word < word_count
            if not (has_valid_labels and 0 <= arc.target < len(graph.final_costs) and arc.cost > _MIN_COST):
                return False
    return True


@jit_kernel
def _has_epsilon_cycle(graph: DecodingGraph) -> bool:
    """Return whether the epsilon arcs form a cycle, using Kahn's topological sort."""
    state_count = len(graph.final_costs)
    in_degrees = np.zeros(state_count, np.int32)
    for arc in graph.arcs:
        in_degrees[arc.target] += arc.pdf < 0
    queue = np.empty(state_count, np.int32)
    head = 0
    tail = 0
    for state in range(state_count):
        if in_degrees[state] == 0:
            queue[tail] = state
            tail += 1
    while head < tail:
        source = queue[head]
        for index in range(graph.offsets[2 * source + 1], graph.offsets[2 * source + 2]):
            target = graph.arcs[index].target
            in_degrees[target] -= 1
            if in_degrees[target] == 0:
                queue[tail] = target
                tail += 1
        head += 1
    return tail < state_count
