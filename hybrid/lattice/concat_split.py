"""Concatenation of lattices, and splitting of a lattice at states that lie on every path."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.search.raw_lattice import Lattice


def concatenate_lattices(lattices: Sequence[Lattice], frame_offsets: Sequence[int]) -> Lattice:
    """Concatenate `lattices`, so that one forward-backward pass covers all of them.

    Each final state is merged with the next start state. `frame_offsets[i]` is added to the state frames of
    `lattices[i]`.
    """
    state_offsets = compute_row_splits([len(lattice.state_frames) - 1 for lattice in lattices])
    arc_state_offsets = np.repeat(state_offsets[:-1], [len(lattice.arcs) for lattice in lattices])
    arcs = np.concatenate([lattice.arcs for lattice in lattices])
    arcs["source"] += arc_state_offsets
    arcs["target"] += arc_state_offsets
    shifted_frames = [
        lattice.state_frames + offset for lattice, offset in zip(lattices, frame_offsets, strict=True)
    ]
    nonfinal_frames = [state_frames[:-1] for state_frames in shifted_frames]
    return Lattice(arcs, np.concatenate([*nonfinal_frames, shifted_frames[-1][-1:]], dtype=np.int32))


def split_lattice(lattice: Lattice, target_frame_count: int) -> Iterator[tuple[int, Lattice]]:
    """Split `lattice` into segments of about `target_frame_count` frames, at states that lie on every path.

    Yields:
        The index of the segment's first arc in `lattice`, and the segment, whose states and frames start
        at 0. The concatenation of the segments has the same paths as `lattice`.
    """
    arcs, state_frames = lattice
    if state_frames[-1] <= target_frame_count:
        yield 0, lattice
        return
    final_state = len(state_frames) - 1
    interior_states = np.arange(1, final_state)
    # arcs[arc_offsets[state] :] are the arcs whose target is greater than `state`.
    arc_offsets = np.searchsorted(arcs["target"], np.arange(len(state_frames)), "right")
    suffix_min_sources = np.minimum.accumulate(arcs["source"][::-1])[::-1]
    is_on_every_path = suffix_min_sources[arc_offsets[interior_states]] == interior_states
    cut_states = np.append(0, interior_states[is_on_every_path])
    _, selected_indices = np.unique(state_frames[cut_states] // target_frame_count, return_index=True)
    for first_state, last_state in itertools.pairwise([*cut_states[selected_indices].tolist(), final_state]):
        segment_arcs = arcs[arc_offsets[first_state] : arc_offsets[last_state]].copy()
        segment_arcs["source"] -= first_state
        segment_arcs["target"] -= first_state
        segment_frames = state_frames[first_state : last_state + 1] - state_frames[first_state]
        yield int(arc_offsets[first_state]), Lattice(segment_arcs, segment_frames)
