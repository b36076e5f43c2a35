"""A small Conformer (Gulati et al., 2020) with local self-attention.

All modules here take and return tensors of shape (batch, time, dim).
"""

import torch
from torch import nn

from hybrid.nnet.models.encoders.layers import SequenceBatchNorm, TimeSharedDropout
from hybrid.nnet.options import EncoderOptions

_HEAD_COUNT = 4
_ATTENTION_RADIUS = 16  # encoder frames; bounded so that long utterances match the training chunks
_KERNEL_SIZE = 7
_FEED_FORWARD_EXPANSION = 2


class LocalSelfAttention(nn.Module):
    """Multi-head self-attention over a bounded context, with a learned relative position bias per head.

    The submodule names are stored keys: `project` is the query, key and value projection, and `merge` the
    output projection.
    """

    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        attention_dim = _HEAD_COUNT * (hidden_dim // _HEAD_COUNT)
        self.project = nn.Linear(hidden_dim, 3 * attention_dim)
        self.merge = nn.Linear(attention_dim, hidden_dim)
        self.biases = nn.Parameter(torch.zeros(_HEAD_COUNT * (2 * _ATTENTION_RADIUS + 1)))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(inputs.shape[1], device=inputs.device)
        relative_positions = positions - positions[:, None]
        head_biases = self.biases.view(_HEAD_COUNT, -1)
        bias_indices = (relative_positions + _ATTENTION_RADIUS).clamp(0, 2 * _ATTENTION_RADIUS)
        mask = head_biases[:, bias_indices].masked_fill(
            relative_positions.abs() > _ATTENTION_RADIUS, -torch.inf
        )
        queries, keys, values = self.project(inputs).unflatten(2, (3, _HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        head_outputs = nn.functional.scaled_dot_product_attention(
            queries, keys, values, mask.to(queries.dtype)
        )
        return self.merge(head_outputs.transpose(1, 2).flatten(2))


class DepthwiseConvolution(nn.Conv2d):
    """A depthwise convolution over time that preserves the sequence length."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(
            channel_count, channel_count, (_KERNEL_SIZE, 1), padding="same", groups=channel_count, bias=False
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(inputs[:, :, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(2)


class PreNormResidual(nn.Sequential):
    """A residual connection around layer normalization, `layers` and dropout."""

    def __init__(self, hidden_dim: int, dropout: float, *layers: nn.Module) -> None:
        super().__init__(nn.LayerNorm(hidden_dim), *layers, TimeSharedDropout(dropout))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs + super().forward(inputs)


def _make_feed_forward_layers(hidden_dim: int) -> list[nn.Module]:
    expanded_dim = _FEED_FORWARD_EXPANSION * hidden_dim
    return [nn.Linear(hidden_dim, expanded_dim), nn.SiLU(), nn.Linear(expanded_dim, hidden_dim)]


def _make_conformer_block(hidden_dim: int, dropout: float) -> nn.Module:
    convolution_layers = [
        nn.Linear(hidden_dim, 2 * hidden_dim),
        nn.GLU(),
        DepthwiseConvolution(hidden_dim),
        SequenceBatchNorm(hidden_dim),
        nn.SiLU(),
        nn.Linear(hidden_dim, hidden_dim),
    ]
    return nn.Sequential(
        PreNormResidual(hidden_dim, dropout, *_make_feed_forward_layers(hidden_dim)),
        PreNormResidual(hidden_dim, dropout, LocalSelfAttention(hidden_dim)),
        PreNormResidual(hidden_dim, dropout, *convolution_layers),
        PreNormResidual(hidden_dim, dropout, *_make_feed_forward_layers(hidden_dim)),
        nn.LayerNorm(hidden_dim),
    )


class Conformer(nn.Sequential):
    """An input projection followed by `options.layers` Conformer blocks."""

    def __init__(self, input_dim: int, options: EncoderOptions) -> None:
        assert options.layers and options.width
        super().__init__(
            nn.Linear(input_dim, options.width),
            *(_make_conformer_block(options.width, options.dropout) for _ in range(options.layers)),
        )
        self.reach = options.layers * (_ATTENTION_RADIUS + _KERNEL_SIZE // 2)
