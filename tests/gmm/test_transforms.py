import numpy as np
import pytest

from hybrid.core.ragged import Ragged
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.mle import accumulate_gmm_stats, update_gmm
from hybrid.gmm.transforms import FmllrEstimator, apply_affine_transform, estimate_lda, estimate_mllt
from tests.gmm.random_models import DIM, make_random_gmm, sample_frames

IDENTITY = np.eye(DIM, DIM + 1, dtype=np.float32)


def test_lda_finds_discriminative_direction():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=5000)
    frames = rng.standard_normal((5000, 3)) * [9, 0.5, 1]
    frames[:, 1] += 2 * labels
    batches = [(frames[:900], labels[:900]), (frames[900:], labels[900:])]
    (direction,) = estimate_lda(batches, class_count=2, output_dim=1)
    np.testing.assert_allclose(np.abs(direction), [0, 2, 0], atol=0.1)


def test_mllt_removes_correlation_shared_by_all_pdfs():
    rng = np.random.default_rng(0)
    frames, pdfs = sample_frames(make_random_gmm(rng, [1] * 8), 20_000, rng)
    frames = frames @ (np.eye(DIM) + 0.4 * rng.standard_normal((DIM, DIM))).astype(np.float32)
    for _ in range(15):
        initial_gmm = AmDiagGmm.from_global_stats(8, frames)
        stats, _ = accumulate_gmm_stats(initial_gmm, frames, Ragged.group_indices(pdfs, 8))
        gmm = update_gmm(initial_gmm, stats, smoothing_frames=0)
        frames = frames @ estimate_mllt(gmm, frames, pdfs).T
    assert max(np.abs(np.corrcoef(frames[pdfs == pdf].T) - np.eye(DIM)).max() for pdf in range(8)) < 0.1


def estimate_fmllr_on_perturbed_frames(frame_count):
    """Return the original frames, their copy under a random affine transform, and its fMLLR transform."""
    rng = np.random.default_rng(0)
    gmm = make_random_gmm(rng, [2] * 10)
    frames, pdfs = sample_frames(gmm, frame_count, rng)
    perturbation = (IDENTITY + 0.1 * rng.standard_normal((DIM, DIM + 1))).astype(np.float32)
    perturbed_frames = apply_affine_transform(perturbation, frames)
    estimator = FmllrEstimator(gmm, np.ones(10, bool), prior_frames=100)
    transform = estimator.identity
    for _ in range(4):
        transform = estimator.update_transform(transform, perturbed_frames, pdfs, np.ones(frame_count))
    return frames, perturbed_frames, transform


def test_fmllr_inverts_affine_perturbation():
    frames, perturbed_frames, transform = estimate_fmllr_on_perturbed_frames(20_000)
    assert np.abs(apply_affine_transform(transform, perturbed_frames) - frames).mean() < 0.03


@pytest.mark.parametrize(("frame_count", "tolerance"), [(2, 0.15), (0, 1e-4)])
def test_fmllr_with_few_frames_stays_near_identity(frame_count, tolerance):
    *_, transform = estimate_fmllr_on_perturbed_frames(frame_count)
    np.testing.assert_allclose(transform, IDENTITY, atol=tolerance)
