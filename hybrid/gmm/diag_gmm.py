"""The GMM acoustic model: one mixture of diagonal-covariance Gaussians per pdf."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.core.serialization import load_tensors, save_tensors
from hybrid.features.chunking import ReceptiveField
from hybrid.gmm.kernels import PackedGmm, allocate_frame_block, score_all_pdfs, select_best_gaussians
from hybrid.search.acoustic_model import AcousticModel

_CHUNK_FRAMES = 128  # the scores of one chunk fit in the CPU cache


@dataclass(frozen=True)
class AmDiagGmm(AcousticModel):
    """The Gaussians of all pdfs in flat arrays. The field names are the keys of `gmm.safetensors`.

    Attributes:
        offsets: Row splits: pdf p has the Gaussians `offsets[p]:offsets[p + 1]`.
        counts: The occupancy of each Gaussian in frames. Normalized per pdf, these are the mixture weights.
        means: The means, of shape (gaussians, dim).
        variances: The variances, of shape (gaussians, dim).
    """

    offsets: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    geometry = ReceptiveField()

    @classmethod
    def from_global_stats(cls, pdf_count: int, frames: np.ndarray) -> Self:
        """Return a flat-start model: each pdf is one Gaussian, fitted to a sample of `frames` (time, dim)."""
        sampled_frames = frames[:: max(1, len(frames) // 20_000)].astype(np.float64)
        means = np.tile(sampled_frames.mean(axis=0), (pdf_count, 1))
        variances = np.tile(sampled_frames.var(axis=0) + 1e-3, (pdf_count, 1))
        return cls(np.arange(pdf_count + 1), np.ones(pdf_count), means, variances)

    @property
    def pdf_count(self) -> int:
        """The number of mixtures."""
        return len(self.offsets) - 1

    @property
    def parameter_count(self) -> int:
        """The total number of weights, means and variances."""
        return self.counts.size + self.means.size + self.variances.size

    @cached_property
    def gaussian_to_pdf(self) -> np.ndarray:
        """The pdf of each Gaussian."""
        return np.repeat(np.arange(self.pdf_count), np.diff(self.offsets))

    def sum_by_pdf(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` of shape (gaussians, ...) over each pdf's Gaussians, giving (pdf_count, ...)."""
        return np.add.reduceat(values, self.offsets[:-1])

    @cached_property
    def packed(self) -> PackedGmm:
        """The parameters in the layout of the scoring kernels."""
        variances = self.variances.astype(np.float32)
        coefficients = np.empty((*variances.shape, 2), np.float32)
        coefficients[..., 0] = np.sqrt(0.5 / variances)
        coefficients[..., 1] = coefficients[..., 0] * -self.means
        log_weights = np.log(self.counts / self.sum_by_pdf(self.counts)[self.gaussian_to_pdf])
        gconsts = log_weights - 0.5 * np.log(np.float32(2 * np.pi) * variances).sum(axis=1)
        max_gaussians_per_pdf = int(np.diff(self.offsets).max())
        return PackedGmm(self.offsets, coefficients, gconsts.astype(np.float32), max_gaussians_per_pdf)

    def iterate_scores(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the log-likelihoods of `features` (time, dim) in chunks of shape (frames, pdf_count)."""
        for start in range(0, len(features), _CHUNK_FRAMES):
            yield self.score_batch(features[None, start : start + _CHUNK_FRAMES])[0]

    def score_batch(self, features: np.ndarray) -> np.ndarray:
        """Return the (batch, time, pdf_count) log-likelihoods of `features` (batch, time, dim)."""
        dim = self.means.shape[1]
        assert features.shape[2] == dim, (
            f"the features have dimension {features.shape[2]}, but the GMM has {dim}"
        )
        scores = np.empty((*features.shape[:2], self.pdf_count), np.float32)
        block = allocate_frame_block(self.packed)
        score_all_pdfs(self.packed, block, np.concatenate(features), scores.reshape(-1, self.pdf_count))
        return scores

    def find_best_gaussians(self, frames: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
        """Return, for each of `frames` (time, dim), the most probable Gaussian of its pdf in `pdfs`."""
        frames_by_pdf = Ragged.group_indices(pdfs, self.pdf_count)
        best_gaussians = self.offsets[pdfs]
        block = allocate_frame_block(self.packed)
        select_best_gaussians(
            self.packed, block, frames, frames_by_pdf.values, frames_by_pdf.offsets, best_gaussians
        )
        return best_gaussians

    def save(self, directory: Path) -> None:
        """Write `gmm.safetensors` into `directory`, with the parameters in float32."""
        tensors = {
            "offsets": self.offsets,
            "counts": self.counts.astype(np.float32),
            "means": self.means.astype(np.float32),
            "variances": self.variances.astype(np.float32),
        }
        save_tensors(directory / "gmm.safetensors", tensors)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load `gmm.safetensors` from the model `directory`."""
        return cls(**load_tensors(directory / "gmm.safetensors"))
