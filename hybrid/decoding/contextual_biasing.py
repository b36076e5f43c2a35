"""Contextual biasing: the costs, grammar and word ids of phrases added to a compiled graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid.core.options import define_option
from hybrid.graph.fst import ARC_DTYPE, Fst
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lattice.forward_backward import LatticeScales, compute_backward_costs
from hybrid.lm.ngram import ROOT, NgramModel
from hybrid.search.raw_lattice import Lattice

Phrase = tuple[str, ...]

_FORBIDDEN_WORD_COST = 1e4
# A segment is rejected if its best phrase path costs this much more than its best unconstrained path.
_REJECTION_MARGIN = 4.0


@dataclass(frozen=True)
class BiasingOptions:
    """Options of contextual biasing."""

    boost: float | None = define_option(
        None,
        "biasing weight: 0.5 halves the LM cost of --phrases; auto is at most 0.5",
        minimum=0,
        less_than=1.001,
    )
    only: bool = define_option(False, "reject all speech that does not match --phrases")


def compute_phrase_costs(phrases: Sequence[Phrase], lm: NgramModel, boost: float | None) -> list[float]:
    """Return the biased cost (negative log-probability) of each of `phrases`.

    A phrase's cost under `lm` is capped at the median unigram cost, and multiplied by `1 - boost`.
    If `boost` is None the cost is halved, but not reduced below log(len(phrases)), so that a long
    phrase list does not dominate the rest of the vocabulary.
    """
    median_unigram_cost = -float(np.median(lm.log_probs[lm.get_node_slice(1)]))
    costs = []
    for phrase in phrases:
        cost = median_unigram_cost
        if all(word in lm.word_to_id for word in phrase):
            cost = min(-lm.score_sequence(ROOT, phrase), median_unigram_cost)
        if boost is None:
            costs.append(min(max(cost / 2, math.log(len(phrases))), cost))
        else:
            costs.append(cost * (1 - boost))
    return costs


def make_phrase_grammar(phrases: Sequence[Phrase], costs: Sequence[float], lang: Lang) -> Fst:
    """Return a prefix-tree acceptor of `phrases` over the word ids of `lang`.

    The `costs` of the phrases are pushed toward the start state.
    """
    prefix_to_state: dict[Phrase, int] = {(): 0}
    prefix_costs = [0.0]
    final_costs = [np.inf]
    arcs = []
    for cost, phrase in sorted(zip(costs, phrases, strict=True)):
        state = 0
        for prefix_length, word_id in enumerate(lang.words_to_ids(phrase).tolist(), 1):
            prefix = phrase[:prefix_length]
            if prefix not in prefix_to_state:
                prefix_to_state[prefix] = len(prefix_costs)
                arcs.append((state, prefix_to_state[prefix], word_id, word_id, cost - prefix_costs[state]))
                prefix_costs.append(cost)
                final_costs.append(np.inf)
            state = prefix_to_state[prefix]
        final_costs[state] = cost - prefix_costs[state]
    return Fst(np.array(arcs, ARC_DTYPE), np.array(final_costs, np.float32))


def get_single_word_phrase_ids(
    phrases: Sequence[Phrase], overrides: Sequence[Pronunciation], lang: Lang
) -> frozenset[int]:
    """Return the ids in `lang` of the single-word `phrases` whose pronunciations are not in `overrides`."""
    words = {phrase[0] for phrase in phrases if len(phrase) == 1} - {entry.word for entry in overrides}
    return frozenset(lang.word_to_id[word] for word in words if word in lang.word_to_id)


@dataclass(frozen=True)
class BiasingVocabulary:
    """The output symbols of a graph: the words of `lang`, followed by `biasing_words`.

    The biasing subgraph has separate word ids, so that LM rescoring does not change its costs.
    If `is_closed`, a result may contain only the biasing words and `allowed_lang_ids`, the ids in `lang` of
    single-word phrases. Those keep their LM context, which the subgraph lacks; without them, a sequence of
    such phrases that the LM predicts well would lose to its own unconstrained path and be rejected.
    """

    lang: Lang
    biasing_words: Sequence[str] = ()
    is_closed: bool = False
    allowed_lang_ids: frozenset[int] = frozenset()

    def get_word(self, word_id: int) -> str:
        """Return the word that the output label `word_id` denotes."""
        first_biasing_id = len(self.lang.words)
        if word_id < first_biasing_id:
            return self.lang.words[word_id]
        return self.biasing_words[word_id - first_biasing_id]

    def is_allowed(self, word_id: int) -> bool:
        """Return whether `word_id` may appear in a result."""
        return not self.is_closed or word_id >= len(self.lang.words) or word_id in self.allowed_lang_ids

    def resolve_word_ids(self, lattice: Lattice, scales: LatticeScales) -> Lattice | None:
        """Return `lattice` with one id per distinct word, and `_FORBIDDEN_WORD_COST` on disallowed words.

        Returns None if the best allowed path, under `scales`, costs over `_REJECTION_MARGIN` more than the
        best path.
        """
        if not self.biasing_words:
            return lattice
        first_biasing_id = len(self.lang.words)
        arcs = lattice.arcs.copy()
        word_ids = arcs["word"]  # a view: assignments modify `resolved_lattice`
        resolved_lattice = Lattice(arcs, lattice.state_frames)
        if self.is_closed:
            is_forbidden = (word_ids < first_biasing_id) & ~np.isin(word_ids, [0, *self.allowed_lang_ids])
            arcs["graph"][is_forbidden] += _FORBIDDEN_WORD_COST
            constrained_cost = compute_backward_costs(resolved_lattice, scales)[0]
            unconstrained_cost = compute_backward_costs(lattice, scales)[0]
            if constrained_cost > unconstrained_cost + _REJECTION_MARGIN:
                return None
        for biasing_id in np.unique(word_ids[word_ids >= first_biasing_id]).tolist():
            word_ids[word_ids == biasing_id] = self.lang.word_to_id.get(self.get_word(biasing_id), biasing_id)
        return resolved_lattice
