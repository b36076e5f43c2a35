"""Estimation of linear feature transforms for diagonal GMMs: LDA, MLLT and fMLLR (Gales, 1998 and 1999)."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from hybrid.core.jit import jit_kernel
from hybrid.gmm.diag_gmm import AmDiagGmm

_ROW_SWEEPS = 20
_CHUNK_FRAMES = 256


def estimate_lda(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], class_count: int, output_dim: int
) -> np.ndarray:
    """Return the (output_dim, input_dim) LDA projection, scaled to unit within-class variance.

    Each of `batches` has frames of shape (time, input_dim) and their labels in `range(class_count)`.
    """
    class_counts = np.zeros(class_count)
    class_sums = np.zeros((class_count, 1))
    scatter = np.zeros(1)
    for frames, labels in batches:
        class_counts += np.bincount(labels, minlength=class_count)
        batch_sums = [np.bincount(labels, weights=column, minlength=class_count) for column in frames.T]
        class_sums = class_sums + np.column_stack(batch_sums)
        scatter = scatter + frames.T @ frames
    frame_count = class_counts.sum()
    mean = class_sums.sum(axis=0) / frame_count
    class_mean_moment = (class_sums.T / np.maximum(class_counts, 1)) @ class_sums / frame_count
    within_covariance = scatter / frame_count - class_mean_moment
    between_covariance = class_mean_moment - np.outer(mean, mean)
    whitening = np.linalg.inv(np.linalg.cholesky(within_covariance + 1e-4 * np.eye(len(within_covariance))))
    _, eigenvectors = np.linalg.eigh(whitening @ between_covariance @ whitening.T)
    return (eigenvectors[:, ::-1][:, :output_dim].T @ whitening).astype(np.float32)


class AffineTransformStats(NamedTuple):
    """The sufficient statistics of MLLT and fMLLR.

    The auxiliary function of a transform W with rows w_i and square part A is
    `frame_count * log|det A| + sum_i (w_i k_i - w_i G_i w_i / 2)`.

    Attributes:
        frame_count: The total weight of the frames.
        linear: The vectors k_i, of shape (dim, columns).
        quadratic: The matrices G_i, of shape (dim, columns, columns).
    """

    frame_count: float
    linear: np.ndarray
    quadratic: np.ndarray

    def add_scaled(self, other: Self, scale: float = 1.0) -> AffineTransformStats:
        """Return the statistics `self + scale * other`."""
        return AffineTransformStats(
            self.frame_count + scale * other.frame_count,
            self.linear + scale * other.linear,
            self.quadratic + scale * other.quadratic,
        )


@functools.cache
def _make_packed_indices(dim: int) -> np.ndarray:
    """Return the (dim, dim) indices of a symmetric matrix's elements in its packed lower triangle."""
    rows, columns = np.indices((dim, dim))
    lower_rows = np.maximum(rows, columns)
    return lower_rows * (lower_rows + 1) // 2 + np.minimum(rows, columns)


@jit_kernel
def _compute_pair_products(vectors: np.ndarray, products: np.ndarray) -> None:
    """Write the packed outer product of each column of `vectors` (dim, time) to a column of `products`."""
    packed_index = 0
    for row in range(len(vectors)):
        for column in range(row + 1):
            for frame in range(vectors.shape[1]):
                products[packed_index, frame] = vectors[row, frame] * vectors[column, frame]
            packed_index += 1


