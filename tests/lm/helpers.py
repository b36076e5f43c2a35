"""Test data and slow reference computations for n-gram models."""

import math

import numpy as np

from hybrid.lm.kneser_ney import train_kneser_ney

# The history "b a" of the 3-gram is missing from the 2-grams.
ARPA_TEXT = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99 <s> -0.5
-0.6 </s>
-0.4 a -0.2
-0.5 b -0.3

\\2-grams:
-0.1 <s> a -0.7
-0.15 a </s>

\\3-grams:
-0.05 b a b

\\end\\
"""


def generate_zipf_text(seed, sentence_count, vocabulary_size):
    """Return sentences of 0 to 8 Zipf-distributed words, named w1 to w`vocabulary_size`."""
    rng = np.random.default_rng(seed)
    return [
        [f"w{min(rank, vocabulary_size)}" for rank in rng.zipf(1.4, rng.integers(9))]
        for _ in range(sentence_count)
    ]


def train_zipf_lm(seed, order, vocabulary_size=12, sentence_count=80):
    """Train an LM on Zipf-distributed text. The last word is OOV."""
    text = generate_zipf_text(seed, sentence_count, vocabulary_size)
    return train_kneser_ney(text, [f"w{rank}" for rank in range(1, vocabulary_size)], order)


def compute_distributions(lm):
    """Return the probability of every word after every node, with shape (node_count, vocabulary_size)."""
    nodes, word_ids = np.indices((len(lm.keys), len(lm.words))).reshape(2, -1)
    log_probs, _ = lm.score_words(nodes, word_ids)
    return np.exp(log_probs).reshape(len(lm.keys), -1)


def list_ngrams(lm):
    """Return the word tuple of each node of `lm`, starting with the root's empty one."""
    rows = (row for ngrams in lm.to_ngrams() for row in ngrams.words)
    return [(), *(tuple(lm.words[word_id] for word_id in row) for row in rows)]


def compute_reference_probability(lm, ngram):
    """Return the probability of the last word of `ngram` by the back-off recursion, or 0 if it is OOV."""
    ngram_to_node = {words: node for node, words in enumerate(list_ngrams(lm))}
    ngram = (*(word if word in lm.words else "<unk>" for word in ngram[:-1]), ngram[-1])
    log_prob = 0.0
    while ngram not in ngram_to_node:
        if ngram[:-1] in ngram_to_node:
            log_prob += lm.backoffs[ngram_to_node[ngram[:-1]]]
        ngram = ngram[1:]
    return math.exp(log_prob + lm.log_probs[ngram_to_node[ngram]]) if ngram else 0.0
