"""Pruned lattice determinization on word labels (after Povey et al., 2012).

Each word sequence keeps only its best path. An output state is a subset of input states that are reached by
the same word sequence, each with a residual cost and a residual string of input arcs. The common prefix of
the strings goes on the arc into the output state, and the remainders identify the state. States are
expanded best-first, so reaching the memory limit only narrows the effective beam.

An expression such as `[0][:0]` is an empty list whose element type Numba can infer.
"""

import heapq
import sys
from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_allocating, jit_inline, jit_kernel
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import (
    LatticeScales,
    compute_arc_cost,
    compute_backward_costs,
    find_shortest_path,
    group_arcs_by_source,
)
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice

MAX_DETERMINIZE_BYTES = 50_000_000
# Both estimates include the over-allocation of growing lists and the copy in the output lattice.
_BYTES_PER_STRING_ENTRY = 12
_BYTES_PER_RECORD = 192
_NO_INDEX = -1
# The memory limit applies only between complete paths. If a single path needs this many string entries, as
# in a dense lattice of long noise, determinization starts again on a pruned lattice.
MAX_STRING_ENTRIES = 4 * MAX_DETERMINIZE_BYTES // _BYTES_PER_STRING_ENTRY
_RETRY_BEAM_FRACTIONS = (0.5, 0.25, 0.1)


class _InputLattice(NamedTuple):
    """The input lattice in CSR form, with its arcs sorted by source state."""

    arcs: np.ndarray
    arc_offsets: np.ndarray  # per state
    arc_costs: np.ndarray
    labels: np.ndarray  # per arc: word id + 1; without a word, 1 into the final state and otherwise 0
    backward_costs: np.ndarray  # per state


class _SubsetElement(NamedTuple):
    """An input state with its residual cost and its residual arc string, `strings[start:stop]`."""

    state: int
    cost: float  # comparable only within one subset
    start: int
    stop: int


class _DeterminizerState(NamedTuple):
    """The growing lists and scratch arrays of one determinization.

    Attributes:
        strings: A pool of input arc indices, in which each arc string is a contiguous range.
        elements: The subset elements of all output states.
        transitions: Linked-list nodes of (element index, index of a labeled arc that leaves it, next node).
            There is one list per output state and label.
        queue: A min-heap of (extra cost over the best path, negated head of a transition list, output state).
        state_costs: Scratch space per input state; infinite between uses.
        backpointers: Scratch space per input state.
        label_slots: Scratch space per label; _NO_INDEX between uses.
        max_string_entries: The size of `strings` at which determinization is abandoned.
    """

    strings: list[np.int32]
    elements: list[_SubsetElement]
    transitions: list[tuple[int, int, int]]
    queue: list[tuple[float, int, int]]
    state_costs: np.ndarray
    backpointers: np.ndarray
    label_slots: np.ndarray
    max_string_entries: int


def determinize_lattice(
    lattice: Lattice, scales: LatticeScales, beam: float, max_bytes: int = MAX_DETERMINIZE_BYTES
) -> CompactLattice:
    """Convert a raw lattice to a word lattice with the best path of each word sequence.

    Args:
        scales: Used to compare paths. The output costs are unscaled.
        beam: Every word sequence within this cost of the best one is kept.
        max_bytes: Approximate memory limit. When it is reached, the costliest word sequences are dropped;
            the best path is always kept.
    """
    max_string_entries = max(MAX_STRING_ENTRIES, max_bytes)
    for beam_fraction in (1.0, *_RETRY_BEAM_FRACTIONS):
        if beam_fraction < 1:
            is_kept = _compute_extra_costs(lattice, scales) <= beam_fraction * beam + 1e-3
            lattice = Lattice(lattice.arcs[is_kept], lattice.state_frames)
        result = _determinize_pruned(lattice, scales, float(beam), max_bytes, max_string_entries)
        if result is not None:
            return result
    best_path = Lattice(lattice.arcs[find_shortest_path(lattice, scales)], lattice.state_frames)
    result = _determinize_pruned(best_path, scales, float(beam), max_bytes, sys.maxsize)
    assert result is not None
    return result


