"""Decoding graphs: G, L and HCLG, training graphs and biasing subgraphs."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.graph.hclg_graph import HclgGraph, build_ctc_graph, build_graph, load_graph
    from hybrid.hmm.transition_model import TransitionModel
    from hybrid.lang.lang import Lang
    from hybrid.lang.lexicon import Pronunciation, read_lexicon

__all__ = [
    "HclgGraph",
    "Lang",
    "Pronunciation",
    "TransitionModel",
    "build_ctc_graph",
    "build_graph",
    "load_graph",
    "read_lexicon",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.graph.hclg_graph": ["HclgGraph", "build_ctc_graph", "build_graph", "load_graph"],
        "hybrid.hmm.transition_model": ["TransitionModel"],
        "hybrid.lang.lang": ["Lang"],
        "hybrid.lang.lexicon": ["Pronunciation", "read_lexicon"],
    },
)
