"""The recurrent stack of Deep Speech 2 (Amodei et al., 2016). Its convolutions are in the front end.

All modules here take and return tensors of shape (batch, time, dim).
"""

import torch
from torch import nn

from hybrid.nnet.models.encoders.cpu_gru import SummedGru
from hybrid.nnet.models.encoders.layers import SequenceBatchNorm, TimeSharedDropout
from hybrid.nnet.options import EncoderOptions

_LOOKAHEAD_FRAMES = 10  # encoder frames


class LookaheadConvolution(nn.Conv1d):
    """A depthwise convolution over the current frame and its right context."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(
            channel_count, channel_count, _LOOKAHEAD_FRAMES + 1, groups=channel_count, bias=False
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        padded_inputs = nn.functional.pad(inputs.transpose(1, 2), (0, _LOOKAHEAD_FRAMES))
        return super().forward(padded_inputs).transpose(1, 2).contiguous()


class UnidirectionalGruEncoder(nn.Module):
    """Residual GRU layers with sequence-wise batch normalization, then a lookahead convolution.

    The submodule names are stored keys: `first` is the input projection and `last` the output block.
    """

    look_ahead: int | None = _LOOKAHEAD_FRAMES

    def __init__(self, input_dim: int, options: EncoderOptions) -> None:
        assert options.layers and options.width
        super().__init__()
        hidden_dim = options.width
        is_bidirectional = self.look_ahead is None
        self.first = nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.ReLU(inplace=True))
        self.layers = nn.ModuleList(
            nn.Sequential(
                SequenceBatchNorm(hidden_dim),
                SummedGru(hidden_dim, hidden_dim, is_bidirectional),
                TimeSharedDropout(options.dropout),
            )
            for _ in range(options.layers)
        )
        lookahead_layers = [] if is_bidirectional else [LookaheadConvolution(hidden_dim)]
        self.last = nn.Sequential(
            *lookahead_layers,
            nn.Linear(hidden_dim, hidden_dim),
            SequenceBatchNorm(hidden_dim),
            nn.ReLU(inplace=True),
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.first(inputs)
        for layer in self.layers:
            hidden = hidden + layer(hidden).to(hidden.dtype)
        return self.last(hidden)


class BidirectionalGruEncoder(UnidirectionalGruEncoder):
    """Residual bidirectional GRU layers, without the lookahead convolution."""

    look_ahead = None
