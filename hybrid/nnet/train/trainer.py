"""The training loop for any network and loss, with checkpoints, early stopping and weight averaging."""

import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from tensorboardX import SummaryWriter
from torch import nn

from hybrid.core.errors import HybridError
from hybrid.execution.progress import show_progress_bar
from hybrid.execution.torch_device import TorchDevice, configure_torch_threads
from hybrid.nnet.options import TrainingOptions
from hybrid.nnet.train.checkpoint import (
    StateDict,
    flatten_optimizer_state,
    load_checkpoint,
    restore_optimizer_state,
    save_checkpoint,
)
from hybrid.nnet.train.distributed import DeferredLoss, DistributedContext
from hybrid.nnet.train.muon import Muon

_CONSTRAINT_INTERVAL_STEPS = 4
_MAX_WARMUP_FRACTION = 0.3

log = logging.getLogger(__name__)


class DataShard(NamedTuple):
    """The part of the data that is loaded and shuffled at one time.

    Attributes:
        size: The number of frames or words.
        batch_size: The nominal minibatch size. It normalizes the loss, so a smaller one has less weight.
        make_batches: Yields the minibatches of an epoch, counted from 1.
    """

    size: int
    batch_size: int
    make_batches: Callable[[int], Iterator[DeferredLoss]]


class TrainerPaths(NamedTuple):
    """The paths that the trainer writes to."""

    checkpoint_file: Path
    tensorboard_directory: Path


@runtime_checkable
class ConstrainedModule(Protocol):
    """A module with a weight constraint, applied every `_CONSTRAINT_INTERVAL_STEPS` optimizer steps."""

    def apply_constraint(self) -> None:
        """Move the weights, in place, toward satisfying the constraint."""
        ...


def compute_lr_scale(progress: float, options: TrainingOptions) -> float:
    """Return the learning rate as a fraction of its peak when the fraction `progress` of training is done."""
    warmup_scale = progress / options.warm_up
    if options.schedule == "noam":
        return min(warmup_scale, warmup_scale**-0.5)
    return min(warmup_scale, 1) * (1 + math.cos(math.pi * progress)) / 2


def _scale_for_world_size(options: TrainingOptions, world_size: int) -> TrainingOptions:
    """Scale the learning rate and the warm-up by the square root of `world_size`.

    A larger effective minibatch gives fewer and less noisy steps, which can be larger after a longer warm-up.
    """
    assert options.learning_rate is not None, "options must be resolved"
    scale = world_size**0.5
    warmup_fraction = max(min(options.warm_up * scale, _MAX_WARMUP_FRACTION), options.warm_up)
    return replace(options, learning_rate=options.learning_rate * scale, warm_up=warmup_fraction)


