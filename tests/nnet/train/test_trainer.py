import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from hybrid.core.ragged import Ragged
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.torch_device import TorchDevice
from hybrid.nnet.acoustic_model import TorchAcousticModel, compute_log_priors
from hybrid.nnet.data.chunk_sampler import ChunkSampler
from hybrid.nnet.models.acoustic_network import NetworkDimensions
from hybrid.nnet.models.encoders import ENCODERS
from hybrid.nnet.options import ChunkingOptions, TrainingOptions
from hybrid.nnet.train.distributed import DeferredLoss
from hybrid.nnet.train.trainer import DataShard, Trainer, TrainerPaths, compute_lr_scale
from tests.nnet.devices import CPU, DEVICES
from tests.nnet.small_models import compute_scores, make_network

CHUNKING_OPTIONS = ChunkingOptions(batch_frames=200, piece_frames=30).without_augmentation
TRAINING_OPTIONS = TrainingOptions(epochs=8, learning_rate=0.02, muon=True)

FEATURES = np.random.default_rng(0).standard_normal((400, 4)).astype(np.float32).repeat(5, axis=0)
# The target depends on the feature three frames later. Pdf 1 is rare, and pdf 2 never occurs.
PDF_IDS = (np.append(FEATURES[3:, 0], FEATURES[[-1] * 3, 0]) > 1).astype(np.int64)


def train_network(directory, encoder="tdnnf", torch_device=CPU, options=TRAINING_OPTIONS, max_epochs=None):
    """Train on `FEATURES` and return the network. An epoch beyond `max_epochs` raises KeyboardInterrupt."""
    sampler = ChunkSampler(Ragged.from_rows([FEATURES]), torch_device.device)
    epoch_counter = itertools.count()
    torch.manual_seed(0)
    dimensions = NetworkDimensions(bins=4, pdf_count=3, output_stride=1)
    network = make_network(dimensions, encoder, context=4, cnn_channels=0, layers=2, width=32, dropout=0.02)

    def compute_loss(make_batch):
        batch = make_batch()
        logits = network.output(network.encode(batch.features))
        targets = torch.from_numpy(PDF_IDS[batch.frame_indices]).to(torch_device.device)
        return torch.nn.functional.cross_entropy(logits.mT, targets, reduction="sum")

    def iterate_batches(_epoch):
        if next(epoch_counter) == max_epochs:
            raise KeyboardInterrupt
        for frame_count, make_batch in sampler.iterate_batches(network, CHUNKING_OPTIONS):
            yield DeferredLoss(frame_count, functools.partial(compute_loss, make_batch))

    directory.mkdir(exist_ok=True)
    shard = DataShard(len(FEATURES), CHUNKING_OPTIONS.batch_frames, iterate_batches)
    paths = TrainerPaths(directory / "checkpoint", directory / "log")
    Trainer(network, options, torch_device).train([shard], None, paths)
    return network


def train_increasing_bias(directory, validation_losses, **option_overrides):
    """Train a bias that increases in each epoch. Return its final value and its value after each epoch."""
    linear = torch.nn.Linear(1, 1)
    epoch_biases = []
    remaining_losses = iter(validation_losses)

    def make_validation_batches(_epoch):
        epoch_biases.append(linear.bias.item())
        return [DeferredLoss(1, lambda: torch.tensor(next(remaining_losses)))]

    shard = DataShard(1, 1, lambda _epoch: [DeferredLoss(1, lambda: -linear.bias.sum())])
    validation_shard = DataShard(1, 1, make_validation_batches)
    paths = TrainerPaths(directory / "checkpoint", directory / "log")
    Trainer(linear, replace(TRAINING_OPTIONS, **option_overrides), CPU).train(
        [shard], validation_shard, paths
    )
    return linear.bias.item(), epoch_biases


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("encoder", "precision"), [*((name, "bf16") for name in ENCODERS), ("tdnnf", "fp32")]
)
def test_trained_scores_are_posteriors_divided_by_priors(tmp_path, device, encoder, precision):
    torch_device = TorchDevice.from_options(DeviceOptions(device, precision))
    pdf_counts = np.bincount(PDF_IDS, minlength=3)
    network = train_network(tmp_path, encoder, torch_device)
    scores = compute_scores(
        TorchAcousticModel(network, compute_log_priors(pdf_counts), torch_device), FEATURES
    )
    posteriors = np.exp(scores) * [*pdf_counts[:2] / len(FEATURES), 1]
    np.testing.assert_allclose(posteriors.sum(axis=1), 1, atol=1e-4)
    assert (posteriors.argmax(axis=1) == PDF_IDS).mean() > 0.93
    assert not (scores.argmax(axis=1) == 2).any()
    assert any(b"loss" in path.read_bytes() for path in tmp_path.glob("log/events.out.tfevents.*"))


@pytest.mark.parametrize("muon", [True, False])
@pytest.mark.parametrize("completed_epochs", [2, 7])
def test_resumed_training_equals_uninterrupted_training(tmp_path, muon, completed_epochs):
    options = replace(TRAINING_OPTIONS, muon=muon)
    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "resumed", options=options, max_epochs=completed_epochs)
    remaining_epochs = options.epochs - completed_epochs
    resumed_network = train_network(tmp_path / "resumed", options=options, max_epochs=remaining_epochs)
    expected_network = train_network(tmp_path / "uninterrupted", options=options)
    torch.testing.assert_close(resumed_network.state_dict(), expected_network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("validation_losses", "expected_epoch_count", "best_epoch_index"),
    [([5.0, 3.0, 4.0, 2.0, 2.5, 2.0, 1.0, 0.0], 6, 5), ([5.0, 3.0, 4.0, 3.5, 1.0], 4, 1)],
)
def test_early_stopping_restores_best_weights(
    tmp_path, validation_losses, expected_epoch_count, best_epoch_index
):
    final_bias, epoch_biases = train_increasing_bias(tmp_path, validation_losses, patience=2)
    assert len(epoch_biases) == expected_epoch_count
    assert final_bias == epoch_biases[best_epoch_index]


def test_trainer_averages_weights_of_last_epochs(tmp_path):
    decreasing_losses = np.arange(12.0)[::-1]
    final_bias, epoch_biases = train_increasing_bias(
        tmp_path, decreasing_losses, epochs=12, average=3, patience=2, schedule="noam"
    )
    assert final_bias == pytest.approx(np.mean(epoch_biases[-3:]))
    assert final_bias < epoch_biases[-1] - 1e-3


def test_noam_schedule_warms_up_and_decays():
    options = TrainingOptions(schedule="noam", warm_up=0.1)
    scales = [compute_lr_scale(progress, options) for progress in (0.05, 0.1, 0.4)]
    assert scales == pytest.approx([0.5, 1, 0.5])


def test_cosine_schedule_warms_up_and_decays_to_zero():
    options = TrainingOptions(schedule="cosine", warm_up=0.1)
    scales = [compute_lr_scale(progress, options) for progress in (0.01, 0.5, 1)]
    assert scales == pytest.approx([0.1, 0.5, 0], abs=1e-4)
