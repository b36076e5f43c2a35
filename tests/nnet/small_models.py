"""Small, randomly initialized networks, and features for them."""

import numpy as np
import torch

from hybrid.execution.torch_device import TorchDevice
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.models.acoustic_network import AcousticNetwork, NetworkDimensions
from hybrid.nnet.models.encoders import resolve_encoder_options
from hybrid.nnet.options import EncoderOptions

FEATURES = np.random.default_rng(0).standard_normal((400, 10)).astype(np.float32)
PDF_COUNT = 7


def make_network(dimensions, encoder, **encoder_options):
    return AcousticNetwork(
        dimensions, resolve_encoder_options(EncoderOptions(encoder, **encoder_options), hours=1)
    )


def make_acoustic_model(encoder, output_stride=1, device="cpu", **encoder_options):
    """Return a model for `FEATURES`, with a fixed seed and two layers of width 16 by default."""
    torch.manual_seed(0)
    dimensions = NetworkDimensions(FEATURES.shape[1], PDF_COUNT, output_stride)
    network = make_network(dimensions, encoder, **{"layers": 2, "width": 16} | encoder_options)
    torch_device = TorchDevice(torch.device(device), bf16=False)
    return TorchAcousticModel(network, np.zeros(PDF_COUNT, np.float32), torch_device)


def make_token_network(token_count):
    """Return a subsampled bidirectional GRU network of width 8 for 4-dimensional features."""
    dimensions = NetworkDimensions(bins=4, pdf_count=token_count, output_stride=3)
    return make_network(dimensions, "bigru", context=4, cnn_channels=0, layers=1, width=8)


def compute_scores(model, features=FEATURES):
    return np.concatenate(list(model.iterate_scores(features)))
