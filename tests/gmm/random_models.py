"""Random GMMs, and frames sampled from them."""

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.gmm.diag_gmm import AmDiagGmm

DIM = 5


def make_random_gmm(rng, gaussians_per_pdf):
    shape = (sum(gaussians_per_pdf), DIM)
    counts = rng.uniform(50, 100, shape[0])
    means = rng.normal(0, 3, shape)
    variances = rng.uniform(0.2, 2, shape)
    return AmDiagGmm(compute_row_splits(gaussians_per_pdf), counts, means, variances)


def sample_frames(gmm, frame_count, rng):
    """Return `frame_count` frames drawn from `gmm`, and the pdf of each."""
    gaussians = rng.choice(len(gmm.counts), frame_count, p=gmm.counts / gmm.counts.sum())
    noise = rng.standard_normal((frame_count, DIM))
    frames = gmm.means[gaussians] + np.sqrt(gmm.variances[gaussians]) * noise
    return frames.astype(np.float32), gmm.gaussian_to_pdf[gaussians]
