"""Numba kernels that score diagonal Gaussians on blocks of frames, one frame per SIMD vector element."""

from typing import Any, NamedTuple

import numpy as np

from hybrid.core import simd
from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.core.simd import VECTOR_WIDTH

_MIN_POSTERIOR = 1e-4  # smaller Gaussian posteriors are not accumulated
_CACHE_LINE_BYTES = 64


class PackedGmm(NamedTuple):
    """GMM parameters in the layout of the kernels.

    The weighted log-likelihood of frame x under Gaussian g is
    `gconsts[g] - sum((x * coefficients[g, :, 0] + coefficients[g, :, 1]) ** 2)`.
    Pdf p has the Gaussians `offsets[p]:offsets[p + 1]`.
    """

    offsets: np.ndarray
    coefficients: np.ndarray
    gconsts: np.ndarray
    max_gaussians_per_pdf: int


class FrameBlock(NamedTuple):
    """One thread's buffers for scoring VECTOR_WIDTH frames at once.

    Attributes:
        frames: The transposed features, of shape (dim, VECTOR_WIDTH).
        gaussian_scores: Scores of one pdf's Gaussians, of shape (max_gaussians_per_pdf, VECTOR_WIDTH).
        frame_scores: One value per frame, of shape (VECTOR_WIDTH,).
    """

    frames: np.ndarray
    gaussian_scores: np.ndarray
    frame_scores: np.ndarray


class GmmAccumulator(NamedTuple):
    """Posterior-weighted statistics: `counts` (gaussians,), `sums` and `squared_sums` (gaussians, dim)."""

    counts: np.ndarray
    sums: np.ndarray
    squared_sums: np.ndarray


def allocate_frame_block(gmm: PackedGmm) -> FrameBlock:
    """Allocate the scoring buffers for `gmm` in one array that is aligned to a cache line."""
    dim = gmm.coefficients.shape[1]
    element_count = (dim + gmm.max_gaussians_per_pdf + 1) * VECTOR_WIDTH
    buffer = np.zeros(element_count + VECTOR_WIDTH, np.float32)  # with padding for the alignment
    aligned_start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    rows = buffer[aligned_start : aligned_start + element_count].reshape(-1, VECTOR_WIDTH)
    return FrameBlock(frames=rows[:dim], gaussian_scores=rows[dim:-1], frame_scores=rows[-1])


@jit_inline
def _load_frame(block: FrameBlock, block_offset: int, frame: np.ndarray) -> None:
    for dim_index in range(len(frame)):
        block.frames[dim_index, block_offset] = frame[dim_index]


@jit_inline
def load_frames(block: FrameBlock, frames: np.ndarray) -> None:
    """Copy `frames`, at most VECTOR_WIDTH rows of length dim, into `block`."""
    for block_offset in range(len(frames)):
        _load_frame(block, block_offset, frames[block_offset])


@jit_inline
def _load_indexed_frames(block: FrameBlock, frames: np.ndarray, frame_indices: np.ndarray) -> None:
    for block_offset in range(len(frame_indices)):
        _load_frame(block, block_offset, frames[frame_indices[block_offset]])


@jit_inline
def _score_gaussians(gmm: PackedGmm, pdf: int, block: FrameBlock) -> Any:
    """Fill `block.gaussian_scores` for `pdf`, and return the SIMD vector of each frame's maximum."""
    start = gmm.offsets[pdf]
    stop = gmm.offsets[pdf + 1]
    max_scores = simd.broadcast(-np.inf)
    for first in range(start, stop, 2):  # two independent Gaussians hide the multiply-add latency
        second = min(first + 1, stop - 1)
        first_coefficients = gmm.coefficients[first]
        second_coefficients = gmm.coefficients[second]
        first_distances = simd.broadcast(0)
        second_distances = simd.broadcast(0)
        for dim_index in range(len(block.frames)):
            values = simd.load(block.frames[dim_index])
            first_residuals = simd.multiply_add(
                values, first_coefficients[dim_index, 0], first_coefficients[dim_index, 1]
            )
            second_residuals = simd.multiply_add(
                values, second_coefficients[dim_index, 0], second_coefficients[dim_index, 1]
            )
            first_distances = simd.multiply_add(first_residuals, first_residuals, first_distances)
            second_distances = simd.multiply_add(second_residuals, second_residuals, second_distances)
        first_scores = gmm.gconsts[first] - first_distances
        second_scores = gmm.gconsts[second] - second_distances
        simd.store(block.gaussian_scores[first - start], first_scores)
        simd.store(block.gaussian_scores[second - start], second_scores)
        max_scores = simd.maximum(max_scores, simd.maximum(first_scores, second_scores))
    return max_scores