class Trainer:
    """The optimizer state and loop that train `network` in place, on one or several ranks.

    `options` must have `epochs` and `learning_rate` set.
    """

    def __init__(self, network: nn.Module, options: TrainingOptions, torch_device: TorchDevice) -> None:
        self._network = network.to(torch_device.device)
        self._torch_device = torch_device
        self._distributed = DistributedContext(network)
        self._options = _scale_for_world_size(options, self._distributed.world_size)
        self._optimizers = _make_optimizers(network, options, torch_device)
        self._constrained_modules = [
            module for module in network.modules() if isinstance(module, ConstrainedModule)
        ]
        self._train_losses: list[float] = []  # one per completed epoch
        self._validation_losses: list[float] = []  # one per completed epoch; NaN without validation data
        self._best_weights: StateDict = {}
        self._weight_sums: StateDict = {}

    @property
    def loss_curves(self) -> dict[str, list[float]]:
        """The mean loss of each epoch under the keys `train` and `dev`. `dev` is empty without validation."""
        validation_losses = [loss for loss in self._validation_losses if not math.isnan(loss)]
        return {"train": self._train_losses, "dev": validation_losses}

    def train_without_checkpoints(self, shard: DataShard) -> None:
        """Train on `shard` without checkpoints, logging, validation or weight averaging."""
        for epoch_index in range(self._options.epochs or 0):
            self._train_epoch([shard], epoch_index + 1, lambda _: None)

    def train(
        self, shards: Sequence[DataShard], validation_shard: DataShard | None, paths: TrainerPaths
    ) -> None:
        """Train on `shards`, and load the mean weights of the final epochs into the network.

        The mean covers `min(options.average, ceil(options.epochs / 4))` epochs. If the loss on
        `validation_shard` does not improve for `options.patience` epochs, training stops early and loads
        the weights with the lowest validation loss instead.
        A checkpoint is written after each epoch. Resuming from it gives the result of an uninterrupted run.
        """
        epoch_count = self._options.epochs
        assert epoch_count, "options must be resolved"
        checkpoint = load_checkpoint(paths.checkpoint_file) if paths.checkpoint_file.exists() else {}
        checkpoint = self._distributed.broadcast_from_rank0(checkpoint)
        if checkpoint:
            self._restore_checkpoint(checkpoint)
        completed_epochs = len(self._train_losses)
        averaged_epochs = min(self._options.average, math.ceil(epoch_count / 4))
        epoch_size = sum(shard.size for shard in shards)
        log.info(
            "%d x %s, starting after epoch %d",
            self._distributed.world_size,
            self._torch_device,
            completed_epochs,
        )
        with (
            show_progress_bar("training", (epoch_count - completed_epochs) * epoch_size) as advance_progress,
            SummaryWriter(
                str(paths.tensorboard_directory),
                purge_step=completed_epochs + 1,
                write_to_disk=self._distributed.rank == 0,
            ) as summary_writer,
        ):
            for epoch in range(completed_epochs + 1, epoch_count + 1):
                if self._should_stop_early:
                    break
                metrics = self._train_epoch(shards, epoch, advance_progress)
                if validation_shard:
                    metrics["dev loss"] = self._compute_validation_loss(validation_shard)
                self._train_losses.append(metrics["loss"])
                self._validation_losses.append(metrics.get("dev loss", math.nan))
                self._log_metrics(metrics, epoch, summary_writer)
                self._record_weights(is_averaged=epoch > epoch_count - averaged_epochs)
                self._save_checkpoint(paths.checkpoint_file)
        if len(self._train_losses) < epoch_count:
            log.info("stopped early, and restored the weights with the lowest validation loss")
            self._network.load_state_dict(self._best_weights)
        else:
            mean_weights = {name: total / averaged_epochs for name, total in self._weight_sums.items()}
            self._network.load_state_dict(mean_weights)

    @property
    def _should_stop_early(self) -> bool:
        """Whether the validation loss has not improved in the last `options.patience` epochs."""
        recent_epoch_count = self._options.patience
        losses = self._validation_losses
        if not recent_epoch_count or len(losses) <= recent_epoch_count:
            return False
        return min(losses[-recent_epoch_count:]) >= min(losses[:-recent_epoch_count])

    def _train_epoch(
        self, shards: Sequence[DataShard], epoch: int, advance_progress: Callable[[int], None]
    ) -> dict[str, float]:
        """Train on `shards` in random order. Return the mean loss, last learning rate and throughput."""
        start_time = time.perf_counter()
        epoch_size = sum(shard.size for shard in shards)
        expected_epoch_size = self._distributed.broadcast_from_rank0(epoch_size)
        if epoch_size != expected_epoch_size:
            raise HybridError(
                f"rank {self._distributed.rank} loaded {epoch_size} training frames, but rank 0 loaded "
                f"{expected_epoch_size}. Use one device type in --device."
            )
        configure_torch_threads()
        torch.manual_seed(self._options.seed * 100_003 + epoch)
        self._network.train()
        rank_loss = torch.zeros((), device=self._torch_device.device)
        completed_size = 0
        for shard_index in torch.randperm(len(shards)).tolist():
            shard = shards[shard_index]
            rank_loss += self._train_shard(shard, epoch, completed_size, epoch_size, advance_progress)
            completed_size += shard.size
        self._distributed.broadcast_buffers()
        total_loss = self._distributed.all_reduce_sum(rank_loss)
        if not math.isfinite(total_loss):
            raise HybridError(
                f"training diverged in epoch {epoch}: the loss is {total_loss}. Lower --learning-rate."
            )
        return {
            "loss": total_loss / epoch_size,
            "rate": self._optimizers[0].param_groups[0]["lr"],
            "per second": epoch_size / (time.perf_counter() - start_time),
        }

    def _train_shard(
        self,
        shard: DataShard,
        epoch: int,
        completed_size: int,
        epoch_size: int,
        advance_progress: Callable[[int], None],
    ) -> torch.Tensor:
        """Train on one data shard and return its summed loss.

        `completed_size` and `epoch_size`, in frames or words, position the learning-rate schedule. No
        minibatch is retained, so the shard can be freed.
        """
        options = self._options
        assert options.epochs and options.learning_rate is not None
        total_loss = torch.zeros((), device=self._torch_device.device)
        batches = self._distributed.shard_batches(functools.partial(shard.make_batches, epoch))
        for step, batch in enumerate(batches):
            progress = (epoch - 1 + (completed_size + batch.size / 2) / epoch_size) / options.epochs
            learning_rate = options.learning_rate * compute_lr_scale(progress, options)
            total_loss += self._train_batch(batch, shard.batch_size, learning_rate)
            if step % _CONSTRAINT_INTERVAL_STEPS == 0:
                for module in self._constrained_modules:
                    module.apply_constraint()
            completed_size += batch.size
            advance_progress(batch.size)
        return total_loss

    def _train_batch(
        self, batch: DeferredLoss, nominal_batch_size: int, learning_rate: float
    ) -> torch.Tensor:
        """Take one optimizer step on `batch` at `learning_rate`, and return its summed loss.

        The gradient is that of the loss divided by `nominal_batch_size`.
        """
        with self._torch_device.autocast():
            loss = self._distributed.run_forward(batch.compute_loss)
        self._network.zero_grad()
        (loss / nominal_batch_size).backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), self._options.clip, foreach=True)
        for optimizer in self._optimizers:
            for parameter_group in optimizer.param_groups:
                parameter_group["lr"] = learning_rate
            optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def _compute_validation_loss(self, shard: DataShard) -> float:
        torch.manual_seed(0)  # samples the same chunks in every epoch
        self._network.eval()
        rank_loss = torch.zeros((), device=self._torch_device.device)
        for batch in self._distributed.shard_batches(functools.partial(shard.make_batches, 1)):
            with self._torch_device.autocast():
                rank_loss += batch.compute_loss()
        return self._distributed.all_reduce_sum(rank_loss) / shard.size

    def _log_metrics(self, metrics: dict[str, float], epoch: int, summary_writer: SummaryWriter) -> None:
        """Write `metrics` to the log and to TensorBoard, whose tags are their names."""
        formatted_metrics = ", ".join(f"{name} {value:.5g}" for name, value in metrics.items())
        log.info("epoch %d of %d: %s", epoch, self._options.epochs, formatted_metrics)
        for name, value in metrics.items():
            summary_writer.add_scalar(name.replace(" ", "_"), value, epoch)
        summary_writer.flush()

    def _record_weights(self, is_averaged: bool) -> None:
        """Keep the weights if their validation loss is the lowest, and accumulate them if `is_averaged`."""
        weights = {name: tensor.cpu().clone() for name, tensor in self._network.state_dict().items()}
        if self._validation_losses[-1] <= min(self._validation_losses):
            self._best_weights = weights
        if is_averaged:
            self._weight_sums = {
                name: tensor + self._weight_sums.get(name, 0) for name, tensor in weights.items()
            }

    def _save_checkpoint(self, checkpoint_file: Path) -> None:
        state_dicts = {
            "weights": self._network.state_dict(),
            "best": self._best_weights,
            "sum": self._weight_sums,
        }
        for optimizer in self._optimizers:
            state_dicts[type(optimizer).__name__] = flatten_optimizer_state(optimizer)
        losses = torch.tensor([self._train_losses, self._validation_losses], dtype=torch.float64)
        state_dicts["progress"] = {"losses": losses}
        save_checkpoint(checkpoint_file, state_dicts)

    def _restore_checkpoint(self, state_dicts: dict[str, StateDict]) -> None:
        self._network.load_state_dict(state_dicts["weights"])
        self._best_weights = state_dicts["best"]
        self._weight_sums = state_dicts["sum"]
        self._train_losses, self._validation_losses = state_dicts["progress"]["losses"].tolist()
        for optimizer in self._optimizers:
            restore_optimizer_state(optimizer, state_dicts[type(optimizer).__name__])


def _make_optimizers(
    network: nn.Module, options: TrainingOptions, torch_device: TorchDevice
) -> list[torch.optim.Optimizer]:
    """Return AdamW, followed by Muon for the hidden matrices if `options.muon` is set.

    Modules named `output` or `embedding` use AdamW: they have one row per class, and orthogonalization would
    give the rows of rare classes full-size updates. Vectors get no weight decay.
    """
    vectors = []
    adamw_matrices = []
    muon_matrices = []
    for name, parameter in network.named_parameters():
        if parameter.ndim < 2:
            vectors.append(parameter)
        elif options.muon and {"output", "embedding"}.isdisjoint(name.split(".")):
            muon_matrices.append(parameter)
        else:
            adamw_matrices.append(parameter)
    parameter_groups: list[dict] = [{"params": adamw_matrices}, {"params": vectors, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(parameter_groups, weight_decay=options.weight_decay, fused=True)
    if not muon_matrices:
        return [adamw]
    return [adamw, Muon(muon_matrices, options.weight_decay, torch_device.bf16)]
