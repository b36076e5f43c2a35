"""A biasing subgraph must add exactly the paths that compiling the graph with its word would add."""

import itertools

import numpy as np
import pytest

from hybrid.decoding.contextual_biasing import make_phrase_grammar
from hybrid.graph.biasing_subgraph import insert_biasing_subgraph
from hybrid.graph.decoding_graph import compile_graph, graph_to_csr_fst, validate_graph
from hybrid.graph.hclg import compose_hclg_with_entry_arcs, compose_lg, compose_with_lexicon
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import ROOT
from tests.graph.helpers import (
    LANG,
    LEFT_BIPHONE,
    MONOPHONE,
    SENTENCES,
    TRIPHONE,
    compute_min_path_costs,
    enumerate_alignments,
    make_transition_model,
)

PHRASE_COST = 1.5
FRAME_COUNT = 9
LM_WORDS = ("two", "tea", "a")


@pytest.mark.parametrize("context", [MONOPHONE, LEFT_BIPHONE, TRIPHONE])
@pytest.mark.parametrize("order", [1, 2])
def test_biasing_subgraph_adds_word_in_every_context(context, order):
    transition_model = make_transition_model(context)
    lm = train_kneser_ney([[word for word in words if word != "to"] for words in SENTENCES], LM_WORDS, order)
    hclg, entry_arcs = compose_hclg_with_entry_arcs(compose_lg(LANG, lm), transition_model)
    phrase_lg = compose_with_lexicon(LANG, make_phrase_grammar([("to",)], [PHRASE_COST], LANG))
    base_graph = compile_graph(hclg, transition_model.transition_id_to_pdf)
    graph = insert_biasing_subgraph(base_graph, entry_arcs, phrase_lg, transition_model)
    assert validate_graph(graph, transition_model.pdf_count, len(LANG.words)) == ""
    for start, stop in itertools.pairwise(graph.offsets):
        assert (np.diff(graph.arcs["cost"][start:stop]) >= 0).all()

    base_costs = compute_min_path_costs(hclg, transition_model, FRAME_COUNT)
    biased_costs = compute_min_path_costs(graph_to_csr_fst(graph).to_fst(), transition_model, FRAME_COUNT)
    assert {path: biased_costs[path] for path in base_costs} == pytest.approx(base_costs)

    new_path_costs = {
        (transition_ids, words): cost
        for length in (1, 2)
        for words in itertools.product(("to", *LM_WORDS), repeat=length)
        if "to" in words
        for transition_ids, cost in enumerate_alignments(words, transition_model, FRAME_COUNT)
    }
    assert biased_costs.keys() - base_costs.keys() == new_path_costs.keys()

    _, no_silence_cost = LANG.silence_costs
    lm_cost = -lm.backoffs[lm.start_node] - lm.score_sequence(ROOT, ["</s>"])
    extra_costs = [
        biased_costs[transition_ids, words] - cost
        for (transition_ids, words), cost in new_path_costs.items()
        if words == ("to",)
    ]
    expected_extra_cost = PHRASE_COST + lm_cost + no_silence_cost
    assert extra_costs == pytest.approx([expected_extra_cost] * len(extra_costs), abs=0.01)
