"""Data-parallel gradients against single-process gradients. Run as a module, this file is one rank."""

import functools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import TransitionModel
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import CriterionContext, NetworkOutput
from hybrid.nnet.losses.ctc_attention import CtcLoss, JointCtcAttentionLoss
from hybrid.nnet.losses.distillation import DistillationLoss
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.losses.registry import CRITERIA, find_criterion
from hybrid.nnet.models.acoustic_network import NetworkDimensions
from hybrid.nnet.options import AttentionDecoderOptions, TrainingOptions
from hybrid.nnet.train.distributed import DeferredLoss
from hybrid.nnet.train.trainer import DataShard, Trainer
from tests.nnet.devices import CPU
from tests.nnet.losses.small_corpus import (
    ALIGNMENTS,
    FEATURES,
    LANG,
    TRAINING_DATA,
    TRANSCRIPTS,
    TRANSITION_MODEL,
    UTTERANCE_FRAMES,
    make_batch,
)
from tests.nnet.small_models import make_network

CRITERION_NAMES = [*CRITERIA, "token_ctc", "attention", "distillation"]
REPOSITORY_ROOT = Path(__file__).parents[3]


def make_dnn(transition_model):
    """Return a network without batch normalization, whose statistics would differ between ranks."""
    dimensions = NetworkDimensions(5, transition_model.pdf_count, transition_model.subsampling_factor)
    return make_network(dimensions, "dnn", context=0, cnn_channels=0, layers=1, width=8, dropout=0)


def make_criterion_and_targets(criterion_name):
    context = CriterionContext(LANG, TRANSCRIPTS, TRANSITION_MODEL, CriterionOptions(), label_smoothing=0.0)
    if criterion_name in CRITERIA:
        return find_criterion(criterion_name)(context, TRAINING_DATA), ALIGNMENTS
    if criterion_name == "distillation":
        log_priors = np.zeros(TRANSITION_MODEL.pdf_count, np.float32)
        teacher = TorchAcousticModel(make_dnn(TRANSITION_MODEL), log_priors, CPU)
        return DistillationLoss(context, teacher), ALIGNMENTS
    token_ids = Ragged.from_rows([np.array([2, 3]), np.array([3])])
    ctc_model = TransitionModel.from_ctc_topology(LANG.phones.names, LANG.phones.base_indices)
    context = replace(context, transition_model=ctc_model)
    sample = SupervisedFeatures(token_ids, token_ids)
    if criterion_name == "token_ctc":
        return CtcLoss(context, sample), token_ids
    decoder_options = AttentionDecoderOptions(decoder_width=8, decoder_dropout=0)
    return JointCtcAttentionLoss(context, sample, decoder_options), token_ids


def compute_last_step_gradients(criterion_name, batches):
    """Run an epoch at a learning rate of 0 over `batches`, each a list of utterance indices."""
    torch.manual_seed(0)
    criterion, targets = make_criterion_and_targets(criterion_name)
    network = make_dnn(criterion.transition_model)
    criterion.add_auxiliary_layers(network.hidden_dim)
    full_batch = make_batch(UTTERANCE_FRAMES // criterion.transition_model.subsampling_factor)
    full_batch = full_batch._replace(features=torch.from_numpy(FEATURES).view(2, UTTERANCE_FRAMES, 5))

    def compute_loss(utterance_indices):
        batch = ChunkBatch(*(field[utterance_indices] for field in full_batch))
        hidden = network.encode(batch.features)
        return criterion.make_loss_function(targets)(NetworkOutput(hidden, network.output(hidden)), batch)

    def make_batches(_epoch):
        return [DeferredLoss(len(indices), functools.partial(compute_loss, indices)) for indices in batches]

    modules = torch.nn.ModuleList([network, criterion])
    options = TrainingOptions(epochs=1, muon=False, learning_rate=0.0, clip=1e9)
    shard = DataShard(size=2, batch_size=max(map(len, batches)), make_batches=make_batches)
    Trainer(modules, options, CPU).train_without_checkpoints(shard)
    return {
        name: parameter.grad for name, parameter in modules.named_parameters() if parameter.grad is not None
    }


def write_rank_gradients(output_directory, rank):
    torch.distributed.init_process_group(
        "gloo", f"file://{output_directory}/rendezvous", world_size=2, rank=rank
    )
    for name in CRITERION_NAMES:
        even_gradients = compute_last_step_gradients(name, [[0], [1]])
        safetensors.torch.save_file(even_gradients, output_directory / f"{name}.{rank}")
        uneven_gradients = compute_last_step_gradients(name, [[0], [0], [1]])
        safetensors.torch.save_file(uneven_gradients, output_directory / f"{name}.uneven.{rank}")
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def gradient_directory(tmp_path_factory):
    """The directory to which two ranks have written their gradients."""
    directory = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "tests.nnet.train.test_distributed", directory]
    processes = [subprocess.Popen([*command, str(rank)], cwd=REPOSITORY_ROOT) for rank in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0]
    return directory


@pytest.mark.parametrize("criterion_name", CRITERION_NAMES)
def test_two_rank_gradients_equal_single_rank_gradients_of_double_batch(gradient_directory, criterion_name):
    expected_gradients = compute_last_step_gradients(criterion_name, [[0, 1]])
    assert max(gradient.abs().max() for gradient in expected_gradients.values()) > 0.01
    for rank in range(2):
        actual_gradients = safetensors.torch.load_file(gradient_directory / f"{criterion_name}.{rank}")
        torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("criterion_name", ["ce", "lfmmi"])
def test_rank_without_last_batch_contributes_zero_gradient(gradient_directory, criterion_name):
    single_rank_gradients = compute_last_step_gradients(criterion_name, [[1]])
    expected_gradients = {name: gradient / 2 for name, gradient in single_rank_gradients.items()}
    actual_gradients = safetensors.torch.load_file(gradient_directory / f"{criterion_name}.uneven.1")
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-5, rtol=1e-3)


if __name__ == "__main__":
    write_rank_gradients(Path(sys.argv[1]), int(sys.argv[2]))
