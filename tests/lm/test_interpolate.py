import itertools

import numpy as np
import pytest

from hybrid.lm.interpolate import interpolate_models, tune_interpolation_weights
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import NgramModel
from hybrid.lm.ngram_builder import Ngrams
from hybrid.lm.tokenized_text import TokenizedText
from tests.lm.helpers import compute_distributions, compute_reference_probability, list_ngrams, train_zipf_lm


def test_interpolation_mixes_different_orders_and_vocabularies():
    bigram_lm = train_kneser_ney([["x", "w1", "y"], ["w2", "x"], ["z", "w1"]], ["x", "y", "w1", "w2"], 2)
    models = [train_zipf_lm(0, 3, 6, 20), bigram_lm, train_zipf_lm(3, 1, 9)]
    mixture = interpolate_models(models, [5, 3, 2])
    np.testing.assert_allclose(compute_distributions(mixture).sum(axis=1), 1, atol=1e-5)
    assert set(list_ngrams(mixture)) == set(itertools.chain(*map(list_ngrams, models)))
    expected = [
        np.dot([0.5, 0.3, 0.2], [compute_reference_probability(lm, ngram) for lm in models])
        for ngram in list_ngrams(mixture)[1:]
    ]
    np.testing.assert_allclose(np.exp(mixture.log_probs[1:]), expected, atol=1e-6)


def test_weight_tuning_recovers_generating_weights():
    word_probs = np.array([[0.6, 0.2, 0.1], [0.1, 0.2, 0.6]])
    unigrams = [Ngrams(np.arange(1, 5)[:, None], np.log([0.1, *row]), np.zeros(4)) for row in word_probs]
    models = [NgramModel.build(["<s>", "</s>", *"abc"], [ngrams]) for ngrams in unigrams]
    mixture_probs = [0.8, 0.2] @ word_probs / 0.9
    sentences = np.random.default_rng(0).choice(list("abc"), (500, 20), p=mixture_probs).tolist()
    text = TokenizedText.from_sentences([*sentences, ["oov"]])
    assert tune_interpolation_weights(models, text) == pytest.approx([0.8, 0.2], abs=0.02)
