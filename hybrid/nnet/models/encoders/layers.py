"""Layers that several encoders use, for tensors of shape (batch, time, dim), and the pruning interface."""

from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import nn


class ChannelGroup(NamedTuple):
    """Channels that pruning must remove from several modules at the same indices.

    Attributes:
        members: Each module with its weight axis: 0 for output channels and 1 for input channels.
        tap_count: The minimum number of copies of the channels along each axis, one per time offset.
    """

    members: list[tuple[nn.Module, int]]
    tap_count: int = 1


@runtime_checkable
class PrunableEncoder(Protocol):
    """An encoder that supports structured pruning."""

    def get_channel_groups(self) -> list[ChannelGroup]:
        """Return the prunable channel groups, with that of the encoder's output last."""
        ...


class TimeSharedDropout(nn.Module):
    """Dropout with one mask for all frames of a chunk, since adjacent frames are highly correlated."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.probability):
            return inputs
        keep_mask = torch.rand(len(inputs), 1, inputs.shape[2], device=inputs.device) >= self.probability
        return inputs * (keep_mask / (1 - self.probability)).to(inputs.dtype)


class SequenceBatchNorm(nn.BatchNorm1d):
    """Batch normalization with statistics over the batch and time axes."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(inputs.flatten(0, 1)).view_as(inputs)


def shift_time(inputs: torch.Tensor, delay_frames: int) -> torch.Tensor:
    """Delay `inputs` (batch, time, dim) by `delay_frames`, which may be negative, and pad with zeros."""
    return nn.functional.pad(inputs, (0, 0, delay_frames, -delay_frames))
