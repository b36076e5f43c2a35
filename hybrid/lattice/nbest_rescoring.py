"""N-best rescoring of lattices with a model that scores complete sentences."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import LatticeScales, get_path_words
from hybrid.lattice.nbest import iterate_nbest, make_nbest_lattice
from hybrid.lm.ngram import NgramModel
from hybrid.lm.perplexity import compute_word_log_probs
from hybrid.lm.tokenized_text import TokenizedText

# Maps sentences to the cost that rescoring adds to each, shape (sentence_count,). Lower is better.
CostDeltaFunction = Callable[[Sequence[Sequence[str]]], np.ndarray]


class SentenceScorer(Protocol):
    """A language model that scores complete sentences. `is_pretrained` means that it used external data."""

    is_pretrained: bool

    def compute_log_probs(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the log probability of each of `sentences`, including the end-of-sentence token."""
        ...


@dataclass(frozen=True)
class RescoredNbest:
    """An n-best list with first-pass costs and rescoring deltas, which can be combined at any weight.

    Attributes:
        compact_lattice: The lattice that the list comes from.
        paths: The arc indices of each hypothesis.
        sentences: The words of each hypothesis.
        costs: The first-pass costs, in increasing order, shape (path_count,).
        cost_deltas: The costs that rescoring adds at weight 1, shape (path_count,).
    """

    compact_lattice: CompactLattice
    paths: Sequence[np.ndarray]
    sentences: Sequence[Sequence[str]]
    costs: np.ndarray
    cost_deltas: np.ndarray

    def find_best_sentence(self, weight: float) -> Sequence[str]:
        """Return the sentence with the lowest `costs + weight * cost_deltas`."""
        return self.sentences[int(np.argmin(self.costs + weight * self.cost_deltas))]

    def to_lattice(self, weight: float) -> CompactLattice:
        """Return a lattice of the n-best paths, with `weight * cost_deltas` added to their graph costs."""
        return make_nbest_lattice(self.compact_lattice, self.paths, weight * self.cost_deltas)


def rescore_nbest_paths(
    compact_lattice: CompactLattice,
    scales: LatticeScales,
    nbest: int,
    vocabulary: Sequence[str],
    compute_cost_deltas: CostDeltaFunction,
) -> RescoredNbest:
    """Extract up to `nbest` paths under `scales`, and score them with one call of `compute_cost_deltas`.

    `vocabulary` maps the lattice's word ids to words.
    """
    lattice = compact_lattice.lattice
    costs, paths = zip(*itertools.islice(iterate_nbest(lattice, scales), nbest), strict=True)
    sentences = [[vocabulary[word_id] for word_id in get_path_words(lattice, path)] for path in paths]
    return RescoredNbest(compact_lattice, paths, sentences, np.array(costs), compute_cost_deltas(sentences))


def compute_ngram_log_probs(lm: NgramModel, sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the log probability of each of `sentences`, including its end. OOV words contribute 0."""
    text = TokenizedText.from_sentences(sentences)
    word_log_probs = np.nan_to_num(compute_word_log_probs(lm, text), neginf=0)
    return np.add.reduceat(word_log_probs, compute_row_splits(text.lengths + 1)[:-1])


def compute_lattice_lm_log_probs(
    lm: NgramModel, sentences: Sequence[Sequence[str]], first_pass_lm: NgramModel | None = None
) -> np.ndarray:
    """Return the LM log probability that a lattice with the costs of `lm` holds for each of `sentences`.

    As in `NgramRescorer`, an OOV word has the probability of the unknown word or, if `lm` has none, that
    which `first_pass_lm` gave it.
    """
    text = TokenizedText.from_sentences(sentences)
    word_log_probs = compute_word_log_probs(lm, text, score_oov_as_unknown=True)
    if first_pass_lm is not None:
        first_pass_log_probs = compute_word_log_probs(first_pass_lm, text)
        word_log_probs = np.where(np.isfinite(word_log_probs), word_log_probs, first_pass_log_probs)
    sentence_starts = compute_row_splits(text.lengths + 1)[:-1]
    return np.add.reduceat(np.nan_to_num(word_log_probs, neginf=0), sentence_starts)
