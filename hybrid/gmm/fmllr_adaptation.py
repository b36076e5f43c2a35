"""Speaker adaptation with one fMLLR transform per speaker."""

from collections.abc import Sequence

import numpy as np

from hybrid.core.ragged import Ragged, expand_ranges
from hybrid.execution.parallel_map import map_in_threads
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.transforms import FmllrEstimator, apply_affine_transform
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.phones import PhoneSet
from hybrid.lattice.forward_backward import PdfPosteriors

PRIOR_FRAMES = 100
_MAX_FRAMES_PER_SPEAKER = 30_000  # five minutes suffice for a transform; longer data is subsampled uniformly


def make_speech_pdf_mask(transition_model: TransitionModel) -> np.ndarray:
    """Return a mask over the pdfs of `transition_model` that is false for silence and spoken noise."""
    pdfs = transition_model.transition_id_to_pdf[1:]
    phones = transition_model.transition_id_to_phone[1:]
    is_speech = np.zeros(transition_model.tree.pdf_count, bool)
    is_speech[pdfs] = PhoneSet(transition_model.phones).is_speech[phones]
    return is_speech


def alignment_to_posteriors(pdfs: np.ndarray) -> PdfPosteriors:
    """Return posteriors of 1 for the alignment `pdfs`, which has one pdf per frame."""
    return PdfPosteriors(np.arange(len(pdfs)), pdfs, np.ones(len(pdfs)))


class FmllrAdapter:
    """Maintain each speaker's fMLLR transform, initially the identity, and the transformed features.

    Args:
        unadapted_features: One (time, dim) row per utterance.
        speakers: The speaker id of each utterance.

    Attributes:
        features: The adapted features, which `update_transforms` overwrites in place.
    """

    def __init__(self, unadapted_features: Ragged, speakers: Sequence[str]) -> None:
        unique_speakers, speaker_indices = np.unique(speakers, return_inverse=True)
        self._utterances_by_speaker = Ragged.group_indices(speaker_indices, len(unique_speakers))
        self._transforms: dict[int, np.ndarray] = {}
        self._unadapted_features = unadapted_features
        self.features = Ragged(unadapted_features.values.copy(), unadapted_features.offsets)

    def update_transforms(
        self,
        gmm: AmDiagGmm,
        transition_model: TransitionModel,
        posteriors: Sequence[PdfPosteriors],
        iteration_count: int = 1,
    ) -> None:
        """Run `iteration_count` EM iterations on each speaker's transform, and update `features`.

        `posteriors` has one element per utterance, over the pdfs of `gmm` and `transition_model`.
        """
        estimator = FmllrEstimator(gmm, make_speech_pdf_mask(transition_model), PRIOR_FRAMES)
        frames = self._unadapted_features.values
        offsets = self._unadapted_features.offsets

        def adapt_speaker(speaker_index: int) -> None:
            utterances = self._utterances_by_speaker[speaker_index]
            rows = np.concatenate([posteriors[index].frames + offsets[index] for index in utterances])
            pdfs = np.concatenate([posteriors[index].pdfs for index in utterances])
            weights = np.concatenate([posteriors[index].weights for index in utterances])
            subset = slice(None, None, 1 + int(weights.sum()) // _MAX_FRAMES_PER_SPEAKER)
            transform = self._transforms.get(speaker_index, estimator.identity)
            for _ in range(iteration_count):
                transform = estimator.update_transform(
                    transform, frames[rows[subset]], pdfs[subset], weights[subset]
                )
            self._transforms[speaker_index] = transform
            starts = offsets[utterances]
            _, speaker_rows = expand_ranges(starts, offsets[utterances + 1] - starts)
            self.features.values[speaker_rows] = apply_affine_transform(transform, frames[speaker_rows])

        list(map_in_threads(adapt_speaker, range(len(self._utterances_by_speaker))))