@jit_kernel
def _compute_extra_costs(lattice: Lattice, scales: LatticeScales) -> np.ndarray:
    """Return how much more the best path through each arc costs than the best path, shape (arc_count,)."""
    backward_costs = compute_backward_costs(lattice, scales)
    forward_costs = np.full(len(backward_costs), np.inf)
    forward_costs[0] = 0
    extra_costs = np.empty(len(lattice.arcs))
    for index, arc in enumerate(lattice.arcs):
        cost = forward_costs[arc.source] + compute_arc_cost(arc, scales)
        forward_costs[arc.target] = min(forward_costs[arc.target], cost)
        extra_costs[index] = cost + backward_costs[arc.target] - backward_costs[0]
    return extra_costs


@jit_allocating
def _prepare_input(lattice: Lattice, scales: LatticeScales) -> _InputLattice:
    """Sort the arcs by source state, and precompute their labels, their costs and the backward costs."""
    arc_indices, arc_offsets = group_arcs_by_source(lattice)
    final_state = len(lattice.state_frames) - 1
    arcs = np.empty(len(arc_indices), LATTICE_ARC_DTYPE)
    arc_costs = np.empty(len(arc_indices))
    labels = np.empty(len(arc_indices), np.int64)
    for index in range(len(arc_indices)):
        arc = lattice.arcs[arc_indices[index]]
        arcs[index] = arc
        arc_costs[index] = compute_arc_cost(arc, scales)
        labels[index] = arc.word + 1 if arc.word else int(arc.target == final_state)
    return _InputLattice(arcs, arc_offsets, arc_costs, labels, compute_backward_costs(lattice, scales))


@jit_allocating
def _follow_transitions(
    lattice: _InputLattice, determinizer: _DeterminizerState, list_head: int
) -> list[_SubsetElement]:
    """Return the subset that the transition list at `list_head` leads to: the best element per target."""
    targets = []
    transition_index = list_head
    while transition_index != _NO_INDEX:
        element_index, arc_index, next_index = determinizer.transitions[transition_index]
        target = lattice.arcs[arc_index].target
        cost = determinizer.elements[element_index].cost + lattice.arc_costs[arc_index]
        if determinizer.state_costs[target] == np.inf:
            targets.append(target)
        if cost < determinizer.state_costs[target]:
            determinizer.state_costs[target] = cost
            determinizer.backpointers[target] = transition_index
        transition_index = next_index

    subset = []
    strings = determinizer.strings
    for target in targets:
        element_index, arc_index, _ = determinizer.transitions[determinizer.backpointers[target]]
        element = determinizer.elements[element_index]
        start = len(strings)
        for position in range(element.start, element.stop):
            strings.append(strings[position])
        strings.append(np.int32(arc_index))
        cost = determinizer.state_costs[target]
        subset.append(_SubsetElement(np.int64(target).item(), cost, start, len(strings)))
        determinizer.state_costs[target] = np.inf
    return subset


@jit_allocating
def _compute_epsilon_closure(
    lattice: _InputLattice, determinizer: _DeterminizerState, subset: list[_SubsetElement]
) -> list[_SubsetElement]:
    """Extend `subset` over epsilon arcs, keeping the states that are final or have a labeled outgoing arc.

    The result is sorted by input state.
    """
    costs = determinizer.state_costs
    # A backpointer is an arc index, or `-1 - index` for a state that is `subset[index]`.
    backpointers = determinizer.backpointers
    strings = determinizer.strings
    state = len(costs)
    max_state = 0
    closure = subset[:0]
    for index, element in enumerate(subset):
        costs[element.state] = element.cost
        backpointers[element.state] = -1 - index
        state = min(state, element.state)
        max_state = max(max_state, element.state)
    while state <= max_state:
        if costs[state] < np.inf:
            is_kept = state == len(costs) - 1
            for arc_index in range(lattice.arc_offsets[state], lattice.arc_offsets[state + 1]):
                target = lattice.arcs[arc_index].target
                if lattice.labels[arc_index]:
                    is_kept = True
                elif costs[state] + lattice.arc_costs[arc_index] < costs[target]:
                    costs[target] = costs[state] + lattice.arc_costs[arc_index]
                    backpointers[target] = arc_index
                    max_state = max(max_state, target)
            if is_kept and (not closure or len(strings) <= determinizer.max_string_entries):
                # Trace back to an element of `subset`, appending the arc string in reverse order.
                start = len(strings)
                backpointer = backpointers[state]
                while backpointer >= 0:
                    strings.append(np.int32(backpointer))
                    backpointer = backpointers[lattice.arcs[backpointer].source]
                origin = subset[-1 - backpointer]
                for position in range(origin.stop - 1, origin.start - 1, -1):
                    strings.append(strings[position])
                for step in range((len(strings) - start) // 2):
                    strings[start + step], strings[-1 - step] = strings[-1 - step], strings[start + step]
                closure.append(_SubsetElement(state, costs[state], start, len(strings)))
            costs[state] = np.inf
        state += 1
    return closure


@jit_allocating
def _remove_common_prefix(
    strings: list[np.int32], subset: list[_SubsetElement]
) -> tuple[tuple[int, int], np.uint64]:
    """Strip the common prefix from the arc strings of `subset`, in place.

    Returns:
        The prefix as a range of `strings`, and an order-independent hash of the remaining subset.
    """
    prefix_start = subset[0].start
    prefix_length = subset[0].stop - subset[0].start
    for element in subset:
        max_length = min(prefix_length, element.stop - element.start)
        length = 0
        while length < max_length and strings[element.start + length] == strings[prefix_start + length]:
            length += 1
        prefix_length = length
    subset_hash = np.uint64(0)
    for index, element in enumerate(subset):
        subset[index] = _SubsetElement(
            element.state, element.cost, element.start + prefix_length, element.stop
        )
        element_hash = _mix_hash(np.uint64(element.state + 1))
        for position in range(element.start + prefix_length, element.stop):
            element_hash = _mix_hash(element_hash + np.uint64(strings[position]))
        subset_hash += element_hash
    return (prefix_start, prefix_start + prefix_length), subset_hash


@jit_inline
def _mix_hash(value: np.uint64) -> np.uint64:
    """Return a multiply-xorshift hash of `value`."""
    product = value * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(29))


