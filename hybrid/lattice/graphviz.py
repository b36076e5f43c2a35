"""Export of word lattices to Graphviz's DOT format."""

from collections.abc import Iterator, Sequence

from hybrid.lattice.forward_backward import LatticeScales, compute_arc_posteriors, find_shortest_path
from hybrid.search.raw_lattice import Lattice


def format_dot_lines(
    lattice: Lattice, vocabulary: Sequence[str], scales: LatticeScales, min_posterior: float
) -> Iterator[str]:
    """Yield the lines of a DOT graph whose arcs are labeled with their word and posterior.

    The best path is bold. Other arcs are omitted if their posterior is below `min_posterior`.
    """
    best_path_arcs = set(find_shortest_path(lattice, scales).tolist())
    posteriors = compute_arc_posteriors(lattice, scales)
    yield "digraph lattice {\n  rankdir=LR\n  node [shape=point, width=0.1]"
    for arc_index, (arc, posterior) in enumerate(zip(lattice.arcs, posteriors, strict=True)):
        if posterior >= min_posterior or arc_index in best_path_arcs:
            word = vocabulary[arc["word"]] if arc["word"] else "(end)"
            label = word.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
            style = "penwidth=3" if arc_index in best_path_arcs else "color=gray50"
            yield f'  {arc["source"]} -> {arc["target"]} [label="{label} {posterior:.2f}", {style}]'
    yield "}"