@jit_inline
def _score_pdf(gmm: PackedGmm, pdf: int, block: FrameBlock) -> Any:
    """Write the log-likelihoods of `pdf` to `block.frame_scores`.

    `block.gaussian_scores` receives the unnormalized Gaussian posteriors. Their sums are returned as a
    SIMD vector.
    """
    max_scores = _score_gaussians(gmm, pdf, block)
    posterior_sums = simd.broadcast(0)
    for component in range(gmm.offsets[pdf + 1] - gmm.offsets[pdf]):
        posteriors = simd.exp(simd.load(block.gaussian_scores[component]) - max_scores)
        simd.store(block.gaussian_scores[component], posteriors)
        posterior_sums = posterior_sums + posteriors
    simd.store(block.frame_scores, max_scores + simd.log(posterior_sums))
    return posterior_sums


@jit_inline
def score_pdf_column(gmm: PackedGmm, pdf: int, block: FrameBlock, scores: np.ndarray) -> None:
    """Write the log-likelihoods of the first `len(scores)` frames of `block` to `scores[:, pdf]`."""
    _score_pdf(gmm, pdf, block)
    for block_offset in range(len(scores)):
        scores[block_offset, pdf] = block.frame_scores[block_offset]


@jit_kernel
def score_all_pdfs(gmm: PackedGmm, block: FrameBlock, frames: np.ndarray, scores: np.ndarray) -> None:
    """Write the log-likelihoods of `frames` (time, dim) to `scores` (time, pdf_count)."""
    for start in range(0, len(frames), VECTOR_WIDTH):
        load_frames(block, frames[start : start + VECTOR_WIDTH])
        block_scores = scores[start : start + VECTOR_WIDTH]
        for pdf in range(len(gmm.offsets) - 1):
            score_pdf_column(gmm, pdf, block, block_scores)


@jit_inline
def _accumulate_frame(stats: GmmAccumulator, gaussian: int, frame: np.ndarray, posterior: float) -> None:
    sums = stats.sums[gaussian]
    squared_sums = stats.squared_sums[gaussian]
    stats.counts[gaussian] += posterior
    for dim_index in range(len(frame)):
        weighted_value = np.float64(posterior) * frame[dim_index]
        sums[dim_index] += weighted_value
        squared_sums[dim_index] += weighted_value * frame[dim_index]


@jit_kernel
def accumulate_pdf_stats(
    gmm: PackedGmm,
    block: FrameBlock,
    pdf: int,
    frames: np.ndarray,
    frame_indices: np.ndarray,
    stats: GmmAccumulator,
) -> float:
    """Add `frames[frame_indices]` to the `stats` of the Gaussians of `pdf`; return their log-likelihood."""
    first_gaussian = gmm.offsets[pdf]
    log_likelihood = 0.0
    for start in range(0, len(frame_indices), VECTOR_WIDTH):
        block_indices = frame_indices[start : start + VECTOR_WIDTH]
        _load_indexed_frames(block, frames, block_indices)
        posterior_sums = _score_pdf(gmm, pdf, block)
        for block_offset in range(len(block_indices)):
            log_likelihood += block.frame_scores[block_offset]
        for component in range(gmm.offsets[pdf + 1] - first_gaussian):
            simd.store(block.frame_scores, simd.load(block.gaussian_scores[component]) / posterior_sums)
            for block_offset in range(len(block_indices)):
                posterior = block.frame_scores[block_offset]
                if posterior > _MIN_POSTERIOR:
                    frame = frames[block_indices[block_offset]]
                    _accumulate_frame(stats, first_gaussian + component, frame, posterior)
    return log_likelihood


@jit_kernel
def select_best_gaussians(
    gmm: PackedGmm,
    block: FrameBlock,
    frames: np.ndarray,
    frame_indices: np.ndarray,
    row_splits: np.ndarray,
    best_gaussians: np.ndarray,
) -> None:
    """Write the most probable Gaussian of each frame's pdf to `best_gaussians`, of shape (time,).

    The `frames` of pdf p are those at `frame_indices[row_splits[p]:row_splits[p + 1]]`.
    """
    for pdf in range(len(row_splits) - 1):
        for start in range(row_splits[pdf], row_splits[pdf + 1], VECTOR_WIDTH):
            block_indices = frame_indices[start : min(start + VECTOR_WIDTH, row_splits[pdf + 1])]
            _load_indexed_frames(block, frames, block_indices)
            simd.store(block.frame_scores, _score_gaussians(gmm, pdf, block))
            for component in range(gmm.offsets[pdf + 1] - gmm.offsets[pdf]):
                for block_offset in range(len(block_indices)):
                    if block.gaussian_scores[component, block_offset] == block.frame_scores[block_offset]:
                        best_gaussians[block_indices[block_offset]] = gmm.offsets[pdf] + component
