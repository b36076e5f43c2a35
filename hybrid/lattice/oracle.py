"""The oracle path of a lattice: the path with the minimum edit distance to a reference."""

import numpy as np

from hybrid.core.jit import jit_kernel
from hybrid.lattice.forward_backward import LatticeScales, compute_arc_cost, find_shortest_path
from hybrid.search.raw_lattice import Lattice

_ERROR_COST = 1e7  # exceeds any difference between path costs, so those only break ties
_DELETION = -1  # a backpointer that consumes a reference word and no arc
_MAX_EXHAUSTIVE_WORDS = 500
_BAND_MARGIN_WORDS = 20


def find_oracle_path(
    lattice: Lattice, reference: np.ndarray, scales: LatticeScales
) -> tuple[int, np.ndarray, np.ndarray]:
    """Find the path closest to the word ids `reference`. Ties go to the lowest cost under `scales`.

    For a reference of over 500 words, the search is restricted to a band around the alignment of the best
    path, so that time and memory are linear in the length.

    Returns:
        The edit distance, the arc indices of the path, and for each reference word the index of the arc
        that is aligned to it, or -1 if the word is deleted.
    """
    band_starts = np.zeros(len(lattice.state_frames), np.int64)
    band_stops = band_starts + len(reference) + 1
    if len(reference) > _MAX_EXHAUSTIVE_WORDS:
        band_starts, band_stops = _compute_bands(lattice, reference, scales)
    return _search_bands(lattice, reference, scales, band_starts, band_stops)


def _compute_bands(
    lattice: Lattice, reference: np.ndarray, scales: LatticeScales
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each state of `lattice`, the half-open range of `reference` positions to search.

    The ranges follow the alignment of the best path under `scales`, widened by `_BAND_MARGIN_WORDS` in both
    word sequences.
    """
    from rapidfuzz.distance import Levenshtein

    path_arcs = lattice.arcs[find_shortest_path(lattice, scales)]
    word_arcs = path_arcs[path_arcs["word"] > 0]
    blocks = Levenshtein.opcodes(
        word_arcs["word"].tolist(), reference.tolist(), score_hint=_MAX_EXHAUSTIVE_WORDS
    )
    path_indices = [0, *(block.src_end for block in blocks)]
    positions = [0, *(block.dest_end for block in blocks)]
    word_indices = np.searchsorted(lattice.state_frames[word_arcs["target"]], lattice.state_frames)
    starts = np.interp(word_indices - _BAND_MARGIN_WORDS, path_indices, positions) - _BAND_MARGIN_WORDS
    stops = np.interp(word_indices + _BAND_MARGIN_WORDS, path_indices, positions) + _BAND_MARGIN_WORDS
    return starts.clip(min=0).astype(np.int64), stops.clip(max=len(reference)).astype(np.int64) + 1


@jit_kernel
def _search_bands(
    lattice: Lattice,
    reference: np.ndarray,
    scales: LatticeScales,
    band_starts: np.ndarray,
    band_stops: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:
    """Run the dynamic program of `find_oracle_path` over `band_starts[s]:band_stops[s]` for each state s."""
    arcs = lattice.arcs
    state_count = len(lattice.state_frames)
    # The cell of (lattice state, number of reference words consumed) is `row_origins[state] + position`.
    row_stops = np.cumsum(band_stops - band_starts)
    row_origins = row_stops - band_stops
    costs = np.full(row_stops[-1], np.inf)
    backpointers = np.full(len(costs), _DELETION, np.int32)
    word_consumed = np.ones(len(costs), np.bool_)
    for position in range(band_stops[0]):
        costs[position] = position * _ERROR_COST
    for arc_index, arc in enumerate(arcs):
        arc_cost = compute_arc_cost(arc, scales)
        source_start = band_starts[arc.source]
        source_stop = band_stops[arc.source]
        for position in range(band_starts[arc.target], band_stops[arc.target]):
            source_cell = row_origins[arc.source] + position
            target_cell = row_origins[arc.target] + position
            cost = np.inf
            if source_start <= position < source_stop:  # insertion or epsilon
                cost = costs[source_cell] + arc_cost + _ERROR_COST * (arc.word > 0)
            backpointer = arc_index
            consumes_word = False
            if source_start < position <= source_stop and arc.word:
                is_substitution = arc.word != reference[position - 1]
                match_cost = costs[source_cell - 1] + arc_cost + _ERROR_COST * is_substitution
                if match_cost < cost:
                    cost = match_cost
                    consumes_word = True
            if position > band_starts[arc.target] and costs[target_cell - 1] + _ERROR_COST < cost:
                cost = costs[target_cell - 1] + _ERROR_COST
                backpointer = _DELETION
                consumes_word = True
            if cost < costs[target_cell]:
                costs[target_cell] = cost
                backpointers[target_cell] = backpointer
                word_consumed[target_cell] = consumes_word

    path = np.empty(state_count, np.int32)
    path_start = state_count
    aligned_arcs = np.full(len(reference), -1, np.int32)
    error_count = 0
    state = state_count - 1
    position = len(reference)
    while state or position:
        backpointer = backpointers[row_origins[state] + position]
        consumes_word = word_consumed[row_origins[state] + position]
        if consumes_word:
            position -= 1
        if backpointer == _DELETION:
            error_count += 1
            continue
        state = arcs[backpointer].source
        path_start -= 1
        path[path_start] = backpointer
        error_count += arcs[backpointer].word != (reference[position] if consumes_word else 0)
        if consumes_word:
            aligned_arcs[position] = backpointer
    return error_count, path[path_start:], aligned_arcs
