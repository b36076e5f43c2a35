from dataclasses import replace

import numpy as np
import pytest
import torch

from hybrid.core.ragged import Ragged
from hybrid.nnet.data.chunk_sampler import ChunkSampler
from hybrid.nnet.models.acoustic_network import NetworkDimensions
from hybrid.nnet.options import ChunkingOptions
from tests.nnet.devices import CPU
from tests.nnet.small_models import make_network


@pytest.mark.parametrize("output_stride", [1, 3])
def test_chunks_cover_each_frame_once_within_utterance_bounds(output_stride):
    torch.manual_seed(0)
    dimensions = NetworkDimensions(bins=4, pdf_count=3, output_stride=output_stride)
    network = make_network(dimensions, "tdnnf", context=4, cnn_channels=0, layers=2, width=32)
    lengths = [3, 1, 90, 47, 500]
    # Every feature equals the index of its utterance.
    features = Ragged.from_rows(
        [np.full((length, 4), index, np.float32) for index, length in enumerate(lengths)]
    )
    frame_to_utterance = np.repeat(np.arange(len(lengths)), lengths)
    cut_points = np.arange(0, sum(lengths), 7)
    options = replace(ChunkingOptions(batch_frames=200, piece_frames=30).without_augmentation, tempo=0.3)

    deferred_batches = list(ChunkSampler(features, CPU.device, cut_points).iterate_batches(network, options))
    assert sum(frame_count for frame_count, _ in deferred_batches) == sum(lengths)
    batches = [make_batch() for _, make_batch in deferred_batches]
    is_at_utterance_bounds = np.concatenate([batch.is_at_utterance_bounds for batch in batches])
    assert is_at_utterance_bounds.sum(axis=0).tolist() == [len(lengths), len(lengths)]
    for batch in batches:
        assert (batch.features.numpy() == frame_to_utterance[batch.frame_indices[:, :1, None]]).all()
        if output_stride == 1:
            assert np.isin(batch.frame_indices[:, 0], [*cut_points, *features.offsets]).all()
