import numpy as np
import pytest

from hybrid.core.ragged import Ragged
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.mle import accumulate_gmm_stats, split_gaussians, update_gmm
from tests.gmm.random_models import DIM, make_random_gmm, sample_frames


@pytest.mark.parametrize("seed", range(5))
def test_em_increases_log_likelihood_monotonically_to_that_of_true_model(seed):
    rng = np.random.default_rng(seed)
    true_gmm = make_random_gmm(rng, [3, 1, 2])
    frames, pdfs = sample_frames(true_gmm, 6000, rng)
    frames_by_pdf = Ragged.group_indices(pdfs, 3)
    gmm = AmDiagGmm.from_global_stats(3, frames)
    for gaussian_count in (3, 6, 12, 18):
        gmm = split_gaussians(gmm, gaussian_count, rng)
        log_likelihoods = []
        for _ in range(10):
            stats, log_likelihood = accumulate_gmm_stats(gmm, frames, frames_by_pdf)
            gmm = update_gmm(gmm, stats, smoothing_frames=0)
            log_likelihoods.append(log_likelihood)
        assert np.diff(log_likelihoods).min() > -1e-5
    assert 15 <= len(gmm.counts) <= 18
    _, true_log_likelihood = accumulate_gmm_stats(true_gmm, frames, frames_by_pdf)
    assert log_likelihoods[-1] == pytest.approx(true_log_likelihood, abs=0.05)


def test_update_gmm_keeps_gaussian_of_unobserved_pdf():
    frames = np.random.default_rng(0).standard_normal((100, DIM)).astype(np.float32)
    initial_gmm = AmDiagGmm.from_global_stats(2, frames)
    stats, _ = accumulate_gmm_stats(initial_gmm, frames, Ragged.group_indices(np.zeros(100, int), 2))
    gmm = update_gmm(initial_gmm, stats, smoothing_frames=10)
    np.testing.assert_array_equal(gmm.variances[1], initial_gmm.variances[1])
    assert np.isfinite(next(gmm.iterate_scores(frames))).all()
