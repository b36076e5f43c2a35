"""Unidirectional and bidirectional LSTM encoders, for tensors of shape (batch, time, dim)."""

import torch
from torch import nn

from hybrid.nnet.models.encoders.layers import TimeSharedDropout
from hybrid.nnet.options import EncoderOptions


class LstmEncoder(nn.Module):
    """Residual unidirectional LSTM layers. The submodule `first`, a stored key, is the input projection."""

    look_ahead: int | None = 0

    def __init__(self, input_dim: int, options: EncoderOptions) -> None:
        assert options.layers and options.width
        super().__init__()
        is_bidirectional = self.look_ahead is None
        direction_count = 2 if is_bidirectional else 1
        cell_dim = options.width // direction_count
        hidden_dim = cell_dim * direction_count
        self.first = nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.LayerNorm(hidden_dim))
        self.layers = nn.ModuleList(
            nn.LSTM(hidden_dim, cell_dim, batch_first=True, bidirectional=is_bidirectional)
            for _ in range(options.layers)
        )
        self.dropout = TimeSharedDropout(options.dropout)
        self.norm = nn.LayerNorm(hidden_dim)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.first(inputs).float()
        with torch.autocast(hidden.device.type, enabled=False):  # not every CPU has a bf16 LSTM kernel
            for layer in self.layers:
                hidden = hidden / 2 + self.dropout(layer(hidden)[0])
        return self.norm(hidden)


class BlstmEncoder(LstmEncoder):
    """Residual bidirectional LSTM layers, with half of `options.width` for each direction."""

    look_ahead = None
