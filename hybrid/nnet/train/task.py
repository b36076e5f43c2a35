"""The training task, which turns features and targets into the trainer's data shards."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

from hybrid.execution.torch_device import TorchDevice
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.nnet.data.chunk_sampler import ChunkBatch, ChunkSampler
from hybrid.nnet.losses.base import Criterion, NetworkOutput
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.options import ChunkingOptions
from hybrid.nnet.train.distributed import DeferredLoss
from hybrid.nnet.train.trainer import DataShard

BatchFactory = Callable[[int], Iterator[DeferredLoss]]  # takes the epoch, counted from 1

log = logging.getLogger(__name__)


class TrainingTask(NamedTuple):
    """An acoustic network with the criterion that trains it.

    Attributes:
        feature_type: The type of the input features, which selects their augmentation.
        forward_context: Makes a context manager for the network's forward pass, such as fake quantization.
    """

    network: AcousticNetwork
    criterion: Criterion
    torch_device: TorchDevice
    feature_type: str = "fbank"
    forward_context: Callable[[], AbstractContextManager] = nullcontext

    def make_batch_factory(self, data: SupervisedFeatures, options: ChunkingOptions) -> BatchFactory:
        """Return a function that yields the minibatches of `data` for an epoch.

        Whole utterances are sorted by length in the first epoch, as in Deep Speech 2's SortaGrad.
        """
        cut_points = self.criterion.find_cut_points(data.alignments)
        loss_function = self.criterion.make_loss_function(data.alignments)
        sampler = ChunkSampler(data.features, self.torch_device.device, cut_points, self.feature_type)

        def compute_loss(make_batch: Callable[[], ChunkBatch]) -> torch.Tensor:
            with torch.autocast(self.torch_device.device.type, enabled=False):
                batch = make_batch()
            with self.forward_context():
                hidden = self.network.encode(batch.features)
                output = NetworkOutput(hidden, self.network.output(hidden))
            return loss_function(output, batch)

        def iterate_batches(epoch: int) -> Iterator[DeferredLoss]:
            sort_by_length = self.criterion.needs_whole_utterances and epoch == 1
            for frame_count, make_batch in sampler.iterate_batches(self.network, options, sort_by_length):
                yield DeferredLoss(frame_count, functools.partial(compute_loss, make_batch))

        return iterate_batches

    def make_data_shards(
        self,
        frame_counts: Sequence[int],
        read_shard: Callable[[int], SupervisedFeatures],
        options: ChunkingOptions,
        reload_each_epoch: bool = False,
    ) -> list[DataShard]:
        """Return lazily loaded data shards, of which only the most recent one stays in memory.

        Args:
            frame_counts: The number of frames in each shard.
            read_shard: Returns the data of the shard with a given index.
            options: Resolved chunking and augmentation options.
            reload_each_epoch: Whether to read a shard even if it is in memory, for data that varies.
        """
        assert options.batch_frames
        cached_factories: dict[int, BatchFactory] = {}

        def iterate_shard_batches(shard_index: int, epoch: int) -> Iterator[DeferredLoss]:
            if reload_each_epoch or shard_index not in cached_factories:
                cached_factories.clear()  # before reading, so that two shards are never in memory
                cached_factories[shard_index] = self.make_batch_factory(read_shard(shard_index), options)
            self.criterion.skipped_chunk_count = 0
            yield from cached_factories[shard_index](epoch)
            if skipped_count := int(self.criterion.skipped_chunk_count):
                log.info("skipped %d chunks that were too short for their transcripts", skipped_count)

        return [
            DataShard(
                frame_count, options.batch_frames, functools.partial(iterate_shard_batches, shard_index)
            )
            for shard_index, frame_count in enumerate(frame_counts)
        ]
