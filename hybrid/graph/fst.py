"""WFSTs as NumPy arc arrays. They are built with NumPy and transformed with kaldifst.

Costs are negative log probabilities, so lower is better. Label 0 is epsilon.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hybrid.core.ragged import Ragged

ARC_DTYPE = np.dtype([("source", "i4"), ("target", "i4"), ("input", "i4"), ("output", "i4"), ("cost", "f4")])

# The binary layout of OpenFst's StdArc.
OPENFST_ARC_DTYPE = np.dtype([("input", "i4"), ("output", "i4"), ("cost", "f4"), ("target", "i4")])

ArcColumn = np.ndarray | float


def make_arcs(
    source: ArcColumn, target: ArcColumn, input: ArcColumn = 0, output: ArcColumn = 0, cost: ArcColumn = 0
) -> np.ndarray:
    """Return ARC_DTYPE arcs from `source` and `target` states, `input` and `output` labels and `cost`.

    The arguments are arrays or scalars, and are broadcast against each other.
    """
    columns = np.broadcast_arrays(source, target, input, output, cost)
    arcs = np.empty(columns[0].size, ARC_DTYPE)
    for name, column in zip(ARC_DTYPE.names or (), columns, strict=True):
        arcs[name] = column.ravel()
    return arcs


@dataclass(frozen=True)
class Fst:
    """A WFST as an unordered arc list."""

    arcs: np.ndarray  # (arc_count,) of ARC_DTYPE
    final_costs: np.ndarray  # (state_count,), infinite for non-final states
    start: int = 0

    @property
    def state_count(self) -> int:
        """The number of states."""
        return len(self.final_costs)

    def with_arcs(self, *arcs: np.ndarray, new_state_count: int = 0) -> Self:
        """Return a copy whose arcs are replaced by `arcs`, with `new_state_count` more non-final states."""
        final_costs = np.concatenate([self.final_costs, np.full(new_state_count, np.inf)], dtype=np.float32)
        return replace(self, arcs=np.concatenate(arcs), final_costs=final_costs)

    def to_csr(self) -> CsrFst:
        """Return a copy with the arcs grouped by source state."""
        outgoing_arcs = Ragged.group_indices(self.arcs["source"], self.state_count)
        arcs = np.empty(len(self.arcs), OPENFST_ARC_DTYPE)
        for name in OPENFST_ARC_DTYPE.names or ():
            arcs[name] = self.arcs[name][outgoing_arcs.values]
        return CsrFst(outgoing_arcs.offsets, arcs, self.final_costs.astype(np.float32), self.start)


class CsrFst(NamedTuple):
    """A WFST in compressed sparse row layout: state s has the arcs `arcs[offsets[s] : offsets[s + 1]]`."""

    offsets: np.ndarray  # (state_count + 1,)
    arcs: np.ndarray  # (arc_count,) of OPENFST_ARC_DTYPE
    final_costs: np.ndarray  # (state_count,), infinite for non-final states
    start: int

    def to_fst(self) -> Fst:
        """Return the WFST as an arc list with explicit source states."""
        sources = np.repeat(np.arange(len(self.final_costs), dtype=np.int32), np.diff(self.offsets))
        columns = (self.arcs[name] for name in ("target", "input", "output", "cost"))
        return Fst(make_arcs(sources, *columns), self.final_costs, self.start)


def split_arcs(
    arcs: np.ndarray, input_labels: np.ndarray, lengths: np.ndarray, first_state: int
) -> np.ndarray:
    """Replace each arc by a linear chain of arcs, the first of which keeps the output label and cost.

    Args:
        arcs: (arc_count,) of ARC_DTYPE.
        input_labels: The concatenated input labels of all chains.
        lengths: (arc_count,) the length of each chain, at least 1.
        first_state: The first id of the `len(input_labels) - len(arcs)` new intermediate states.
    """
    row_ids = np.repeat(np.arange(len(arcs)), lengths)
    targets = first_state + np.arange(len(input_labels)) - row_ids
    chains = make_arcs(targets - 1, targets, input_labels)
    last_indices = np.cumsum(lengths) - 1
    first_indices = last_indices - lengths + 1
    for name in ("source", "output", "cost"):
        chains[name][first_indices] = arcs[name]
    chains["target"][last_indices] = arcs["target"]
    return chains