@jit_allocating
def _enqueue_transitions(
    lattice: _InputLattice,
    determinizer: _DeterminizerState,
    subset: list[_SubsetElement],
    output_state: int,
    extra_cost: float,
    beam: float,
) -> None:
    """Enqueue one transition list per label that leaves the new `output_state` within `beam`.

    `extra_cost` is that of the best path through the state, which the state's best label inherits.
    """
    labels = [0][:0]
    label_costs = [0.0][:0]
    list_heads = [0][:0]
    for element in subset:
        determinizer.elements.append(element)
        for arc_index in range(lattice.arc_offsets[element.state], lattice.arc_offsets[element.state + 1]):
            label = lattice.labels[arc_index]
            if not label:
                continue
            if determinizer.label_slots[label] == _NO_INDEX:
                determinizer.label_slots[label] = len(labels)
                labels.append(label)
                label_costs.append(np.inf)
                list_heads.append(_NO_INDEX)
            slot = determinizer.label_slots[label]
            determinizer.transitions.append((len(determinizer.elements) - 1, arc_index, list_heads[slot]))
            list_heads[slot] = len(determinizer.transitions) - 1
            backward_cost = lattice.backward_costs[lattice.arcs[arc_index].target]
            path_cost = element.cost + lattice.arc_costs[arc_index] + backward_cost
            label_costs[slot] = min(label_costs[slot], path_cost)
    best_cost = min(label_costs) if label_costs else 0.0
    for slot, label in enumerate(labels):
        determinizer.label_slots[label] = _NO_INDEX
        label_extra_cost = extra_cost + (label_costs[slot] - best_cost)
        if label_extra_cost <= beam:
            # The negated head breaks ties in favor of the newest list, which completes the current path.
            heapq.heappush(determinizer.queue, (label_extra_cost, -list_heads[slot], output_state))


