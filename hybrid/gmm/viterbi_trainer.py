"""Viterbi training of GMMs: EM updates, mixing up and periodic realignment."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.execution.progress import track_progress
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.forced_alignment import ForcedAligner
from hybrid.gmm.mle import accumulate_gmm_stats, split_gaussians, update_gmm
from hybrid.gmm.options import GmmOptions
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang

_MIXUP_ITERATION_FRACTION = 0.7  # the remaining iterations let the last splits converge
_TRANSFORM_UPDATE_FRACTIONS = (0.05, 0.1, 0.2, 0.4)  # of the iteration count

log = logging.getLogger(__name__)


class ViterbiTrainer:
    """Train a GMM, initialized from `alignments` with one Gaussian per pdf.

    Attributes:
        transition_model: The transition model. `train` replaces it with a re-estimated one.
        features: One (time, dim) row per utterance.
        alignments: One row of transition ids per utterance. Realignment overwrites them in place.
        gmm: The current model.
    """

    def __init__(
        self, transition_model: TransitionModel, features: Ragged, alignments: Ragged, options: GmmOptions
    ) -> None:
        self.transition_model = transition_model
        self.features = features
        self.alignments = alignments
        self._options = options
        pdf_count = transition_model.tree.pdf_count
        self._frames_by_pdf = Ragged.group_indices(self.pdf_alignments.values, pdf_count)
        self.gmm = AmDiagGmm.from_global_stats(pdf_count, features.values)
        self.reestimate_gmm()

    @property
    def pdf_alignments(self) -> Ragged:
        """The current alignments, with a pdf for each frame."""
        pdfs = self.transition_model.transition_id_to_pdf[self.alignments.values]
        return Ragged(pdfs, self.alignments.offsets)

    def reestimate_gmm(self) -> float:
        """Run one EM iteration, and return the mean log-likelihood per frame before the update."""
        stats, log_likelihood = accumulate_gmm_stats(self.gmm, self.features.values, self._frames_by_pdf)
        self.gmm = update_gmm(self.gmm, stats, self._options.variance_smoothing)
        return log_likelihood

    def train(
        self,
        transcripts: Sequence[np.ndarray],
        lang: Lang,
        target_gaussian_count: int,
        update_transform: Callable[[], None] | None = None,
    ) -> None:
        """Run all training iterations, then re-estimate the transition probabilities.

        Args:
            transcripts: The word ids of each utterance.
            lang: The lexicon for realignment.
            target_gaussian_count: The total number of Gaussians to mix up to.
            update_transform: Called at `_TRANSFORM_UPDATE_FRACTIONS` of the iteration count, to re-estimate
                MLLT or fMLLR and apply it to `features`.
        """
        aligner = ForcedAligner(transcripts, lang, self.transition_model)
        rng = np.random.default_rng(0)
        iteration_count = self._options.iterations
        mixup_iteration_count = int(_MIXUP_ITERATION_FRACTION * iteration_count)
        transform_iterations = {
            max(1, round(fraction * iteration_count)) for fraction in _TRANSFORM_UPDATE_FRACTIONS
        }
        pdf_count = self.gmm.pdf_count
        for iteration in track_progress(range(1, iteration_count + 1), "training"):
            if iteration % self._options.realign_every == 0:
                self._realign_utterances(aligner)
            if update_transform and iteration in transform_iterations:
                update_transform()
            log_likelihood = self.reestimate_gmm()
            log.info(
                "iteration %d: %d Gaussians, log-likelihood %.3f per frame",
                iteration,
                len(self.gmm.counts),
                log_likelihood,
            )
            if iteration <= mixup_iteration_count:
                added_count = (target_gaussian_count - pdf_count) * iteration // mixup_iteration_count
                self.gmm = split_gaussians(self.gmm, pdf_count + added_count, rng)
        self.transition_model = self.transition_model.with_estimated_transitions(self.alignments.values)

    def _realign_utterances(self, aligner: ForcedAligner) -> None:
        """Overwrite `alignments` with the output of `aligner`, except for utterances that fail to align."""
        for alignment, new_alignment in zip(self.alignments, aligner(self.gmm, self.features), strict=True):
            if new_alignment is not None:
                alignment[:] = new_alignment
        self._frames_by_pdf = Ragged.group_indices(self.pdf_alignments.values, self.gmm.pdf_count)
