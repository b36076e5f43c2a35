"""The forward pass of a denoising autoencoder, from spliced noisy frames to the clean center frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hybrid.features.transforms import splice_frames

_BLOCK_FRAMES = 4096
_TENSOR_PREFIX = "denoiser."


@dataclass(frozen=True)
class FeatureDenoiser:
    """A residual ReLU network whose parameters are NumPy arrays, or torch tensors during training.

    Attributes:
        weights: Each layer's matrix, of shape (input_dim, output_dim).
        biases: Each layer's bias, of shape (output_dim,).
    """

    weights: Sequence[Any]
    biases: Sequence[Any]

    @property
    def dim(self) -> int:
        """The feature dimension."""
        return len(self.biases[-1])

    @property
    def splice_context(self) -> int:
        """The number of input frames on each side of the center frame."""
        return len(self.weights[0]) // self.dim // 2

    def denoise_spliced_frames(self, spliced_frames: Any) -> Any:
        """Map `spliced_frames` of shape (time, (2 * splice_context + 1) * dim) to shape (time, dim).

        The network predicts a residual of the center frame, so the identity on clean speech is easy to learn.
        """
        hidden = spliced_frames
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = (hidden @ weight + bias).clip(min=0)
        center_frames = spliced_frames[:, self.splice_context * self.dim :][:, : self.dim]
        return center_frames + hidden @ self.weights[-1] + self.biases[-1]

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Return a denoised copy of `frames`, of shape (time, dim)."""
        blocks = [frames[:0]]
        for start in range(0, len(frames), _BLOCK_FRAMES):
            spliced_frames = splice_frames(frames, self.splice_context, slice(start, start + _BLOCK_FRAMES))
            blocks.append(self.denoise_spliced_frames(spliced_frames))
        return np.concatenate(blocks)

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        """The tensors to save: for each layer, its weight matrix with its bias as the last row."""
        layers = zip(self.weights, self.biases, strict=True)
        return {f"{_TENSOR_PREFIX}{index}": np.vstack(layer) for index, layer in enumerate(layers)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> Self | None:
        """Rebuild the denoiser from a feature pipeline's `tensors`, or return None if they have none."""
        layer_count = sum(name.startswith(_TENSOR_PREFIX) for name in tensors)
        if not layer_count:
            return None
        layers = [tensors[f"{_TENSOR_PREFIX}{index}"] for index in range(layer_count)]
        return cls([layer[:-1] for layer in layers], [layer[-1] for layer in layers])
