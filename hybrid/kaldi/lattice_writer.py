"""Serialization of lattices in the text and binary formats of Kaldi's archives."""

import numpy as np

from hybrid.core.jit import jit_kernel
from hybrid.core.ragged import Ragged
from hybrid.graph.openfst_io import make_vector_fst_header
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import group_arcs_by_source
from hybrid.search.raw_lattice import Lattice

_INFINITY_BITS = np.float32(np.inf).view(np.int32)
_NO_ARC = -1


def serialize_lattice(lattice: Lattice | CompactLattice, as_text: bool) -> bytes:
    """Return `lattice` as Kaldi's type of the same name, in text form if `as_text` and else in binary.

    The final state is omitted, and the arcs into it become Kaldi's final weights.
    """
    is_compact = isinstance(lattice, CompactLattice)
    if isinstance(lattice, CompactLattice):
        arc_alignments = lattice.arc_tids
        lattice = lattice.lattice
    else:
        arc_alignments = Ragged(np.empty(0, np.int32), np.zeros(len(lattice.arcs) + 1, np.int64))
    if as_text:
        return _format_text_lattice(lattice, arc_alignments, is_compact).encode()
    arc_type = "compactlattice44" if is_compact else "lattice4"
    header = make_vector_fst_header(arc_type, 0, len(lattice.state_frames) - 1, 0)
    cost_bits = np.column_stack([lattice.arcs["graph"], lattice.arcs["acoustic"]]).view(np.int32)
    body = _serialize_states(lattice, cost_bits, arc_alignments.values, arc_alignments.offsets, is_compact)
    return header + body.tobytes()


def _format_text_lattice(lattice: Lattice, arc_alignments: Ragged, is_compact: bool) -> str:
    final_state = len(lattice.state_frames) - 1
    arc_order, _ = group_arcs_by_source(lattice)
    lines = [""]
    for arc_index in arc_order:
        source, target, transition_id, word_id, graph_cost, acoustic_cost = lattice.arcs[arc_index].tolist()
        weight = f"{graph_cost:.7g},{acoustic_cost:.7g}"
        if is_compact:
            weight += "," + "_".join(map(str, arc_alignments[arc_index]))
        if target == final_state:
            fields = [source, weight]
        elif is_compact:
            fields = [source, target, word_id, weight]
        else:
            fields = [source, target, transition_id, word_id, weight]
        lines.append("\t".join(map(str, fields)))
    return "\n".join(lines) + "\n\n"


@jit_kernel
def _serialize_states(
    lattice: Lattice,
    cost_bits: np.ndarray,
    transition_ids: np.ndarray,
    row_splits: np.ndarray,
    is_compact: bool,
) -> np.ndarray:
    """Return the body of a binary VectorFst as int32: each state's final weight, arc count and arcs.

    `cost_bits` (arcs, 2) has the bits of the graph and acoustic costs. Arc i of a compact lattice has the
    alignment `transition_ids[row_splits[i]:row_splits[i + 1]]`.
    """
    arc_order, state_offsets = group_arcs_by_source(lattice)
    arcs = lattice.arcs
    final_state = len(lattice.state_frames) - 1
    body = np.zeros(5 * final_state + 6 * len(arcs) + len(transition_ids), np.int32)
    fixed_weight_size = 3 if is_compact else 2  # two costs, and a compact weight's alignment length

    def write_weight(position: int, arc_index: int) -> int:
        if arc_index == _NO_ARC:
            body[position] = _INFINITY_BITS
            body[position + 1] = _INFINITY_BITS
            return position + fixed_weight_size
        body[position] = cost_bits[arc_index, 0]
        body[position + 1] = cost_bits[arc_index, 1]
        alignment_length = row_splits[arc_index + 1] - row_splits[arc_index]
        if is_compact:
            body[position + 2] = alignment_length
        for frame in range(alignment_length):
            body[position + 3 + frame] = transition_ids[row_splits[arc_index] + frame]
        return position + fixed_weight_size + alignment_length

    position = 0
    for state in range(final_state):
        state_arcs = arc_order[state_offsets[state] : state_offsets[state + 1]]
        final_arc = _NO_ARC
        if len(state_arcs) and arcs[state_arcs[-1]].target == final_state:
            final_arc = state_arcs[-1]
            state_arcs = state_arcs[:-1]
        position = write_weight(position, final_arc)
        body[position] = len(state_arcs)
        position += 2  # the arc count is a little-endian int64
        for arc_index in state_arcs:
            body[position] = arcs[arc_index].word if is_compact else arcs[arc_index].tid
            body[position + 1] = arcs[arc_index].word
            position = write_weight(position + 2, arc_index)
            body[position] = arcs[arc_index].target
            position += 1
    return body[:position]
