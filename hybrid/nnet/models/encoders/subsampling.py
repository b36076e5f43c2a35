"""The network's front end, which subsamples frames by splicing or by strided convolutions."""

import numpy as np
import torch
from torch import nn

from hybrid.core.errors import HybridError
from hybrid.features.fbank_mfcc import MfccOptions, make_liftered_dct
from hybrid.features.transforms import make_delta_projection
from hybrid.hmm.transition_model import SUBSAMPLING_FACTOR
from hybrid.nnet.models.encoders.layers import SequenceBatchNorm
from hybrid.nnet.options import EncoderOptions

_PITCH_CHANNELS = 96


class CepstralProjection(SequenceBatchNorm):
    """A projection of spliced Fbank frames to normalized MFCCs, deltas and delta-deltas of the center frames.

    Computing the MFCCs inside the network lets feature augmentation operate on the Fbank input.
    """

    projection: torch.Tensor

    def __init__(self, bin_count: int, context: int) -> None:
        delta_context, delta_projection = make_delta_projection(bin_count)
        if context < delta_context:
            raise HybridError(
                f"--context is {context}, but deltas need at least {delta_context}. "
                "Raise it, or set --cepstra false."
            )
        dct_matrix = make_liftered_dct(MfccOptions(mel_bins=bin_count, cepstra=bin_count))
        frame_projection = delta_projection.T @ np.kron(np.eye(3), dct_matrix)
        max_shift = 2 * (context - delta_context)
        shifted_projections = [
            np.pad(frame_projection, ((shift * bin_count, (max_shift - shift) * bin_count), (0, 0)))
            for shift in range(max_shift + 1)
        ]
        projection = torch.from_numpy(np.hstack(shifted_projections)).float()
        super().__init__(projection.shape[1])
        self.register_buffer("projection", projection, persistent=False)

    def forward(self, spliced_frames: torch.Tensor) -> torch.Tensor:
        return super().forward(spliced_frames @ self.projection)


class SubsamplingFrontend(nn.Module):
    """The layers that produce one encoder input for every `stride` feature frames.

    The input has shape (batch, encoder_frames * stride + 2 * options.context, bin_count + pitch_dim), and
    the output (batch, encoder_frames, output_dim).
    """

    def __init__(self, bin_count: int, pitch_dim: int, options: EncoderOptions, stride: int) -> None:
        assert options.context is not None
        super().__init__()
        self.bin_count = bin_count
        self.splice_width = 2 * options.context + 1
        self.stride = stride
        self.cnn = self._make_convolutions(options.cnn_channels) if options.cnn_channels else None
        self.cepstra = CepstralProjection(bin_count, options.context) if options.cepstra else None
        self.pitch = self._make_pitch_projection(pitch_dim) if pitch_dim else None
        with torch.no_grad():
            example_input = torch.zeros(1, self.splice_width + stride // 2, bin_count + pitch_dim)
            self.output_dim = self.eval()(example_input).shape[2]

    def _make_pitch_projection(self, pitch_dim: int) -> nn.Module:
        """Return a separate layer for the pitch features, which the spectrum would otherwise dominate."""
        linear = nn.Linear(self.splice_width * pitch_dim, _PITCH_CHANNELS, bias=False)
        return nn.Sequential(linear, SequenceBatchNorm(_PITCH_CHANNELS), nn.ReLU())

    def _make_convolutions(self, channel_count: int) -> nn.Module:
        """Return three convolutions whose receptive field is `splice_width` frames at either stride."""
        first_kernel_frames = self.splice_width - 2 * SUBSAMPLING_FACTOR
        if first_kernel_frames < 1:
            raise HybridError(
                f"--context is {self.splice_width // 2}, but the CNN needs at least {SUBSAMPLING_FACTOR}. "
                "Raise it, or set --cnn-channels 0."
            )
        dilation = (SUBSAMPLING_FACTOR // self.stride, 1)
        convolutions = (
            nn.Conv2d(
                1, channel_count, (first_kernel_frames, 5), (self.stride, 2), padding=(0, 2), bias=False
            ),
            nn.Conv2d(channel_count, channel_count, 3, padding=(0, 1), dilation=dilation, bias=False),
            nn.Conv2d(channel_count, 2 * channel_count, (1, 3), (1, 2), padding=(0, 1), bias=False),
        )
        layers: list[nn.Module] = []
        for convolution in convolutions:
            layers += [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        frames = frames[:, self.stride // 2 :]  # centers each encoder frame on its input frames
        spectral_embedding = self._embed_spectrum(frames[..., : self.bin_count])
        if self.pitch is None:
            return spectral_embedding
        pitch_embedding = self.pitch(self._splice_frames(frames[..., self.bin_count :]))
        return torch.cat([spectral_embedding, pitch_embedding.to(spectral_embedding.dtype)], dim=2)

    def _splice_frames(self, frames: torch.Tensor) -> torch.Tensor:
        """Splice and subsample `frames` with slices, because `unfold` cannot be exported."""
        shifted_frames = []
        for offset in range(self.splice_width):
            trailing_frame_count = self.splice_width - 1 - offset
            stop = -trailing_frame_count if trailing_frame_count else None
            shifted_frames.append(frames[:, offset : stop : self.stride])
        return torch.cat(shifted_frames, dim=2)

    def _embed_spectrum(self, frames: torch.Tensor) -> torch.Tensor:
        if self.cnn is None:
            spliced_frames = self._splice_frames(frames)
            return spliced_frames if self.cepstra is None else self.cepstra(spliced_frames)
        # Convolutions are fastest in the channels-last memory format, and the result then needs no copy.
        return self.cnn(frames[..., None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(2)
