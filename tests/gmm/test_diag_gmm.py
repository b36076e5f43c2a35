import numpy as np

from tests.gmm.random_models import DIM, make_random_gmm


def test_gmm_scores_and_best_gaussians_match_density_formula():
    rng = np.random.default_rng(0)
    gmm = make_random_gmm(rng, [1, 2, 7, 40])
    frames = rng.normal(0, 6, (171, DIM)).astype(np.float32)
    squared_distances = (frames[:, None] - gmm.means) ** 2 / gmm.variances
    log_weights = np.log(gmm.counts / gmm.sum_by_pdf(gmm.counts)[gmm.gaussian_to_pdf])
    gaussian_scores = log_weights - 0.5 * (squared_distances + np.log(2 * np.pi * gmm.variances)).sum(axis=2)

    expected_scores = np.logaddexp.reduceat(gaussian_scores, gmm.offsets[:-1], axis=1)
    scores = np.concatenate(list(gmm.iterate_scores(frames)))
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5, atol=1e-4)

    pdfs = rng.integers(4, size=len(frames))
    is_in_pdf = gmm.gaussian_to_pdf == pdfs[:, None]
    expected_gaussians = np.where(is_in_pdf, gaussian_scores, -np.inf).argmax(axis=1)
    np.testing.assert_array_equal(gmm.find_best_gaussians(frames, pdfs), expected_gaussians)
