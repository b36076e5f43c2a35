"""Frame-synchronous Viterbi beam search kernels, structured like Kaldi's `LatticeFasterDecoder`.

Costs are negated log probabilities. Indices in the inner loops are cast to `np.uint32`, so that Numba omits
its check for negative indices.
"""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.simd import prefetch
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.search.token_store import NO_INDEX, TokenStore, copy_token, get_active_token_range

CAPACITY_EXCEEDED = -1
_BINS_PER_BEAM = 256  # resolution of the cost histogram for `max_active` and `min_active`
_PREFETCH_DISTANCE = 8  # in tokens
_UNCHECKED_ARC_COUNT = 2  # for a state's first arcs, scoring is cheaper than the early-exit branch
_BEAM_DELTA = 0.5  # added to an adaptive beam when tokens are created, as Kaldi's --beam-delta

Cost = float | np.float32


class BeamSearchConfig(NamedTuple):
    """Pruning parameters of the search. The field names are stored in model and decode directories.

    Attributes:
        acoustic_scale: Factor applied to the log-likelihoods.
        beam: Tokens whose cost exceeds the frame's best by more than this are not expanded.
        lattice_beam: The lattice keeps paths within this cost of the best path. 0 keeps only the best path.
        max_active: The beam is narrowed so that about this many tokens at most are expanded per frame.
        min_active: The beam is widened, at most to `2 * beam`, so that this many tokens are expanded.
    """

    acoustic_scale: float
    beam: float
    lattice_beam: float
    max_active: int
    min_active: int


@jit_inline
def _get_cutoff(store: TokenStore, config: BeamSearchConfig, best_cost: Cost) -> Cost:
    """Return the pruning threshold relative to `best_cost`: `beam`, adjusted for the active-token limits."""
    start, stop = get_active_token_range(store)
    min_active = min(config.min_active, config.max_active)
    if stop - start <= min_active:
        return 2 * config.beam
    beam_cutoff = np.float32(best_cost + config.beam)
    in_beam_count = 0
    for token_index in range(start, stop):
        in_beam_count += store.tokens[token_index].cost < beam_cutoff
    if min_active <= in_beam_count <= config.max_active:
        return config.beam

    histogram = store.scratch_indices[: 2 * _BINS_PER_BEAM + 1]
    histogram[:] = 0
    bins_per_cost = np.float32(_BINS_PER_BEAM / config.beam)
    for token_index in range(start, stop):
        bin_position = (store.tokens[token_index].cost - best_cost) * bins_per_cost
        histogram[np.uint32(min(bin_position, np.float32(len(histogram) - 1)))] += 1
    target_count = config.max_active if in_beam_count > config.max_active else min_active
    cumulative_count = 0
    for bin_index in range(len(histogram) - 1):
        cumulative_count += histogram[bin_index]
        if cumulative_count >= target_count:
            return (bin_index + 1) / bins_per_cost
    return 2 * config.beam


@jit_inline
def _find_or_add_token(
    store: TokenStore,
    token_range: tuple[int, int],
    state: int,
    cost: Cost,
    source: int,
    arc_index: int,
    lattice_beam: float,
) -> tuple[int, bool]:
    """Add or update the token of `state` in `store`, for graph arc `arc_index` from token `source`.

    `cost` is the total path cost. If it is within `lattice_beam` of the cost of an existing token with
    another arc, the costlier arc is added to `store.alternatives`. `token_range` is the half-open range of
    the tokens created so far for the frame.

    Returns:
        The index of the state's token, which is `token_range[1]` if the token is new, and whether the arc
        is the token's best incoming arc.
    """
    start, stop = token_range
    token_index = store.state_to_token[np.uint32(state)]
    if not (start <= token_index < stop and store.tokens[np.uint32(token_index)].state == state):
        store.state_to_token[np.uint32(state)] = stop
        token = store.tokens[np.uint32(stop)]
        token.state = state
        token.cost = cost
        token.source = source
        token.arc = arc_index
        token.next_alternative = NO_INDEX
        return stop, True
    token = store.tokens[np.uint32(token_index)]
    is_best = cost < token.cost
    if abs(cost - token.cost) < lattice_beam and token.arc != arc_index:
        counts = store.counts[0]
        alternative = store.alternatives[np.uint32(counts.alternative_count)]
        copy_token(alternative, token, token.source, token.next_alternative)
        if not is_best:
            alternative.cost = cost
            alternative.source = source
            alternative.arc = arc_index
        token.next_alternative = counts.alternative_count
        counts.alternative_count += 1
    if is_best:
        token.cost = cost
        token.source = source
        token.arc = arc_index
    return token_index, is_best


