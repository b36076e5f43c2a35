"""Token storage for the beam search: one token per (frame, graph state) that the search reached.

A token holds the best incoming arc of its state. Other incoming arcs within the lattice beam form a linked
list of alternatives, so a lattice costs little more than a best path, and pruning follows only the arcs of
surviving tokens.
"""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel

NO_INDEX = -1

TOKEN_DTYPE = np.dtype(
    [
        ("state", "i4"),  # graph state
        ("cost", "f4"),  # total path cost, minus the cost offsets of all frames so far
        ("source", "i4"),  # index of the predecessor token
        ("arc", "i4"),  # index of the graph arc from the predecessor
        ("next_alternative", "i4"),  # index into `TokenStore.alternatives`, or NO_INDEX
    ]
)
_COUNTS_DTYPE = np.dtype([("frame_count", "i8"), ("alternative_count", "i8")])


class TokenStore(NamedTuple):
    """Preallocated arrays that hold the search state of one utterance.

    Attributes:
        counts: A single mutable record with the numbers of decoded frames and stored alternatives.
        frame_offsets: The tokens after `t` frames are `tokens[frame_offsets[t] : frame_offsets[t + 1]]`.
        cost_offsets: The value subtracted from all costs at each frame, to preserve float32 precision.
        tokens: `TOKEN_DTYPE` records, ordered by frame.
        alternatives: `TOKEN_DTYPE` records for the incoming arcs other than a token's best one.
        state_to_token: The latest token of each graph state. It is never cleared, so an entry is valid
            only if that token is in the current frame and has the same state.
        scratch_tokens: Scratch space, with the length of `tokens`.
        extra_costs: Per token, the cost of the best path through it minus that of the overall best path.
        scratch_indices: Scratch space, with the length of `tokens`.
    """

    counts: np.ndarray
    frame_offsets: np.ndarray
    cost_offsets: np.ndarray
    tokens: np.ndarray
    alternatives: np.ndarray
    state_to_token: np.ndarray
    scratch_tokens: np.ndarray
    extra_costs: np.ndarray
    scratch_indices: np.ndarray


def allocate_token_store(state_count: int, token_capacity: int, frame_capacity: int) -> TokenStore:
    """Return an empty store for a graph with `state_count` states."""
    return TokenStore(
        counts=np.zeros(1, _COUNTS_DTYPE),
        frame_offsets=np.zeros(frame_capacity + 2, np.int64),
        cost_offsets=np.zeros(frame_capacity + 1),
        tokens=np.empty(token_capacity, TOKEN_DTYPE),
        alternatives=np.empty(token_capacity, TOKEN_DTYPE),
        state_to_token=np.zeros(state_count, np.int32),
        scratch_tokens=np.empty(token_capacity, TOKEN_DTYPE),
        extra_costs=np.empty(token_capacity, np.float32),
        scratch_indices=np.empty(token_capacity, np.int32),
    )


def grow_token_store(store: TokenStore, token_capacity: int, frame_capacity: int) -> TokenStore:
    """Return a copy of `store` with `token_capacity` and `frame_capacity`. Call it between frames only."""
    new_store = allocate_token_store(len(store.state_to_token), token_capacity, frame_capacity)
    new_store.counts[:] = store.counts
    new_store.frame_offsets[: len(store.frame_offsets)] = store.frame_offsets
    new_store.cost_offsets[: len(store.cost_offsets)] = store.cost_offsets
    new_store.tokens[: len(store.tokens)] = store.tokens
    new_store.alternatives[: len(store.alternatives)] = store.alternatives
    return new_store


@jit_inline
def get_active_token_range(store: TokenStore) -> tuple[int, int]:
    """Return the half-open index range of the latest frame's tokens."""
    frame_count = store.counts[0].frame_count
    return store.frame_offsets[frame_count], store.frame_offsets[frame_count + 1]


@jit_inline
def copy_token(destination: np.void, token: np.void, source: int, next_alternative: int) -> None:
    """Copy the record `token` to `destination`, replacing its `source` and `next_alternative` fields."""
    destination["state"] = token["state"]
    destination["cost"] = token["cost"]
    destination["arc"] = token["arc"]
    destination["source"] = source
    destination["next_alternative"] = next_alternative


