"""`WordLattice`: a compact lattice together with its vocabulary and scales, for use from Python."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import HybridError
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import LatticeScales, compute_arc_posteriors, get_path_words
from hybrid.lattice.graphviz import format_dot_lines
from hybrid.lattice.nbest import iterate_nbest
from hybrid.lattice.nbest_rescoring import compute_lattice_lm_log_probs, rescore_nbest_paths
from hybrid.lattice.ngram_rescoring import NgramRescorer
from hybrid.lattice.oracle import find_oracle_path
from hybrid.lm.ngram import NgramModel


class Hypothesis(NamedTuple):
    """The words of one lattice path, and its total cost under the lattice's scales. Lower is better."""

    words: tuple[str, ...]
    cost: float

    @property
    def text(self) -> str:
        """The words, separated by spaces."""
        return " ".join(self.words)


class OraclePath(NamedTuple):
    """The words of the lattice path that is closest to a reference, and their edit distance to it."""

    words: tuple[str, ...]
    error_count: int


class LatticeArc(NamedTuple):
    """One arc of a word lattice. Its costs are unscaled negative log probabilities.

    As in Kaldi, arcs are not word-aligned: an arc's frames need not be those of its word.

    Attributes:
        source: The source state. States are numbered topologically, from the start state 0.
        target: The target state. The highest-numbered state is the only final one.
        word: The word, or None for an epsilon arc, such as those into the final state.
        start_frame: The first output frame.
        frame_count: The number of output frames.
        graph_cost: The cost of the LM, the pronunciation and the HMM transitions.
        acoustic_cost: The negated sum of the acoustic scores.
        posterior: The probability that a path takes this arc, under the lattice's scales.
    """

    source: int
    target: int
    word: str | None
    start_frame: int
    frame_count: int
    graph_cost: float
    acoustic_cost: float
    posterior: float


@dataclass(frozen=True, eq=False)
class WordLattice:
    """The competing hypotheses for one utterance.

    A path costs `graph_cost + acoustic_cost / lm_weight + word_penalty * word_count`; lower is better.

    Attributes:
        compact_lattice: The arcs, with word ids and transition ids.
        vocabulary: The word of each word id. Id 0 is epsilon.
        scales: The `lm_weight` and `word_penalty`.
        frame_shift_s: The seconds per output frame.
    """

    compact_lattice: CompactLattice = field(repr=False)
    vocabulary: Sequence[str] = field(repr=False)
    scales: LatticeScales
    frame_shift_s: float

    def find_best_path(self) -> Hypothesis:
        """Return the hypothesis with the lowest cost."""
        return self.find_nbest(1)[0]

    def find_nbest(self, count: int) -> list[Hypothesis]:
        """Return up to `count` hypotheses, in order of increasing cost."""
        _require_positive_count(count)
        paths = itertools.islice(iterate_nbest(self.compact_lattice.lattice, self.scales), count)
        return [Hypothesis(self._get_words(path), cost) for cost, path in paths]

    def find_oracle_path(self, reference: str | Sequence[str]) -> OraclePath:
        """Return the path with the fewest word errors against `reference`, a sentence or its words."""
        lattice = self.compact_lattice.lattice
        words = reference.split() if isinstance(reference, str) else reference
        lattice_word_ids = np.unique(lattice.arcs["word"]).tolist()
        word_to_id = {self.vocabulary[word_id]: word_id for word_id in lattice_word_ids if word_id}
        reference_ids = np.array([word_to_id.get(word, -1) for word in words], np.int32)
        error_count, path, _ = find_oracle_path(lattice, reference_ids, self.scales)
        return OraclePath(self._get_words(path), int(error_count))

    def iterate_arcs(self) -> Iterator[LatticeArc]:
        """Yield all arcs, in order of their target state."""
        lattice = self.compact_lattice.lattice
        posteriors = compute_arc_posteriors(lattice, self.scales)
        for arc, posterior in zip(lattice.arcs, posteriors.tolist(), strict=True):
            start_frame = int(lattice.state_frames[arc["source"]])
            yield LatticeArc(
                source=int(arc["source"]),
                target=int(arc["target"]),
                word=self.vocabulary[arc["word"]] if arc["word"] else None,
                start_frame=start_frame,
                frame_count=int(lattice.state_frames[arc["target"]]) - start_frame,
                graph_cost=float(arc["graph"]),
                acoustic_cost=float(arc["acoustic"]),
                posterior=posterior,
            )

    def with_scales(self, lm_weight: float | None = None, word_penalty: float | None = None) -> Self:
        """Return this lattice with another `lm_weight` or `word_penalty`. None keeps the present value."""
        scales = LatticeScales(
            float(self.scales.lm_weight if lm_weight is None else lm_weight),
            float(self.scales.word_penalty if word_penalty is None else word_penalty),
        )
        if not (0 < scales.lm_weight < math.inf and math.isfinite(scales.word_penalty)):
            raise HybridError(f"the scales are {scales}. Pass finite values, and a positive lm_weight.")
        return replace(self, scales=scales)

    def rescore_nbest(
        self,
        scorer: Callable[[Sequence[Sequence[str]]], ArrayLike],
        weight: float = 0.5,
        count: int = 50,
        old_lm: NgramModel | None = None,
    ) -> Self:
        """Return a lattice of the `count` best paths, each with `-weight * scorer(words)` added to its cost.

        Args:
            scorer: Maps a list of word sequences to their natural-log probabilities, as a list, array or
                tensor of shape (sentences,). It is called once.
            weight: The weight of `scorer`.
            count: The maximum number of paths to rescore and keep.
            old_lm: The n-gram LM whose costs the lattice holds. If given, `weight` times its costs are
                subtracted, so that the two LMs are interpolated and a weight of 1 replaces it.
        """
        _require_positive_count(count)

        def compute_cost_deltas(sentences: Sequence[Sequence[str]]) -> np.ndarray:
            log_probs = to_numpy(scorer(sentences)).astype(np.float64)
            if log_probs.shape != (len(sentences),) or not np.isfinite(log_probs).all():
                raise HybridError(
                    f"scorer returned the shape {log_probs.shape} for {len(sentences)} sentences. "
                    "It must return one finite log probability per sentence."
                )
            if old_lm is None:
                return -log_probs
            return compute_lattice_lm_log_probs(old_lm, sentences) - log_probs

        nbest = rescore_nbest_paths(
            self.compact_lattice, self.scales, count, self.vocabulary, compute_cost_deltas
        )
        return replace(self, compact_lattice=nbest.to_lattice(weight))

    def rescore_ngram(self, old_lm: NgramModel, new_lm: NgramModel) -> Self:
        """Return this lattice with the costs of `old_lm` replaced by those of `new_lm` on every path."""
        rescorer = NgramRescorer(old_lm, new_lm, list(self.vocabulary))
        return replace(self, compact_lattice=rescorer(self.compact_lattice))

    def to_dot(self, min_posterior: float = 0.0) -> str:
        """Return a Graphviz drawing of the best path and the arcs that reach `min_posterior`."""
        lattice = self.compact_lattice.lattice
        return "\n".join(format_dot_lines(lattice, self.vocabulary, self.scales, min_posterior))

    def _get_words(self, path: np.ndarray) -> tuple[str, ...]:
        word_ids = get_path_words(self.compact_lattice.lattice, path)
        return tuple(self.vocabulary[word_id] for word_id in word_ids)


def _require_positive_count(count: int) -> None:
    if count < 1:
        raise HybridError(f"count is {count}. Pass at least 1.")
