"""N-best path extraction from lattices."""

import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import LatticeScales, compute_backward_costs, group_arcs_by_source
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice


def iterate_nbest(lattice: Lattice, scales: LatticeScales) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the cost and arc indices of every path, in order of increasing cost under `scales`.

    This is a lazy A* search with the exact backward cost as its heuristic.
    """
    arcs = lattice.arcs
    backward_costs = compute_backward_costs(lattice, scales)
    arc_indices, offsets = group_arcs_by_source(lattice)
    arc_costs = arcs["graph"] + arcs["acoustic"].astype(np.float64) / scales.lm_weight
    arc_costs += scales.word_penalty * (arcs["word"] > 0)
    reweighted_costs = arc_costs + backward_costs[arcs["target"]] - backward_costs[arcs["source"]]
    extra_costs = np.maximum(reweighted_costs, 0).round(6).tolist()
    targets = arcs["target"].tolist()
    final_state = len(backward_costs) - 1

    tie_breakers = itertools.count(0, -1)  # at equal cost, the newest prefix is expanded first
    queue: list[tuple[float, int, int, tuple[int, ...]]] = []
    queue.append((float(backward_costs[0]), next(tie_breakers), 0, ()))
    while queue:
        cost, _, state, path = heapq.heappop(queue)
        if state == final_state:
            yield cost, np.array(path)
        for arc_index in arc_indices[offsets[state] : offsets[state + 1]].tolist():
            new_cost = cost + extra_costs[arc_index]
            heapq.heappush(queue, (new_cost, next(tie_breakers), targets[arc_index], (*path, arc_index)))


def make_nbest_lattice(
    compact_lattice: CompactLattice, paths: Sequence[np.ndarray], cost_deltas: np.ndarray
) -> CompactLattice:
    """Return the union of `paths` as a lattice in which they share only the start and final states.

    Each path is an array of arc indices into `compact_lattice`. `cost_deltas[i]` is added to the graph cost
    of `paths[i]`.
    """
    arc_indices = np.concatenate(paths)
    arcs: np.ndarray = compact_lattice.lattice.arcs[arc_indices].astype(LATTICE_ARC_DTYPE)
    last_indices = np.cumsum([len(path) for path in paths]) - 1
    is_last = np.isin(np.arange(len(arcs)), last_indices)
    interior_frames = compact_lattice.lattice.state_frames[arcs["target"][~is_last]]
    state_frames = np.concatenate([[0], interior_frames, [compact_lattice.frame_count]]).astype(np.int32)
    arcs["target"] = np.where(is_last, len(state_frames) - 1, np.cumsum(~is_last))
    arcs["source"] = np.where(np.roll(is_last, 1), 0, np.roll(arcs["target"], 1))
    arcs["graph"][last_indices] += cost_deltas
    order = np.argsort(arcs["target"], kind="stable")
    _, tids = compact_lattice.arc_tids.gather_rows(arc_indices[order])
    return CompactLattice(Lattice(arcs[order], state_frames), tids)
