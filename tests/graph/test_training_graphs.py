import numpy as np
import pytest

from hybrid.graph.fst import Fst, make_arcs
from hybrid.graph.training_graphs import compile_training_graphs
from tests.graph.helpers import (
    LANG,
    MONOPHONE,
    TRIPHONE,
    compute_min_path_costs,
    enumerate_alignments,
    make_transition_model,
)


@pytest.mark.parametrize("context", [MONOPHONE, TRIPHONE], ids=["monophone", "triphone"])
def test_training_graph_paths_match_brute_force_enumeration(context):
    transition_model = make_transition_model(context)
    transcripts = [("a", "tea", "a"), (), ("two",), ("tea", "a")]
    word_ids = [LANG.words_to_ids(words) for words in transcripts]
    graphs = compile_training_graphs(word_ids, LANG, transition_model)
    for words, graph in zip(transcripts, graphs, strict=True):
        sources = np.repeat(np.arange(len(graph.offsets) - 1) // 2, np.diff(graph.offsets))
        arcs = make_arcs(sources, graph.arcs["target"], graph.tids, graph.arcs["word"], graph.arcs["cost"])
        frame_count = 12 if len(words) > 2 else 10
        expected = {
            (transition_ids, words): cost
            for transition_ids, cost in enumerate_alignments(words, transition_model, frame_count)
        }
        actual = compute_min_path_costs(
            Fst(arcs, graph.final_costs, graph.start), transition_model, frame_count
        )
        assert actual == pytest.approx(expected, abs=1e-4)