def _compute_weighted_scatters(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (n, dim, dim) sums of the outer products of `vectors` (time, dim) under `weights` (time, n)."""
    packed_indices = _make_packed_indices(vectors.shape[1])
    packed_sums = np.zeros((packed_indices[-1, -1] + 1, weights.shape[1]))
    products = np.empty((len(packed_sums), _CHUNK_FRAMES), np.float32)
    for start in range(0, len(vectors), _CHUNK_FRAMES):
        chunk = vectors[start : start + _CHUNK_FRAMES].T.astype(np.float32, order="C")
        chunk_weights = weights[start : start + _CHUNK_FRAMES].astype(np.float32)
        _compute_pair_products(chunk, products)
        packed_sums += products[:, : chunk.shape[1]] @ chunk_weights
    return packed_sums.T[:, packed_indices]


def estimate_mllt(gmm: AmDiagGmm, frames: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
    """Return the (dim, dim) MLLT matrix, which the caller applies to the features and the means of `gmm`.

    `frames` has shape (time, dim), and `pdfs` has the aligned pdf of each frame.
    """
    dim = frames.shape[1]
    gaussians = gmm.find_best_gaussians(frames, pdfs)
    scatters = _compute_weighted_scatters(frames - gmm.means[gaussians], 1 / gmm.variances[gaussians])
    stats = AffineTransformStats(len(frames), np.zeros((dim, dim)), scatters + np.eye(dim))
    return _maximize_auxiliary_function(stats, np.eye(dim))


def _append_ones(frames: np.ndarray) -> np.ndarray:
    return np.column_stack([frames, np.ones(len(frames), frames.dtype)])


def apply_affine_transform(transform: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Apply `transform` (dim, dim + 1), whose last column is the bias, to `frames` (time, dim)."""
    return frames @ transform[:, :-1].T + transform[:, -1]


class FmllrEstimator:
    """Estimate the affine transform that maximizes the likelihood of one speaker's frames under a GMM.

    The statistics are smoothed with their expectation under the GMM itself, whose optimum is the identity.
    A speaker with only seconds of speech therefore gets a transform near the identity.

    Args:
        gmm: The model to adapt the features to.
        is_speech_pdf: A mask of the pdfs whose frames are used. Silence carries little speaker information.
        prior_frames: The weight of the smoothing statistics, in frames.
    """

    def __init__(self, gmm: AmDiagGmm, is_speech_pdf: np.ndarray, prior_frames: float) -> None:
        self._gmm = gmm
        self._is_speech_pdf = is_speech_pdf
        self._prior_frames = prior_frames
        self._means = gmm.means.astype(np.float32)
        self._precisions = (1 / gmm.variances).astype(np.float32)

        speech_counts = gmm.counts * is_speech_pdf[gmm.gaussian_to_pdf]
        weights = speech_counts / speech_counts.sum()
        self._prior_stats = self._accumulate_stats(self._means, np.arange(len(weights)), weights)
        diagonal = np.arange(gmm.means.shape[1])
        variance_terms = (self._precisions * weights[:, None]).T @ gmm.variances
        self._prior_stats.quadratic[:, diagonal, diagonal] += variance_terms
        _ = gmm.packed  # compute the cached property here, so that the threads don't each compute it

    @property
    def identity(self) -> np.ndarray:
        """The identity transform, of shape (dim, dim + 1)."""
        dim = self._means.shape[1]
        return np.eye(dim, dim + 1, dtype=np.float32)

    def _accumulate_stats(
        self, frames: np.ndarray, gaussians: np.ndarray, weights: np.ndarray
    ) -> AffineTransformStats:
        extended_frames = _append_ones(frames)
        weighted_precisions = self._precisions[gaussians] * weights.astype(np.float32)[:, None]
        linear = (weighted_precisions * self._means[gaussians]).T @ extended_frames
        quadratic = _compute_weighted_scatters(extended_frames, weighted_precisions)
        return AffineTransformStats(float(weights.sum()), linear.astype(np.float64), quadratic)

    def update_transform(
        self, transform: np.ndarray, frames: np.ndarray, pdfs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the result of one EM iteration from `transform`, of shape (dim, dim + 1).

        `frames` (n, dim) are untransformed. `pdfs` and `weights` have each one's pdf and its posterior.
        """
        is_speech = self._is_speech_pdf[pdfs]
        speech_frames = frames[is_speech]
        adapted_frames = apply_affine_transform(transform, speech_frames)
        gaussians = self._gmm.find_best_gaussians(adapted_frames, pdfs[is_speech])
        stats = self._accumulate_stats(speech_frames, gaussians, weights[is_speech])
        smoothed_stats = stats.add_scaled(self._prior_stats, self._prior_frames)
        return _maximize_auxiliary_function(smoothed_stats, transform)


def _maximize_auxiliary_function(stats: AffineTransformStats, initial_transform: np.ndarray) -> np.ndarray:
    transform = initial_transform.astype(np.float64)
    inverse_quadratic = np.linalg.inv(stats.quadratic)
    cofactors = np.linalg.inv(transform[:, : len(transform)]).T.copy()
    least_squares_rows = (inverse_quadratic @ stats.linear[:, :, None])[:, :, 0]
    _update_rows(transform, cofactors, inverse_quadratic, least_squares_rows, float(stats.frame_count))
    return transform.astype(np.float32)


@jit_kernel
def _update_rows(
    transform: np.ndarray,
    cofactors: np.ndarray,
    inverse_quadratic: np.ndarray,
    least_squares_rows: np.ndarray,
    frame_count: float,
) -> None:
    """Optimize `transform` in place by coordinate ascent on its rows.

    Args:
        transform: The transform, of shape (dim, columns).
        cofactors: The inverse transpose of its square part, which is kept up to date.
        inverse_quadratic: The inverse of G_i for each row i.
        least_squares_rows: `inverse(G_i) k_i` for each row i, the optimum without the determinant term.
        frame_count: The weight of the determinant term.
    """
    dim, column_count = transform.shape
    direction = np.empty(column_count)
    row_cofactors = np.empty(dim)
    for iteration in range(_ROW_SWEEPS * dim):
        row = iteration % dim
        direction[:] = 0
        for dim_index in range(dim):
            row_cofactors[dim_index] = cofactors[row, dim_index]
            for column in range(column_count):
                direction[column] += row_cofactors[dim_index] * inverse_quadratic[row, dim_index, column]

        # The step size is the positive root of `curvature * x**2 + slope * x = frame_count`.
        curvature = 0.0
        slope = 0.0
        for dim_index in range(dim):
            curvature += row_cofactors[dim_index] * direction[dim_index]
            slope += row_cofactors[dim_index] * least_squares_rows[row, dim_index]
        step_size = (np.sqrt(slope * slope + 4 * curvature * frame_count) - slope) / (2 * curvature)
        for column in range(column_count):
            transform[row, column] = least_squares_rows[row, column] + step_size * direction[column]

        # A Sherman-Morrison update of the inverse.
        determinant_ratio = slope + step_size * curvature
        for cofactor_row in range(dim):
            dot_product = -1.0 if cofactor_row == row else 0.0
            for column in range(dim):
                dot_product += transform[row, column] * cofactors[cofactor_row, column]
            for column in range(dim):
                cofactors[cofactor_row, column] -= row_cofactors[column] * (dot_product / determinant_ratio)
