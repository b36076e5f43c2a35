"""The trainable PyTorch form of the feature-domain denoising autoencoder."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from hybrid.core.ragged import Ragged
from hybrid.features.enhancement.denoising_autoencoder import FeatureDenoiser
from hybrid.nnet.options import DenoiserOptions
from hybrid.nnet.train.distributed import DeferredLoss

BATCH_FRAMES = 1024


class DenoisingNetwork(nn.Module):
    """The parameters of a `FeatureDenoiser`, initialized with a fixed seed to the identity mapping."""

    def __init__(self, feature_dim: int, options: DenoiserOptions) -> None:
        super().__init__()
        torch.manual_seed(0)
        spliced_dim = (2 * options.context + 1) * feature_dim
        layer_dims = [spliced_dim, *[options.width] * options.layers, feature_dim]
        self.linears = nn.ModuleList(
            nn.Linear(input_dim, output_dim) for input_dim, output_dim in itertools.pairwise(layer_dims)
        )
        for parameter in self.linears[-1].parameters():  # the last layer predicts a residual
            nn.init.zeros_(parameter)

    @property
    def _denoiser(self) -> FeatureDenoiser:
        """A differentiable `FeatureDenoiser` that shares this module's parameters."""
        weights = [linear.get_parameter("weight").T for linear in self.linears]
        return FeatureDenoiser(weights, [linear.bias for linear in self.linears])

    def iterate_batches(
        self, noisy_features: Ragged, clean_features: np.ndarray, device: torch.device
    ) -> Iterator[DeferredLoss]:
        """Yield the mean squared errors of minibatches of frames, shuffled by torch's global generator.

        `noisy_features` has one row per utterance. `clean_features` (frame_count, feature_dim) holds the
        target of each of its frames.
        """
        inputs = torch.from_numpy(noisy_features.values).to(device)
        targets = torch.from_numpy(clean_features).to(device)
        row_splits = noisy_features.offsets
        splice_context = self._denoiser.splice_context
        splice_offsets = np.arange(-splice_context, splice_context + 1)

        def compute_loss(frame_indices: np.ndarray) -> torch.Tensor:
            utterance_indices = np.searchsorted(row_splits, frame_indices, "right")[:, None] - 1
            spliced_indices = (frame_indices[:, None] + splice_offsets).clip(
                row_splits[utterance_indices], row_splits[utterance_indices + 1] - 1
            )
            spliced_frames = inputs[torch.from_numpy(spliced_indices)].flatten(1)
            denoised_frames = self._denoiser.denoise_spliced_frames(spliced_frames)
            return (denoised_frames - targets[torch.from_numpy(frame_indices)]).square().mean(dim=1).sum()

        for frame_indices in torch.randperm(len(clean_features)).split(BATCH_FRAMES):
            yield DeferredLoss(len(frame_indices), functools.partial(compute_loss, frame_indices.numpy()))

    def to_denoiser(self) -> FeatureDenoiser:
        """Return the denoiser with NumPy parameters, which runs without torch."""
        denoiser = self._denoiser
        weights = [weight.detach().cpu().numpy() for weight in denoiser.weights]
        biases = [bias.detach().cpu().numpy() for bias in denoiser.biases]
        return FeatureDenoiser(weights, biases)