@jit_inline
def _propagate_extra_cost(store: TokenStore, token_index: int, lattice_beam: float) -> int:
    """Lower `store.extra_costs` of the predecessors of `token_index` that are within `lattice_beam`.

    Returns the highest updated token index, or NO_INDEX.
    """
    incoming = store.tokens[token_index]
    max_updated_index = NO_INDEX
    base_cost = store.extra_costs[token_index] - np.float64(incoming.cost)
    while True:
        extra_cost = np.float32(base_cost + incoming.cost)
        source = incoming.source
        if source != NO_INDEX and extra_cost <= lattice_beam and extra_cost < store.extra_costs[source]:
            store.extra_costs[source] = extra_cost
            max_updated_index = max(max_updated_index, source)
        if incoming.next_alternative == NO_INDEX:
            return max_updated_index
        incoming = store.alternatives[incoming.next_alternative]


@jit_inline
def compute_extra_costs(store: TokenStore, lattice_beam: float) -> None:
    """Fill `store.extra_costs` backward from those of the active tokens, which the caller must set.

    Tokens outside `lattice_beam` get an infinite extra cost.
    """
    start, stop = get_active_token_range(store)
    store.extra_costs[:start] = np.inf
    for frame in range(store.counts[0].frame_count, -1, -1):
        start = store.frame_offsets[frame]
        stop = store.frame_offsets[frame + 1]
        # The source of an epsilon arc can be a later token of the same frame, which needs another pass.
        while stop > start:
            last_index = stop - 1
            stop = start
            for token_index in range(last_index, start - 1, -1):
                if store.extra_costs[token_index] <= lattice_beam:
                    updated_index = _propagate_extra_cost(store, token_index, lattice_beam)
                    if updated_index > token_index:
                        stop = max(stop, updated_index + 1)


@jit_inline
def is_within_lattice_beam(
    store: TokenStore, token_index: int, incoming: np.void, lattice_beam: float
) -> bool | np.bool:
    """Return whether a token's `incoming` arc lies on a path within `lattice_beam` of the best path.

    `incoming` is the token itself or one of its alternatives. `compute_extra_costs` must have run.
    """
    base_cost = store.extra_costs[token_index] - np.float64(store.tokens[token_index].cost)
    extra_cost = np.float32(base_cost + incoming["cost"])
    return extra_cost <= lattice_beam and store.extra_costs[incoming["source"]] <= lattice_beam


@jit_kernel
def prune_tokens(store: TokenStore, lattice_beam: float) -> None:
    """Remove tokens and alternatives that stay outside `lattice_beam` for any future input, and compact."""
    start, stop = get_active_token_range(store)
    store.extra_costs[start:stop] = 0
    compute_extra_costs(store, lattice_beam)

    new_indices = store.scratch_indices
    token_count = 0
    for token_index in range(stop):
        new_indices[token_index] = token_count
        token_count += store.extra_costs[token_index] <= lattice_beam

    alternative_count = 0
    for token_index in range(stop):
        if store.extra_costs[token_index] <= lattice_beam:
            token = store.tokens[token_index]
            list_head = NO_INDEX
            alternative_index = token.next_alternative
            while alternative_index != NO_INDEX:
                alternative = store.alternatives[alternative_index]
                if is_within_lattice_beam(store, token_index, alternative, lattice_beam):
                    destination = store.scratch_tokens[alternative_count]
                    copy_token(destination, alternative, new_indices[alternative.source], list_head)
                    list_head = alternative_count
                    alternative_count += 1
                alternative_index = alternative.next_alternative
            source = NO_INDEX if token.source == NO_INDEX else new_indices[token.source]
            copy_token(store.tokens[new_indices[token_index]], token, source, list_head)
    for index in range(alternative_count):
        store.alternatives[index] = store.scratch_tokens[index]
    store.counts[0].alternative_count = alternative_count

    for frame in range(store.counts[0].frame_count + 2):
        old_offset = store.frame_offsets[frame]
        store.frame_offsets[frame] = new_indices[old_offset] if old_offset < stop else token_count