@jit_kernel
def _determinize_pruned(
    raw_lattice: Lattice, scales: LatticeScales, beam: float, max_bytes: int, max_string_entries: int
) -> CompactLattice | None:
    """Run the best-first subset construction, or return None if it exceeds `max_string_entries`."""
    lattice = _prepare_input(raw_lattice, scales)
    state_count = len(raw_lattice.state_frames)
    determinizer = _DeterminizerState(
        strings=[np.int32(0)][:0],
        elements=[_SubsetElement(0, 0.0, 0, 0)][:0],
        transitions=[(0, 0, 0)][:0],
        queue=[(0.0, 0, 0)][:0],
        state_costs=np.full(state_count, np.inf),
        backpointers=np.empty(state_count, np.int64),
        label_slots=np.full(lattice.labels.max() + 1, _NO_INDEX, np.int32),
        max_string_entries=max_string_entries,
    )
    start_subset = _compute_epsilon_closure(lattice, determinizer, [_SubsetElement(0, 0.0, 0, 0)])
    if len(determinizer.strings) > max_string_entries:
        return None
    _enqueue_transitions(lattice, determinizer, start_subset, 0, 0.0, beam)

    min_input_states = [-1]  # per output state; sorting by it gives a topological order
    output_arcs = []
    # Subset hash before the epsilon closure -> (output state, common prefix of the closure).
    closure_cache = {np.uint64(0): (0, (0, 0))}
    # Subset hash after the epsilon closure -> output state.
    hash_to_state = {np.uint64(0): 0}
    while determinizer.queue:
        extra_cost, negated_head, source = heapq.heappop(determinizer.queue)
        subset = _follow_transitions(lattice, determinizer, -negated_head)
        next_state_id = len(min_input_states)
        prefix, subset_hash = _remove_common_prefix(determinizer.strings, subset)
        if subset_hash in closure_cache:
            del determinizer.strings[prefix[1] :]  # the residual strings are already stored
        else:
            subset = _compute_epsilon_closure(lattice, determinizer, subset)
            closure_prefix, closure_hash = _remove_common_prefix(determinizer.strings, subset)
            if closure_hash not in hash_to_state:
                hash_to_state[closure_hash] = next_state_id
                min_input_states.append(subset[0].state)
                _enqueue_transitions(lattice, determinizer, subset, next_state_id, extra_cost, beam)
            closure_cache[subset_hash] = hash_to_state[closure_hash], closure_prefix
        target, closure_prefix = closure_cache[subset_hash]
        _, arc_index, _ = determinizer.transitions[-negated_head]
        output_arcs.append((source, target, lattice.labels[arc_index] - 1, prefix, closure_prefix))

        record_count = len(determinizer.transitions) + len(output_arcs)
        used_bytes = _BYTES_PER_STRING_ENTRY * len(determinizer.strings) + _BYTES_PER_RECORD * record_count
        is_path_complete = target < next_state_id or min_input_states[target] == state_count - 1
        if len(determinizer.strings) > max_string_entries:
            return None
        if used_bytes > max_bytes and is_path_complete:
            break
    return _build_output_lattice(lattice, determinizer.strings, np.array(min_input_states), output_arcs)


@jit_allocating
def _build_output_lattice(
    lattice: _InputLattice, strings: list[np.int32], min_input_states: np.ndarray, output_arcs: list
) -> CompactLattice:
    """Sort the output states topologically, and collect each arc's costs and transition ids.

    `output_arcs` holds (source, target, word, prefix, closure prefix). The prefixes are ranges of `strings`.
    """
    state_map = np.empty(len(min_input_states), np.int64)
    for sorted_state, state in enumerate(np.argsort(min_input_states)):
        state_map[state] = sorted_state
    targets = np.empty(len(output_arcs), np.int64)
    max_tid_count = 0
    for arc_index in range(len(output_arcs)):
        _, target, _, prefix, closure_prefix = output_arcs[arc_index]
        targets[arc_index] = state_map[target]
        max_tid_count += prefix[1] - prefix[0] + closure_prefix[1] - closure_prefix[0]

    arcs = np.zeros(len(output_arcs), LATTICE_ARC_DTYPE)
    state_frames = np.zeros(len(min_input_states), np.int32)
    tids = np.empty(max_tid_count, np.int32)
    tid_count = 0
    for sorted_index, index in enumerate(np.argsort(targets)):
        source, _, word, prefix, closure_prefix = output_arcs[index]
        tid_start = tid_count
        graph_cost = 0.0
        acoustic_cost = 0.0
        for start, stop in (prefix, closure_prefix):
            for position in range(start, stop):
                input_arc = lattice.arcs[strings[position]]
                graph_cost += input_arc.graph
                acoustic_cost += input_arc.acoustic
                if input_arc.tid:
                    tids[tid_count] = input_arc.tid
                    tid_count += 1
        arc = arcs[sorted_index]
        arc.source = state_map[source]
        arc.target = targets[index]
        arc.word = word
        arc.graph = graph_cost
        arc.acoustic = acoustic_cost
        state_frames[arc.target] = state_frames[arc.source] + tid_count - tid_start
    return CompactLattice(Lattice(arcs, state_frames), tids[:tid_count])