@jit_inline
def _process_nonemitting(
    graph: DecodingGraph,
    store: TokenStore,
    token_range: tuple[int, int],
    cutoff: Cost,
    config: BeamSearchConfig,
) -> int:
    """Extend the tokens in `token_range` by their epsilon closure, keeping costs below `cutoff`.

    Returns:
        The new end of the range, or CAPACITY_EXCEEDED.
    """
    start, stop = token_range
    next_unvisited = start
    # `scratch_indices` is a stack of visited tokens whose cost decreased, and which must be expanded again.
    stack_size = 0
    while next_unvisited < stop or stack_size:
        if next_unvisited < stop:
            source = next_unvisited
            next_unvisited += 1
        else:
            stack_size -= 1
            source = store.scratch_indices[stack_size]
        token = store.tokens[np.uint32(source)]
        epsilon_row = 2 * np.uint32(token.state) + 1
        arc_start = graph.offsets[np.uint32(epsilon_row)]
        arc_stop = graph.offsets[np.uint32(epsilon_row + 1)]
        if arc_start == arc_stop or token.cost >= cutoff:
            continue
        used_capacity = max(stop, store.counts[0].alternative_count, stack_size)
        if used_capacity + (arc_stop - arc_start) > len(store.tokens):
            return CAPACITY_EXCEEDED
        for arc_index in range(arc_start, arc_stop):
            arc = graph.arcs[arc_index]
            cost = token.cost + arc.cost
            if cost >= cutoff:
                break  # arcs are sorted by cost
            token_index, is_best = _find_or_add_token(
                store, (start, stop), arc.target, cost, source, arc_index, config.lattice_beam
            )
            stop += token_index == stop
            if is_best and token_index < next_unvisited:
                store.scratch_indices[stack_size] = token_index
                stack_size += 1
    return stop


@jit_kernel
def init_decoding(graph: DecodingGraph, store: TokenStore, config: BeamSearchConfig) -> bool:
    """Reset `store` to the epsilon closure of the start state. Return False if its capacity is exceeded."""
    store.counts[0].frame_count = 0
    store.counts[0].alternative_count = 0
    _find_or_add_token(store, (0, 0), graph.start, np.float32(0), NO_INDEX, NO_INDEX, 0)
    store.frame_offsets[1] = _process_nonemitting(graph, store, (0, 1), np.float32(np.inf), config)
    return store.frame_offsets[1] != CAPACITY_EXCEEDED


@jit_inline
def _select_active_tokens(store: TokenStore, config: BeamSearchConfig) -> tuple[int, int, float]:
    """Write the indices of the tokens that survive pruning to `store.scratch_indices`.

    Returns:
        Their number, the index of the best token, and the adaptive beam for the next frame's tokens.
    """
    tokens = store.tokens
    start, stop = get_active_token_range(store)
    best_cost = tokens[start].cost
    best_index = start
    for token_index in range(start, stop):
        if tokens[np.uint32(token_index)].cost < best_cost:
            best_cost = tokens[np.uint32(token_index)].cost
            best_index = token_index
    relative_cutoff = np.float32(_get_cutoff(store, config, best_cost))
    selected_count = 0
    for token_index in range(start, stop):
        store.scratch_indices[np.uint32(selected_count)] = token_index
        selected_count += tokens[np.uint32(token_index)].cost - best_cost < relative_cutoff
    is_unadjusted = relative_cutoff == np.float32(config.beam)
    adaptive_beam = config.beam if is_unadjusted else float(relative_cutoff) + _BEAM_DELTA
    return selected_count, best_index, adaptive_beam


@jit_inline
def _get_emitting_row(store: TokenStore, token_index: int) -> np.uint32:
    """Return the index into `graph.offsets` for the emitting arcs of the state of token `token_index`."""
    return np.uint32(2 * store.tokens[np.uint32(token_index)].state)


