"""Forced alignment of given word sequences, to compute their acoustic and graph costs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid.graph.training_graphs import compile_training_graphs
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lattice.forward_backward import LatticeScales, find_shortest_path
from hybrid.lattice.nbest_rescoring import compute_ngram_log_probs
from hybrid.lm.ngram import NgramModel
from hybrid.scoring.error_analysis import PathCosts, Words
from hybrid.search.beam_search import BeamSearch
from hybrid.search.token_passing import BeamSearchConfig

_FORCED_BEAM = 100.0
_FORCED_LATTICE_BEAM = 0.01
_FORCED_MAX_ACTIVE = 10_000


@dataclass(frozen=True)
class ForcedScorer:
    """Computes the cost that a word sequence would have in the decoding graph of `lang` and `lm`."""

    transition_model: TransitionModel
    lang: Lang
    lm: NgramModel
    weights: LatticeScales

    @functools.cached_property
    def graph_vocabulary(self) -> set[str]:
        """The words that are in both the lexicon and the LM, and therefore in the graph."""
        lexicon_words = {self.lang.words[word_id] for word_id in self.lang.pronunciation_word_ids.tolist()}
        return lexicon_words & set(self.lm.words)

    def find_best_path(self, words: Sequence[str], scores: np.ndarray) -> np.ndarray | None:
        """Return the lattice arcs of the best alignment of `words`, or None if there are too few frames.

        `scores` are log-likelihoods of shape (output_frames, pdf_count).
        """
        (graph,) = compile_training_graphs([self.lang.words_to_ids(words)], self.lang, self.transition_model)
        beams = BeamSearchConfig(
            acoustic_scale=1 / self.weights.lm_weight,
            beam=_FORCED_BEAM,
            lattice_beam=_FORCED_LATTICE_BEAM,
            max_active=_FORCED_MAX_ACTIVE,
            min_active=0,
        )
        search = BeamSearch.get_thread_local()
        search.init_decoding(graph, beams)
        search.advance_decoding(scores)
        if not search.reached_final:
            return None
        lattice = search.get_raw_lattice()
        return lattice.arcs[find_shortest_path(lattice, self.weights)]

    def compute_costs(self, scores: np.ndarray, words: Words) -> PathCosts:
        """Return the scaled acoustic cost and the graph cost of `words`; lower is better.

        `scores` are log-likelihoods of shape (output_frames, pdf_count). Both costs are infinite if a
        word is OOV or the alignment fails.
        """
        arcs = self.find_best_path(words, scores) if self.graph_vocabulary.issuperset(words) else None
        if arcs is None:
            return PathCosts(math.inf, math.inf)
        lm_cost = self.weights.word_penalty * len(words) - compute_ngram_log_probs(self.lm, [words])[0]
        acoustic_cost = arcs["acoustic"].sum(dtype=np.float64) / self.weights.lm_weight
        return PathCosts(acoustic_cost, arcs["graph"].sum(dtype=np.float64) + lm_cost)
