"""Static linear interpolation: one back-off model that approximates a mixture of several."""

from collections.abc import Sequence

import numpy as np

from hybrid.corpus.special_tokens import SENTENCE_START
from hybrid.lm.backoff import recompute_backoffs
from hybrid.lm.ngram import LOG_ZERO, ROOT, NgramModel, concatenate_ngrams
from hybrid.lm.ngram_builder import Ngrams
from hybrid.lm.perplexity import compute_word_log_probs, score_open_vocabulary
from hybrid.lm.tokenized_text import OOV_ID, TokenizedText

_MAX_ITERATIONS = 1000
_CONVERGENCE_TOLERANCE = 1e-6


def interpolate_models(models: Sequence[NgramModel], weights: Sequence[float]) -> NgramModel:
    """Return the linear interpolation of `models`, which may differ in order and vocabulary.

    An n-gram listed in any model gets the exact mixture probability; all others are scored by back-off.
    A model contributes zero probability for its OOV words. `weights` has one positive value per model,
    and is normalized to sum to one.
    """
    mixture = _build_union_model(models)
    total_weight = sum(weights)
    probs = np.zeros(len(mixture.keys))
    for model, weight in zip(models, weights, strict=True):
        probs += weight / total_weight * np.exp(_score_union_ngrams(model, mixture))
    # Some toolkits assign a nonzero probability to the sentence start.
    probs[mixture.last_words == mixture.word_to_id[SENTENCE_START]] = 0
    unigram_nodes = mixture.get_node_slice(1)
    probs[unigram_nodes] /= probs[unigram_nodes].sum()
    probs[ROOT] = 1
    mixture.log_probs = np.log(np.maximum(probs, np.exp(LOG_ZERO))).astype(np.float32)
    recompute_backoffs(mixture)
    return mixture


def tune_interpolation_weights(models: Sequence[NgramModel], text: TokenizedText) -> list[float]:
    """Return the mixture weights of `models` that maximize the likelihood of `text`, estimated by EM.

    Words that are OOV in every model are ignored.
    """
    probs = np.exp([compute_word_log_probs(model, text) for model in models])
    probs = probs[:, probs.any(axis=0)]
    weights = np.full(len(models), 1 / len(models))
    for _ in range(_MAX_ITERATIONS):
        previous_weights = weights
        weights = weights * (probs / (weights @ probs)).mean(axis=1)
        if np.abs(weights - previous_weights).max() < _CONVERGENCE_TOLERANCE:
            break
    return weights.tolist()


def _build_union_model(models: Sequence[NgramModel]) -> NgramModel:
    """Return a model with the words and n-grams of all `models`, and placeholder probabilities."""
    word_to_id: dict[str, int] = {}
    tables_by_order: list[list[Ngrams]] = [[] for _ in range(max(model.order for model in models))]
    for model in models:
        union_ids = np.array([word_to_id.setdefault(word, len(word_to_id)) for word in model.words], np.int32)
        for tables, ngrams in zip(tables_by_order, model.to_ngrams(), strict=False):
            tables.append(ngrams._replace(words=union_ids[ngrams.words]))
    return NgramModel.build(list(word_to_id), [concatenate_ngrams(tables) for tables in tables_by_order])


def _score_union_ngrams(model: NgramModel, union: NgramModel) -> np.ndarray:
    """Return the conditional log probability under `model` of each node of `union`."""
    word_ids = np.array([model.word_to_id.get(word, OOV_ID) for word in union.words])[union.last_words]
    log_probs = np.zeros(len(word_ids))
    model_nodes = np.full(len(word_ids), ROOT)
    histories = union.histories
    for order in range(1, union.order + 1):
        nodes = union.get_node_slice(order)
        log_probs[nodes], model_nodes[nodes] = score_open_vocabulary(
            model, model_nodes[histories[nodes]], word_ids[nodes]
        )
    return log_probs