@jit_inline
def _process_emitting(
    graph: DecodingGraph, store: TokenStore, config: BeamSearchConfig, scores: np.ndarray, max_score: Cost
) -> tuple[int, Cost]:
    """Expand the active tokens' emitting arcs into candidate tokens in `store.scratch_tokens`.

    The caller merges the candidates in a separate loop, so that both loops can prefetch and neither stalls
    on the other's branches.

    Returns:
        The number of candidates or CAPACITY_EXCEEDED, and the cost cutoff for the next frame.
    """
    selected_count, best_index, adaptive_beam = _select_active_tokens(store, config)
    best_cost = store.tokens[best_index].cost
    scale = np.float32(config.acoustic_scale)
    beam = np.float32(adaptive_beam)
    cost_offset = np.float64(best_cost) - np.float64(scale) * max_score
    store.cost_offsets[store.counts[0].frame_count + 1] = cost_offset

    # The best token's arcs give a tight initial cutoff.
    cutoff = np.float32(np.inf)
    row = _get_emitting_row(store, best_index)
    for arc_index in range(graph.offsets[row], graph.offsets[row + 1]):
        arc = graph.arcs[arc_index]
        cutoff = min(cutoff, arc.cost + scale * (max_score - scores[arc.pdf]) + beam)

    candidate_count = 0
    for position in range(selected_count):
        if position + 2 * _PREFETCH_DISTANCE < selected_count:
            far_index = store.scratch_indices[np.uint32(position + 2 * _PREFETCH_DISTANCE)]
            prefetch(graph.offsets, _get_emitting_row(store, far_index))
            near_index = store.scratch_indices[np.uint32(position + _PREFETCH_DISTANCE)]
            prefetch(graph.arcs, graph.offsets[_get_emitting_row(store, near_index)])
        source = store.scratch_indices[np.uint32(position)]
        source_cost = store.tokens[np.uint32(source)].cost - best_cost
        row = _get_emitting_row(store, source)
        arc_start = graph.offsets[row]
        arc_stop = graph.offsets[np.uint32(row + 1)]
        if candidate_count + (arc_stop - arc_start) > len(store.scratch_tokens):
            return CAPACITY_EXCEEDED, cutoff
        for arc_index in range(arc_start, arc_stop):
            arc = graph.arcs[np.uint32(arc_index)]
            # Arcs are sorted by cost, and the acoustic term below is never negative.
            if arc_index > arc_start + _UNCHECKED_ARC_COUNT and source_cost + arc.cost >= cutoff:
                break
            cost = source_cost + arc.cost + scale * (max_score - scores[np.uint32(arc.pdf)])
            candidate = store.scratch_tokens[np.uint32(candidate_count)]
            candidate.state = arc.target
            candidate.cost = cost
            candidate.source = source
            candidate.arc = arc_index
            candidate_count += cost < cutoff
            cutoff = min(cutoff, cost + beam)
    return candidate_count, cutoff


@jit_inline
def decode_frame(
    graph: DecodingGraph, store: TokenStore, config: BeamSearchConfig, scores: np.ndarray, max_score: Cost
) -> bool:
    """Advance the search by one frame.

    Args:
        scores: The frame's log-likelihoods, shape (pdf_count,).
        max_score: An upper bound on `scores` over the pdfs on the active tokens' emitting arcs.

    Returns:
        False, with the search state unchanged, if the capacity of `store` is exceeded.
    """
    counts = store.counts[0]
    previous_start, start = get_active_token_range(store)
    if previous_start < start:
        candidate_count, cutoff = _process_emitting(graph, store, config, scores, max_score)
    else:
        candidate_count = 0
        cutoff = np.float32(0)
    stop = start
    initial_alternative_count = counts.alternative_count
    if candidate_count == CAPACITY_EXCEEDED:
        return False
    if max(stop, counts.alternative_count) + candidate_count > len(store.tokens):
        return False

    for position in range(candidate_count):
        if position + 2 * _PREFETCH_DISTANCE < candidate_count:
            far_state = store.scratch_tokens[np.uint32(position + 2 * _PREFETCH_DISTANCE)].state
            prefetch(store.state_to_token, far_state)
        candidate = store.scratch_tokens[np.uint32(position)]
        if candidate.cost < cutoff:
            prefetch(graph.offsets, 2 * candidate.state + 1)
            token_index, _ = _find_or_add_token(
                store,
                (start, stop),
                candidate.state,
                candidate.cost,
                candidate.source,
                candidate.arc,
                config.lattice_beam,
            )
            stop += token_index == stop
    stop = _process_nonemitting(graph, store, (start, stop), cutoff, config)
    if stop == CAPACITY_EXCEEDED:
        counts.alternative_count = initial_alternative_count
        return False
    counts.frame_count += 1
    store.frame_offsets[counts.frame_count + 1] = stop
    return True


@jit_kernel
def decode_frames(
    graph: DecodingGraph,
    store: TokenStore,
    config: BeamSearchConfig,
    scores: np.ndarray,
    max_scores: np.ndarray,
) -> int:
    """Decode frames until the capacity of `store` is exceeded, and return the number decoded.

    `scores` holds log-likelihoods, shape (time, pdf_count), and `max_scores` their maxima, shape (time,).
    """
    for frame in range(len(scores)):
        if not decode_frame(graph, store, config, scores[frame], max_scores[frame]):
            return frame
    return len(scores)
