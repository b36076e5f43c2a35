"""`hybrid.decoding.Decoder`: decoding any model's score matrix to words, an n-best list or a lattice."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import HybridError
from hybrid.core.options import apply_overrides
from hybrid.decoding.lattice_decoder import (
    determinize_raw_lattice,
    generate_raw_lattice,
    parse_search_options,
)
from hybrid.graph.hclg_graph import HclgGraph
from hybrid.lattice.forward_backward import LatticeScales
from hybrid.lattice.word_lattice import Hypothesis, WordLattice
from hybrid.model.asr_model import NETWORK_BEAMS, SUBSAMPLED_BEAMS

_INPUT_FRAME_SHIFT_S = 0.01
_MIN_SCORE = -1e6  # replaces -inf, so that path costs stay finite


class Decoder:
    """A beam search over `graph` for the scores of any acoustic model. It is thread-safe.

    Args:
        graph: From `hybrid.graph.build_graph`, `build_ctc_graph` or `load_graph`.
        frame_shift_s: The seconds per row of scores, which only sets the lattices' times. The default is
            0.01 for three-state HMMs, and 0.03 for the chain and CTC topologies.
        **search_options: `acoustic_scale`, `beam`, `lattice_beam`, `max_active` and `min_active`. The
            default `acoustic_scale` is 0.125 for three-state HMMs, and 1 for the other topologies. Its
            reciprocal is the LM weight of the results.
    """

    def __init__(
        self, graph: HclgGraph, *, frame_shift_s: float | None = None, **search_options: float
    ) -> None:
        if not isinstance(graph, HclgGraph):
            raise HybridError(
                f"graph has type {type(graph).__name__}. Pass an HclgGraph, such as build_graph returns."
            )
        subsampling_factor = graph.transition_model.subsampling_factor
        if frame_shift_s is None:
            frame_shift_s = _INPUT_FRAME_SHIFT_S * subsampling_factor
        if not 0 < frame_shift_s < math.inf:
            raise HybridError(f"frame_shift_s is {frame_shift_s}. Pass a positive number of seconds.")
        defaults = NETWORK_BEAMS if subsampling_factor == 1 else SUBSAMPLED_BEAMS._replace(acoustic_scale=1.0)
        self.graph = graph
        self.frame_shift_s = frame_shift_s
        self.beams = apply_overrides(defaults, parse_search_options(search_options))

    def decode_words(self, scores: ArrayLike) -> list[str]:
        """Return the words of the best path. `scores` are as in `decode_lattice`."""
        return list(self.decode_lattice(scores).find_best_path().words)

    def decode_nbest(self, scores: ArrayLike, count: int) -> list[Hypothesis]:
        """Return up to `count` distinct hypotheses within the lattice beam, in order of increasing cost.

        `scores` are as in `decode_lattice`.
        """
        return self.decode_lattice(scores).find_nbest(count)

    def decode_lattice(self, scores: ArrayLike) -> WordLattice:
        """Return the word lattice of one utterance.

        If no path reaches a final state of the graph, the lattice has the partial paths.

        Args:
            scores: An array or tensor of shape (frames, graph.score_dim), without padding. It has
                natural-log likelihoods or posteriors, so larger is better; -inf is allowed.

        Raises:
            HybridError: `scores` has another shape, no frames, NaN or +inf, or no path survived pruning.
        """
        raw_lattice = generate_raw_lattice(self.graph.graph, self.beams, [self._validate_scores(scores)])
        if raw_lattice is None:
            raise HybridError(
                f"no path survived pruning with beam={self.beams.beam}. "
                "Increase beam, and check that the scores match the graph."
            )
        return WordLattice(
            determinize_raw_lattice(raw_lattice, self.beams),
            self.graph.lang.words,
            LatticeScales(1 / self.beams.acoustic_scale),
            self.frame_shift_s,
        )

    def _validate_scores(self, scores: ArrayLike) -> np.ndarray:
        """Return `scores` as finite float32 values. The search kernels do not check bounds."""
        matrix = to_numpy(scores)
        score_dim = self.graph.score_dim
        if matrix.ndim != 2 or matrix.shape[1] != score_dim or not len(matrix):
            raise HybridError(
                f"scores has shape {matrix.shape}. Pass one utterance of shape (frames, {score_dim}), "
                "with at least one frame."
            )
        if matrix.dtype.kind not in "fi":
            raise HybridError(f"scores has dtype {matrix.dtype}. Pass floating-point log-probabilities.")
        matrix = matrix.astype(np.float32, copy=False)
        frame_maxima = matrix.max(axis=1)
        invalid_frames = np.flatnonzero(~np.isfinite(frame_maxima))
        if len(invalid_frames):
            frame = invalid_frames[0]
            raise HybridError(
                f"scores has the maximum {frame_maxima[frame]} in frame {frame}. "
                "Each frame needs a finite maximum and no NaN."
            )
        return np.maximum(matrix, np.float32(_MIN_SCORE))
