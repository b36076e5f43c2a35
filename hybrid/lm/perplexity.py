"""Perplexity and per-word log probabilities of a text under an n-gram model."""

import math
from typing import NamedTuple

import numpy as np

from hybrid.corpus.special_tokens import SENTENCE_START, UNKNOWN_WORD
from hybrid.lm.ngram import ROOT, NgramModel
from hybrid.lm.tokenized_text import OOV_ID, TokenizedText


class Perplexity(NamedTuple):
    """The statistics of a perplexity evaluation."""

    sentence_count: int
    word_count: int
    oov_count: int  # OOV words are counted in `word_count`, but not scored
    log_prob: float  # the total natural log probability of in-vocabulary words and sentence ends

    @property
    def value(self) -> float:
        """The perplexity over in-vocabulary words and sentence ends."""
        return math.exp(-self.log_prob / (self.word_count - self.oov_count + self.sentence_count))

    def __str__(self) -> str:
        return (
            f"perplexity {self.value:.2f} on {self.sentence_count} sentences, {self.word_count} words, "
            f"{self.oov_count} OOVs ({self.oov_count / max(self.word_count, 1):.2%}, not scored)"
        )


def compute_perplexity(model: NgramModel, text: TokenizedText) -> Perplexity:
    """Return the perplexity of `model` on `text`. OOV words are counted but not scored."""
    log_probs = compute_word_log_probs(model, text)
    is_scored = np.isfinite(log_probs)
    return Perplexity(
        sentence_count=len(text.lengths),
        word_count=len(text.tokens),
        oov_count=int((~is_scored).sum()),
        log_prob=float(log_probs[is_scored].sum()),
    )


def compute_word_log_probs(
    model: NgramModel, text: TokenizedText, score_oov_as_unknown: bool = False
) -> np.ndarray:
    """Return the natural log probability under `model` of each word and sentence end of `text`.

    The result has shape (word_count + sentence_count,), in text order. OOV words get -inf, or with
    `score_oov_as_unknown` the probability of the unknown word, if `model` has one.
    """
    oov_id = model.word_to_id.get(UNKNOWN_WORD, OOV_ID) if score_oov_as_unknown else OOV_ID
    word_ids = text.to_word_ids(model.word_to_id, oov_id)
    log_probs, _ = _score_text(model, word_ids)
    return log_probs


def compute_ngram_coverage(model: NgramModel, text: TokenizedText, order: int) -> float:
    """Return the fraction of the n-grams of `text` with `order` words that `model` lists.

    N-grams with a sentence boundary count too. The text must have at least one.
    """
    _, nodes = _score_text(model, text.to_word_ids(model.word_to_id))
    ngram_count = np.maximum(text.lengths + 3 - order, 0).sum()
    return float((nodes >= model.get_node_slice(order).start).sum() / ngram_count)


def _score_text(model: NgramModel, word_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log probability and longest n-gram in `model` of `word_ids`, except sentence starts."""
    is_predicted = word_ids != model.word_to_id[SENTENCE_START]
    nodes = np.full(len(word_ids), ROOT)
    for _ in range(model.order):  # each iteration extends the history of every position by one word
        histories = np.where(is_predicted, np.roll(nodes, 1), ROOT)
        log_probs, nodes = score_open_vocabulary(model, histories, word_ids)
    return log_probs[is_predicted], nodes[is_predicted]


def score_open_vocabulary(
    model: NgramModel, histories: np.ndarray, word_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Score `word_ids` after `histories` as `model.score_words` does, but accept OOV_ID.

    An OOV word gets -inf. It enters the next history as the unknown word, or resets the history to ROOT
    if the model has no unknown word.
    """
    is_oov = word_ids == OOV_ID
    unknown_id = model.word_to_id.get(UNKNOWN_WORD, 0)
    log_probs, nodes = model.score_words(histories, np.where(is_oov, unknown_id, word_ids))
    log_probs[is_oov] = -np.inf
    if UNKNOWN_WORD not in model.word_to_id:
        nodes[is_oov] = ROOT
    return log_probs, nodes
