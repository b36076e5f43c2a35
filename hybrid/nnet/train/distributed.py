"""Data-parallel training over several ranks. With one rank, the collective operations are no-ops."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import distributed, nn

LossClosure = Callable[[], torch.Tensor]


class DeferredLoss(NamedTuple):
    """A minibatch as its size, in frames or words, and a closure that computes the loss summed over them."""

    size: int
    compute_loss: LossClosure


class _LossModule(nn.Module):
    """A module whose forward pass calls a loss closure, since DistributedDataParallel must wrap that pass."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, compute_loss: LossClosure) -> torch.Tensor:
        return compute_loss()


class DistributedContext:
    """This process's rank, and the collective operations for training `network`.

    Attributes:
        run_forward: Calls a loss closure so that its backward pass averages the gradients over the ranks.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self.rank = 0
        self.world_size = 1
        self.run_forward: Callable[[LossClosure], torch.Tensor] = _LossModule(network)
        if distributed.is_initialized():
            self.rank = distributed.get_rank()
            self.world_size = distributed.get_world_size()
            self.run_forward = nn.parallel.DistributedDataParallel(
                _LossModule(network), find_unused_parameters=True
            )

    def shard_batches(self, make_batches: Callable[[], Iterable[DeferredLoss]]) -> Iterator[DeferredLoss]:
        """For every `world_size` batches from `make_batches`, yield this rank's loss with their total size.

        All ranks sample chunks with the same seed and augment them with different seeds. A rank that has no
        batch in the last step still takes that step, with a zero gradient.
        """
        if self.world_size == 1:
            yield from make_batches()
            return
        seed = self.broadcast_from_rank0(int(torch.randint(1 << 31, ())))
        torch.manual_seed(seed)
        step_batches = itertools.batched(make_batches(), self.world_size, strict=False)
        for step, batches in enumerate(step_batches, 1):
            torch.manual_seed(seed + step * self.world_size + self.rank)
            has_batch = self.rank < len(batches)
            compute_loss = batches[self.rank].compute_loss if has_batch else self._compute_zero_loss
            yield DeferredLoss(sum(batch.size for batch in batches), compute_loss)

    def _compute_zero_loss(self) -> torch.Tensor:
        """Return a zero that depends on a trainable parameter, so that the backward pass synchronizes."""
        parameter = next(parameter for parameter in self._network.parameters() if parameter.requires_grad)
        return 0 * parameter.sum()

    def broadcast_from_rank0[Value](self, value: Value) -> Value:
        """Return rank 0's `value` on every rank."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def all_reduce_sum(self, value: torch.Tensor) -> float:
        """Sum the scalar `value` over all ranks, in place, and return the sum."""
        if self.world_size > 1:
            distributed.all_reduce(value)
        return value.item()

    def broadcast_buffers(self) -> None:
        """Copy rank 0's buffers to all ranks, whose batch normalization statistics otherwise differ."""
        if self.world_size == 1:
            return
        for buffer in self._network.buffers():
            contiguous_buffer = buffer.contiguous()
            distributed.broadcast(contiguous_buffer, 0)
            buffer.copy_(contiguous_buffer)
