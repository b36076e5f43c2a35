import math

import numpy as np
import pytest

from hybrid.lm.arpa import read_arpa
from hybrid.lm.perplexity import compute_perplexity, compute_word_log_probs
from hybrid.lm.tokenized_text import TokenizedText
from tests.lm.helpers import ARPA_TEXT, compute_reference_probability, generate_zipf_text, train_zipf_lm


@pytest.mark.parametrize("order", [1, 2, 4])
def test_perplexity_matches_reference_recursion(order):
    lm = train_zipf_lm(0, order)
    sentences = generate_zipf_text(5, 12, 14)
    text = TokenizedText.from_sentences(sentences)
    padded_sentences = [("<s>", *sentence, "</s>") for sentence in sentences]
    expected_probs = [
        compute_reference_probability(lm, words[:stop])
        for words in padded_sentences
        for stop in range(2, len(words) + 1)
    ]
    np.testing.assert_allclose(np.exp(compute_word_log_probs(lm, text)), expected_probs, rtol=1e-5)
    perplexity = compute_perplexity(lm, text)
    assert perplexity.oov_count == expected_probs.count(0) > 0
    mean_log_prob = np.log([prob for prob in expected_probs if prob > 0]).mean()
    assert perplexity.value == pytest.approx(math.exp(-mean_log_prob), rel=1e-5)


def test_oov_resets_history_without_unknown_word(tmp_path):
    (tmp_path / "lm").write_text(ARPA_TEXT)
    log_probs = compute_word_log_probs(read_arpa(tmp_path / "lm"), TokenizedText.from_sentences([["c", "a"]]))
    assert log_probs / math.log(10) == pytest.approx([-math.inf, -0.4, -0.15])
