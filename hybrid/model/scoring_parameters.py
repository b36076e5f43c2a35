"""The tuned parameters that convert a lattice to words with confidences."""

from typing import NamedTuple

import numpy as np

from hybrid.lattice.forward_backward import LatticeScales
from hybrid.scoring.confidence import calibrate_posteriors


class LatticeScoringParameters(NamedTuple):
    """The parameters of lattice scoring, normally tuned on a dev set.

    Attributes:
        lm_weight: The divisor of acoustic costs (Kaldi's LMWT).
        word_penalty: The word insertion penalty, a cost added for each word.
        mbr: Whether to use minimum Bayes risk decoding instead of the best path.
        confidence_slope: The slope of the logistic calibration from word posteriors to confidences.
        confidence_offset: The intercept of that calibration.
    """

    lm_weight: float
    word_penalty: float = 0.0
    mbr: bool = True
    confidence_slope: float = 1.0
    confidence_offset: float = 0.0

    @property
    def weights(self) -> LatticeScales:
        """The LM weight and the word penalty, as the lattice algorithms take them."""
        return LatticeScales(self.lm_weight, self.word_penalty)

    def compute_confidences(self, posteriors: np.ndarray) -> np.ndarray:
        """Return calibrated confidences in [0, 1] for word `posteriors` of shape (word_count,)."""
        return calibrate_posteriors(posteriors, self.confidence_slope, self.confidence_offset)
