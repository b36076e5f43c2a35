"""WordLattice on a lattice with the two hypotheses 'a' and 'b'."""

import math

import numpy as np
import pytest
import torch

from hybrid import HybridError
from hybrid.decoding import Decoder
from hybrid.graph import Pronunciation, build_ctc_graph
from hybrid.lattice.nbest_rescoring import compute_lattice_lm_log_probs
from hybrid.lm import TokenizedText, compute_word_log_probs, load_lm, train_kneser_ney

LM = train_kneser_ney([["a"], ["a"], ["a"], ["b"]], ["a", "b"], 1)


def compute_log_prob(lm, word):
    return compute_word_log_probs(lm, TokenizedText.from_sentences([[word]])).sum()


LM_GAP = compute_log_prob(LM, "a") - compute_log_prob(LM, "b")


@pytest.fixture(scope="module")
def lattice():
    """A lattice in which the acoustic log-likelihood of 'a' exceeds that of 'b' by 2."""
    graph = build_ctc_graph([Pronunciation(word, (word,)) for word in "ab"], LM, ["_", "a", "b"])
    return Decoder(graph).decode_lattice([[0, -50, -50], [-50, 0, -2], [0, -50, -50]])


def get_cost_gap(lattice):
    costs = {hypothesis.text: hypothesis.cost for hypothesis in lattice.find_nbest(5)}
    return costs["b"] - costs["a"]


def test_nbest_costs_combine_lm_and_scaled_acoustic_costs(lattice):
    assert [hypothesis.words for hypothesis in lattice.find_nbest(5)] == [("a",), ("b",)]
    assert get_cost_gap(lattice) == pytest.approx(LM_GAP + 2, abs=0.02)
    assert get_cost_gap(lattice.with_scales(lm_weight=4)) == pytest.approx(LM_GAP + 0.5, abs=0.02)


def test_arcs_have_words_frames_and_posteriors(lattice):
    arcs = list(lattice.iterate_arcs())
    posteriors = {arc.word: arc.posterior for arc in arcs if arc.word}
    assert posteriors["a"] == pytest.approx(1 / (1 + math.exp(-get_cost_gap(lattice))))
    assert sum(arc.posterior * arc.frame_count for arc in arcs) == pytest.approx(3)


def test_oracle_path_is_closest_to_reference(lattice):
    assert lattice.find_oracle_path("b") == (("b",), 0)
    assert lattice.find_oracle_path(["c", "b"]) == (("b",), 1)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_scorer_is_added_or_interpolated(lattice, convert):
    def score_sentences(sentences):
        return convert([0.0 if words == ["b"] else -10.0 for words in sentences])

    added = lattice.rescore_nbest(score_sentences, weight=0.5)
    assert added.find_best_path().text == "b"
    assert get_cost_gap(added) == pytest.approx(LM_GAP + 2 - 5, abs=0.02)
    replaced = lattice.rescore_nbest(score_sentences, weight=1, old_lm=LM)
    assert get_cost_gap(replaced) == pytest.approx(2 - 10, abs=0.02)


@pytest.mark.parametrize("log_probs", [[0.0], [0.0, math.nan]])
def test_invalid_scorer_output_is_rejected(lattice, log_probs):
    with pytest.raises(HybridError, match="one finite log probability per sentence"):
        lattice.rescore_nbest(lambda sentences: log_probs)


@pytest.mark.parametrize("unigrams", ["-0.3 a\n-2 b", "-0.3 a\n-2 <unk>", "-0.3 a\n-2 c"])
def test_lattice_lm_log_probs_equal_costs_after_ngram_rescoring(lattice, tmp_path, unigrams):
    """In the last two LMs, 'b' is OOV."""
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=4\n\\1-grams:\n-99 <s>\n-1 </s>\n{unigrams}\n\\end\\\n")
    new_lm = load_lm(tmp_path / "lm")
    a_log_prob, b_log_prob = compute_lattice_lm_log_probs(new_lm, [["a"], ["b"]], first_pass_lm=LM)
    rescored = lattice.rescore_ngram(LM, new_lm)
    assert get_cost_gap(rescored) == pytest.approx(a_log_prob - b_log_prob + 2, abs=0.02)
