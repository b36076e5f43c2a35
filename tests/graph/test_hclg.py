"""HCLG must contain exactly the paths that the lexicon, LM and HMMs define, with the same costs."""

import itertools

import numpy as np
import pytest

from hybrid.graph.hclg import compose_hclg, compose_lg
from hybrid.graph.lexicon_fst import HOMOPHONE_TIE_BREAK_COST
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import ROOT
from tests.graph.helpers import (
    LANG,
    MONOPHONE,
    SENTENCES,
    TRIPHONE,
    compute_min_path_costs,
    enumerate_alignments,
    make_transition_model,
)


def compute_grammar_cost(lm, words):
    """Return the minimum cost of `words` in G, where back-off is allowed even if the n-gram exists."""
    node_costs = {lm.start_node: 0.0}
    for word in [*words, "</s>"]:
        next_costs = {}
        for node, cost in node_costs.items():
            while True:
                (child,) = lm.find_nodes(np.array([node]), np.array([lm.word_to_id[word]]))
                if child >= 0:
                    next_costs[child] = min(next_costs.get(child, np.inf), cost - lm.log_probs[child])
                if node == ROOT:
                    break
                cost = cost - lm.backoffs[node]
                node = lm.suffixes[node]
        node_costs = next_costs
    return min(node_costs.values())


@pytest.mark.parametrize("context", [MONOPHONE, TRIPHONE], ids=["monophone", "triphone"])
@pytest.mark.parametrize("order", [1, 3])
def test_hclg_paths_match_brute_force_enumeration(context, order):
    transition_model = make_transition_model(context)
    lm = train_kneser_ney(SENTENCES, LANG.words, order)
    frame_count = 10
    vocabulary = ("to", "two", "tea", "a")
    sentences = [words for length in range(4) for words in itertools.product(vocabulary, repeat=length)]
    expected = {}
    for words in sentences:
        word_cost = compute_grammar_cost(lm, words) + HOMOPHONE_TIE_BREAK_COST * words.count("to")
        for transition_ids, cost in enumerate_alignments(words, transition_model, frame_count):
            expected[transition_ids, words] = cost + word_cost
    hclg = compose_hclg(compose_lg(LANG, lm), transition_model)
    assert compute_min_path_costs(hclg, transition_model, frame_count) == pytest.approx(expected, abs=0.006)
