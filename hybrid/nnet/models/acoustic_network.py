"""The acoustic network: a subsampling front end, an encoder and an output layer."""

from typing import NamedTuple, Self

import torch
from torch import nn

from hybrid.hmm.transition_model import SUBSAMPLING_FACTOR
from hybrid.nnet.models.encoders import find_encoder
from hybrid.nnet.models.encoders.subsampling import SubsamplingFrontend
from hybrid.nnet.options import EncoderOptions


class NetworkDimensions(NamedTuple):
    """Input and output dimensions of an acoustic network. The field names are keys of network.json.

    Attributes:
        bins: The number of spectral bins, or of components of pretrained features.
        output_stride: Input frames per output frame.
        pitch: The number of pitch features, which follow the bins.
    """

    bins: int
    pdf_count: int
    output_stride: int
    pitch: int = 0


class AcousticNetwork(nn.Module):
    """A network that maps features to pdf logits, as `network.output(network.encode(frames))`.

    An encoder with temporal context runs on input subsampled by 3, at a third of the cost. If the HMMs
    need a score for every input frame, the submodule `spread` upsamples the encoder output by 3.

    Attributes:
        context: Extra input frames that the front end needs on each side.
        stride: Input frames per encoder frame.
        receptive_field_radius: Encoder frames on each side that an output depends on. None is unbounded.
        right_context: Later encoder frames that an output depends on. None is unbounded.
        freeze_batch_norm: Whether batch normalization stays in evaluation mode during training.
    """

    freeze_batch_norm = False

    def __init__(self, dimensions: NetworkDimensions, options: EncoderOptions) -> None:
        assert options.context is not None and options.cnn_channels is not None, "options must be resolved"
        super().__init__()
        self.dimensions = dimensions
        self.options = options
        self.context = options.context
        # `reach` and `look_ahead` are optional attributes of the encoder interface, which plugins implement.
        encoder_class = find_encoder(options.encoder).module_class
        is_framewise = getattr(encoder_class, "reach", None) == 0
        self.stride = dimensions.output_stride if is_framewise else SUBSAMPLING_FACTOR
        self.front = SubsamplingFrontend(dimensions.bins, dimensions.pitch, options, self.stride)
        self.encoder = encoder_class(self.front.output_dim, options)
        self.receptive_field_radius: int | None = getattr(self.encoder, "reach", None)
        self.right_context: int | None = getattr(self.encoder, "look_ahead", self.receptive_field_radius)
        with torch.no_grad():
            self.hidden_dim = self.encoder.eval()(torch.zeros(1, 2, self.front.output_dim)).shape[2]
        upsampling_factor = self.stride // dimensions.output_stride
        self.spread: nn.Sequential | None = None
        if upsampling_factor > 1:
            self.spread = nn.Sequential(
                nn.Linear(self.hidden_dim, upsampling_factor * self.hidden_dim), nn.ReLU()
            )
        self.output = nn.Linear(self.hidden_dim, dimensions.pdf_count)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of all submodules, except batch normalization if it is frozen."""
        super().train(mode)
        if self.freeze_batch_norm:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                    module.eval()
        return self

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Return the last hidden layer, of shape (batch, output_frames, hidden_dim).

        `frames` has shape (batch, time, feature_dim) and includes `context` extra frames on each side.
        """
        hidden = self.encoder(self.front(frames))
        if self.spread is None:
            return hidden
        return self.spread(hidden).view(hidden.shape[0], -1, self.hidden_dim)

    def load_pretrained_weights(self, pretrained: AcousticNetwork, has_same_pdfs: bool) -> None:
        """Copy the weights of `pretrained`: all if pdfs and dimensions match, else front end and encoder."""
        if has_same_pdfs and pretrained.dimensions == self.dimensions:
            self.load_state_dict(pretrained.state_dict())
            return
        # The pitch channels are the encoder's last inputs, and only one of the networks may have them, so
        # the leading block that both tensors have is copied.
        weights = self.state_dict()
        for name, tensor in pretrained.state_dict().items():
            if name.startswith(("front.", "encoder.")) and name in weights:
                size_pairs = zip(weights[name].shape, tensor.shape, strict=True)
                common_block = tuple(slice(min(sizes)) for sizes in size_pairs)
                weights[name][common_block] = tensor[common_block]
