import itertools
import math

import numpy as np
import pytest

from hybrid.lm.arpa import read_arpa, write_arpa
from hybrid.lm.kneser_ney import train_kneser_ney
from tests.lm.helpers import compute_distributions, generate_zipf_text
from tests.oracles import compute_sentence_log_prob


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("sentence_count", [1, 10, 400])
def test_kneser_ney_probabilities_sum_to_one_after_every_history(order, sentence_count, tmp_path):
    vocabulary = [f"w{rank}" for rank in range(1, 60)] + ["unseen"]
    text = generate_zipf_text(0, sentence_count, 60)
    write_arpa(tmp_path / "lm.gz", train_kneser_ney(text, vocabulary, order))
    lm = read_arpa(tmp_path / "lm.gz")
    probabilities = compute_distributions(lm)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    assert probabilities[:, lm.word_to_id["unseen"]].min() > 1e-9


def test_kneser_ney_backs_off_to_continuation_counts():
    text = [["san", "francisco"]] * 20 + [[word, "glasses"] for word in "abcd"]
    lm = train_kneser_ney(text, ["new", *itertools.chain(*text)], 2)
    glasses_log_prob = compute_sentence_log_prob(lm, ["new", "glasses"])
    assert glasses_log_prob > compute_sentence_log_prob(lm, ["new", "francisco"])


def test_kneser_ney_bigram_matches_closed_form():
    # The discounts are 0.5, 1 and 1.5. The continuation counts are 1 for a, 2 for b and 1 for </s>.
    # Of their total of 4, 2 is discounted and distributed uniformly over 4 words.
    lm = train_kneser_ney([["a", "b"], ["a", "b"], ["b"]], "ab", 2)
    unigram_a = 0.5 / 4 + 0.125
    unigram_b = 1 / 4 + 0.125
    unigram_end = 0.5 / 4 + 0.125
    expected = (1 / 3 + 0.5 * unigram_a) * (1 / 2 + 0.5 * unigram_b) * (1.5 / 3 + 0.5 * unigram_end)
    assert math.exp(compute_sentence_log_prob(lm, "ab")) == pytest.approx(expected, rel=1e-5)
