"""Maximum-likelihood estimation of GMMs by EM, and mixing up by splitting Gaussians."""

import numpy as np

from hybrid.core.batching import split_by_size
from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.execution.parallel_map import map_shards
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.kernels import GmmAccumulator, accumulate_pdf_stats, allocate_frame_block

FRAMES_PER_NEW_GAUSSIAN = 20
_MIN_GAUSSIAN_OCCUPANCY = 3  # in frames; a Gaussian with less is removed, unless it has its pdf's maximum
_VARIANCE_FLOOR = 1e-3
_ALLOCATION_POWER = 0.25
_PERTURB_FACTOR = 0.2  # the offset of a split Gaussian's means, in standard deviations
_SHARD_FRAMES = 50_000


def accumulate_gmm_stats(
    gmm: AmDiagGmm, frames: np.ndarray, frames_by_pdf: Ragged
) -> tuple[GmmAccumulator, float]:
    """Run the E-step, and return the statistics and the mean log-likelihood per frame.

    `frames` has shape (time, dim). Row p of `frames_by_pdf` has the indices of the frames aligned to pdf p.
    """
    packed_gmm = gmm.packed
    shape = gmm.means.shape

    def accumulate_shard(pdfs: range) -> tuple[list[np.ndarray], float]:
        # Only the rows of `pdfs` are written, and the other zero pages are never mapped.
        stats = GmmAccumulator(np.zeros(shape[0]), np.zeros(shape), np.zeros(shape))
        block = allocate_frame_block(packed_gmm)
        log_likelihood = sum(
            accumulate_pdf_stats(packed_gmm, block, pdf, frames, frames_by_pdf[pdf], stats) for pdf in pdfs
        )
        gaussians = slice(gmm.offsets[pdfs.start], gmm.offsets[pdfs.stop])
        return [array[gaussians].copy() for array in stats], log_likelihood

    shards = split_by_size(frames_by_pdf.lengths.tolist(), _SHARD_FRAMES)
    shard_stats, log_likelihoods = zip(*map_shards(accumulate_shard, shards), strict=True)
    stats = GmmAccumulator(*(np.concatenate(arrays) for arrays in zip(*shard_stats, strict=True)))
    return stats, sum(log_likelihoods) / len(frames_by_pdf.values)


def update_gmm(gmm: AmDiagGmm, stats: GmmAccumulator, smoothing_frames: float) -> AmDiagGmm:
    """Run the M-step on `stats`, and return the updated `gmm` without its low-occupancy Gaussians.

    A Gaussian with fewer than `_MIN_GAUSSIAN_OCCUPANCY` frames is removed, unless it has its pdf's maximum.
    Each variance is smoothed toward its pdf's pooled variance, and that toward the global one, with a weight
    of `smoothing_frames` frames. With little data, this keeps a Gaussian from overfitting a few speakers.
    """
    pdfs = gmm.gaussian_to_pdf
    counts = np.maximum(stats.counts, 1e-10)[:, None]
    has_enough_frames = stats.counts >= _MIN_GAUSSIAN_OCCUPANCY
    means = np.where(has_enough_frames[:, None], stats.sums / counts, gmm.means)
    scatters = np.where(
        has_enough_frames[:, None], stats.squared_sums - stats.sums * means, gmm.variances * counts
    )

    global_variance = scatters.sum(axis=0) / counts.sum()
    pdf_scatters = gmm.sum_by_pdf(scatters) + smoothing_frames * global_variance
    pdf_variances = pdf_scatters / (gmm.sum_by_pdf(counts) + smoothing_frames)
    variances = (scatters + smoothing_frames * pdf_variances[pdfs]) / (counts + smoothing_frames)
    is_pdf_observed = gmm.sum_by_pdf(stats.counts)[pdfs] >= _MIN_GAUSSIAN_OCCUPANCY
    variances = np.where(is_pdf_observed[:, None], np.maximum(variances, _VARIANCE_FLOOR), gmm.variances)

    max_counts = np.maximum.reduceat(stats.counts, gmm.offsets[:-1])
    is_kept = has_enough_frames | (stats.counts == max_counts[pdfs])
    offsets = compute_row_splits(gmm.sum_by_pdf(is_kept.astype(np.int64)))
    return AmDiagGmm(offsets, counts[is_kept, 0], means[is_kept], variances[is_kept])


def split_gaussians(gmm: AmDiagGmm, target_gaussian_count: int, rng: np.random.Generator) -> AmDiagGmm:
    """Mix `gmm` up toward `target_gaussian_count`, splitting each Gaussian at most once.

    Each pdf that is below its target splits its highest-occupancy Gaussians. `rng` draws the signs of the
    perturbations of the means.
    """
    pdfs = gmm.gaussian_to_pdf
    pdf_targets = _compute_split_targets(gmm.sum_by_pdf(gmm.counts), target_gaussian_count)
    split_counts = pdf_targets - np.diff(gmm.offsets)
    occupancy_order = np.lexsort((-gmm.counts, pdfs))  # descending within each pdf
    ranks_in_pdf = np.arange(len(gmm.counts)) - gmm.offsets[pdfs]
    copy_counts = np.ones(len(gmm.counts), np.int64)
    copy_counts[occupancy_order[ranks_in_pdf < split_counts[pdfs]]] = 2

    counts = np.repeat(gmm.counts / copy_counts, copy_counts)
    means = np.repeat(gmm.means, copy_counts, axis=0)
    variances = np.repeat(gmm.variances, copy_counts, axis=0)
    first_copies = compute_row_splits(copy_counts)[:-1][copy_counts == 2]
    signs = rng.choice([-1, 1], means[first_copies].shape)
    perturbations = _PERTURB_FACTOR * np.sqrt(variances[first_copies]) * signs
    means[first_copies] += perturbations
    means[first_copies + 1] -= perturbations
    return AmDiagGmm(compute_row_splits(gmm.sum_by_pdf(copy_counts)), counts, means, variances)


def _compute_split_targets(pdf_occupancies: np.ndarray, target_gaussian_count: int) -> np.ndarray:
    """Allocate `target_gaussian_count` Gaussians in proportion to `pdf_occupancies**_ALLOCATION_POWER`.

    A pdf gets at least one Gaussian, and otherwise at most one per FRAMES_PER_NEW_GAUSSIAN frames. The
    proportionality constant is found by bisection.
    """
    weights = pdf_occupancies**_ALLOCATION_POWER
    max_counts = np.maximum(1, pdf_occupancies // FRAMES_PER_NEW_GAUSSIAN)

    def allocate_gaussians(scale: float) -> np.ndarray:
        return np.clip(np.rint(scale * weights), 1, max_counts)

    min_scale = 0.0
    max_scale = float(target_gaussian_count)
    for _ in range(40):
        scale = (min_scale + max_scale) / 2
        if allocate_gaussians(scale).sum() <= target_gaussian_count:
            min_scale = scale
        else:
            max_scale = scale
    return allocate_gaussians(min_scale).astype(np.int64)
