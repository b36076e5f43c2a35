"""Gaussians for non-speech, which extend the silence pdfs of a trained GMM."""

import numpy as np

from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.mle import accumulate_gmm_stats, split_gaussians, update_gmm

_NONSPEECH_WEIGHT = 0.3  # in the mixture of each silence pdf
_ITERATIONS = 12
_SMOOTHING_FRAMES = 20.0


def add_nonspeech_gaussians(
    gmm: AmDiagGmm, silence_pdfs: np.ndarray, frames: np.ndarray, gaussian_count: int
) -> AmDiagGmm:
    """Return `gmm` with a mixture of up to `gaussian_count` Gaussians added to each of `silence_pdfs`.

    The mixture is fitted to `frames`, the (time, dim) features of non-speech. Other pdfs are unchanged.
    """
    mixture = _fit_mixture(frames, gaussian_count)
    weights = mixture.counts / mixture.counts.sum() * _NONSPEECH_WEIGHT / (1 - _NONSPEECH_WEIGHT)
    added_counts = np.outer(gmm.sum_by_pdf(gmm.counts)[silence_pdfs], weights).ravel()
    positions = np.repeat(gmm.offsets[silence_pdfs + 1], len(weights))
    pdf_sizes = np.diff(gmm.offsets)
    pdf_sizes[silence_pdfs] += len(weights)
    repetitions = (len(silence_pdfs), 1)
    return AmDiagGmm(
        compute_row_splits(pdf_sizes),
        np.insert(gmm.counts, positions, added_counts),
        np.insert(gmm.means, positions, np.tile(mixture.means, repetitions), axis=0),
        np.insert(gmm.variances, positions, np.tile(mixture.variances, repetitions), axis=0),
    )


def _fit_mixture(frames: np.ndarray, gaussian_count: int) -> AmDiagGmm:
    """Return a GMM with one pdf, trained on `frames` (time, dim) by splitting and EM."""
    mixture = AmDiagGmm.from_global_stats(1, frames)
    frames_by_pdf = Ragged.from_rows([np.arange(len(frames))])
    rng = np.random.default_rng(0)
    for _ in range(_ITERATIONS):
        mixture = split_gaussians(mixture, gaussian_count, rng)
        stats, _ = accumulate_gmm_stats(mixture, frames, frames_by_pdf)
        mixture = update_gmm(mixture, stats, _SMOOTHING_FRAMES)
    return mixture
