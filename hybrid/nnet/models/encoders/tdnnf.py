"""The factorized time-delay network (TDNN-F) of Povey et al. (2018), for tensors (batch, time, dim)."""

import torch
from torch import nn

from hybrid.nnet.models.encoders.layers import ChannelGroup, SequenceBatchNorm, TimeSharedDropout, shift_time
from hybrid.nnet.options import EncoderOptions

_BYPASS_SCALE = 0.66
_CONSTRAINT_SPEED = 0.25


class TdnnfLayer(nn.Module):
    """A TDNN-F layer with a scaled bypass connection.

    The submodule names are stored keys: `narrow` projects time offsets 0 and -1 to the bottleneck, and
    `widen` projects offsets 0 and +1 back to `hidden_dim`.
    """

    def __init__(self, hidden_dim: int, bottleneck_dim: int, dropout: float) -> None:
        super().__init__()
        self.narrow = nn.Linear(hidden_dim, 2 * bottleneck_dim, bias=False)
        self.widen = nn.Sequential(
            nn.Linear(2 * bottleneck_dim, hidden_dim),
            nn.ReLU(inplace=True),
            SequenceBatchNorm(hidden_dim),
            TimeSharedDropout(dropout),
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        current_tap, previous_tap = self.narrow(inputs).chunk(2, dim=2)
        bottleneck = current_tap + shift_time(previous_tap, 1)
        spliced_bottleneck = torch.cat([bottleneck, shift_time(bottleneck, -1)], dim=2)
        return self.widen(spliced_bottleneck).add(inputs, alpha=_BYPASS_SCALE)

    def apply_constraint(self) -> None:
        """Move the first factor toward a multiple of a semi-orthogonal matrix."""
        weight = self.narrow.weight
        if not (weight.requires_grad and weight.is_leaf):  # frozen, or parametrized for fine-tuning
            return
        tap_weights = weight.data.unflatten(0, (2, -1))
        gram_matrix = (tap_weights @ tap_weights.mT).sum(dim=0)
        scale = gram_matrix.square().sum() / gram_matrix.trace()
        tap_weights -= _CONSTRAINT_SPEED * (gram_matrix @ tap_weights / scale - tap_weights)


class TdnnfEncoder(nn.Sequential):
    """An input layer, `options.layers` TDNN-F layers and a linear output bottleneck."""

    def __init__(self, input_dim: int, options: EncoderOptions) -> None:
        assert options.layers and options.width and options.bottleneck
        hidden_dim = options.width
        output_dim = 2 * options.bottleneck
        super().__init__(
            nn.Linear(input_dim, hidden_dim),
            nn.ReLU(inplace=True),
            SequenceBatchNorm(hidden_dim),
            *(TdnnfLayer(hidden_dim, options.bottleneck, options.dropout) for _ in range(options.layers)),
            nn.Linear(hidden_dim, output_dim, bias=False),
            SequenceBatchNorm(output_dim),
        )
        self.reach = options.layers

    def get_channel_groups(self) -> list[ChannelGroup]:
        """Return the prunable channel groups: the bypass path, each bottleneck, and the output."""
        input_linear, _, input_norm, *_, output_linear, output_norm = self
        bypass_members = [(input_linear, 0), (input_norm, 0), (output_linear, 1)]
        bottleneck_groups = []
        for layer in self:
            if isinstance(layer, TdnnfLayer):
                linear, _, norm, _ = layer.widen
                bypass_members += [(layer.narrow, 1), (linear, 0), (norm, 0)]
                bottleneck_groups.append(ChannelGroup([(layer.narrow, 0), (linear, 1)], tap_count=2))
        output_group = ChannelGroup([(output_linear, 0), (output_norm, 0)])
        return [ChannelGroup(bypass_members), *bottleneck_groups, output_group]
