"""Sampling of minibatches of equal-length chunks from utterances."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from hybrid.core.ragged import Ragged, expand_ranges
from hybrid.nnet.data.feature_augmentation import augment_features
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.options import ChunkingOptions

_BUCKET_RATIO = 1.2  # between consecutive bucket lengths
_BOUNDARY_JITTER = 0.3  # as a fraction of the chunk length
_MIN_ENCODER_FRAMES = 2


class ChunkBatch(NamedTuple):
    """A minibatch of equal-length chunks. Frame indices refer to the concatenated frames of a data shard.

    Attributes:
        features: Shape (batch, time, feature_dim), including the network's context on both sides.
        frame_indices: Shape (batch, output_frames). The input frame at the center of each output frame.
        utterance_bounds: Shape (batch, 2). The first and last frame index of each chunk's utterance.
        is_at_utterance_bounds: Shape (batch, 2). Whether the chunk starts, and ends, with its utterance.
        utterance_indices: Shape (batch,). The index of each chunk's utterance in the shard.
    """

    features: torch.Tensor
    frame_indices: np.ndarray
    utterance_bounds: np.ndarray
    is_at_utterance_bounds: np.ndarray
    utterance_indices: np.ndarray


class ChunkSampler:
    """A bucketing sampler that time-stretches each chunk to its bucket's length, so no padding is needed.

    Args:
        features: One row of shape (time, feature_dim) per utterance.
        device: The device that stores the features.
        cut_points: The sorted frame indices at which a chunk may start. None allows any frame.
        feature_type: Selects the augmentation, as in `augment_features`.
    """

    def __init__(
        self,
        features: Ragged,
        device: torch.device,
        cut_points: np.ndarray | None = None,
        feature_type: str = "fbank",
    ) -> None:
        self._features = torch.from_numpy(features.values).to(device)
        self._row_splits = features.offsets
        self._cut_points = cut_points
        self._feature_type = feature_type

    def iterate_batches(
        self, network: AcousticNetwork, options: ChunkingOptions, sort_by_length: bool = False
    ) -> Iterator[tuple[int, Callable[[], ChunkBatch]]]:
        """Yield the frame count of each minibatch of an epoch, and a function that builds the minibatch.

        Building is deferred because another rank may process the minibatch. The chunks cover every frame
        once, and have the context and stride of `network`. They are sampled with a seed from torch's global
        generator. The minibatches are shuffled unless `sort_by_length` is set.
        """
        assert options.piece_frames and options.batch_frames and options.tempo is not None
        rng = np.random.default_rng(int(torch.randint(1 << 31, ())))
        boundaries = self._sample_chunk_boundaries(options.piece_frames, rng)
        chunk_lengths = np.diff(boundaries)
        tempo_factors = 1 + options.tempo * rng.uniform(-1, 1, len(chunk_lengths))
        bucket_indices = np.rint(
            np.log(chunk_lengths / network.stride / tempo_factors) / np.log(_BUCKET_RATIO)
        )
        encoder_frame_counts = np.maximum(np.rint(_BUCKET_RATIO**bucket_indices), _MIN_ENCODER_FRAMES)
        bucket_lengths = network.stride * encoder_frame_counts.astype(int)

        batches = []
        for bucket_length in np.unique(bucket_lengths).tolist():
            bucket = rng.permutation(np.flatnonzero(bucket_lengths == bucket_length))
            batch_count = np.clip(round(len(bucket) * bucket_length / options.batch_frames), 1, len(bucket))
            batches += np.array_split(bucket, batch_count)

        def make_batch(chunk_indices: np.ndarray) -> ChunkBatch:
            start_frames = boundaries[chunk_indices]
            stop_frames = boundaries[chunk_indices + 1]
            batch = self._gather_chunks(start_frames, stop_frames, bucket_lengths[chunk_indices[0]], network)
            features = augment_features(batch.features, network.dimensions.bins, options, self._feature_type)
            return batch._replace(features=features)

        if not sort_by_length:
            batches = [batches[index] for index in rng.permutation(len(batches))]
        for chunk_indices in batches:
            yield int(chunk_lengths[chunk_indices].sum()), functools.partial(make_batch, chunk_indices)

    def _sample_chunk_boundaries(self, chunk_frames: int, rng: np.random.Generator) -> np.ndarray:
        """Return sorted boundaries that split each utterance into jittered chunks of about `chunk_frames`."""
        utterance_lengths = np.diff(self._row_splits)
        chunk_counts = -(-utterance_lengths // chunk_frames)
        utterance_indices, chunk_indices = expand_ranges(np.ones_like(chunk_counts), chunk_counts - 1)
        jitter = _BOUNDARY_JITTER * rng.uniform(-1, 1, len(chunk_indices))
        relative_positions = (chunk_indices + jitter) / chunk_counts[utterance_indices]
        frame_offsets = (relative_positions * utterance_lengths[utterance_indices]).astype(int)
        boundaries = self._row_splits[utterance_indices] + frame_offsets
        if self._cut_points is not None:  # move each boundary back to the nearest cut point
            boundaries = np.append(0, self._cut_points)[
                np.searchsorted(self._cut_points, boundaries, "right")
            ]
        return np.union1d(self._row_splits, boundaries)

    def _gather_chunks(
        self, start_frames: np.ndarray, stop_frames: np.ndarray, bucket_length: int, network: AcousticNetwork
    ) -> ChunkBatch:
        """Return the chunks resampled to `bucket_length` frames by nearest neighbor, with added context."""
        context = network.context
        output_stride = network.dimensions.output_stride
        utterance_indices = np.searchsorted(self._row_splits, start_frames, "right") - 1
        utterance_bounds = np.column_stack(
            [self._row_splits[utterance_indices], self._row_splits[utterance_indices + 1] - 1]
        )
        relative_positions = (np.arange(-context, bucket_length + context) + 0.5) / bucket_length
        frame_offsets = np.floor((stop_frames - start_frames)[:, None] * relative_positions).astype(int)
        input_indices = start_frames[:, None] + frame_offsets
        input_indices = input_indices.clip(utterance_bounds[:, :1], utterance_bounds[:, 1:])
        flat_indices = torch.from_numpy(input_indices).to(self._features.device).flatten()
        return ChunkBatch(
            features=self._features.index_select(0, flat_indices).unflatten(0, input_indices.shape),
            frame_indices=input_indices[
                :, context + output_stride // 2 : context + bucket_length : output_stride
            ],
            utterance_bounds=utterance_bounds,
            is_at_utterance_bounds=np.column_stack([start_frames, stop_frames - 1]) == utterance_bounds,
            utterance_indices=utterance_indices,
        )
