"""The encoder registry. An encoder maps a sequence of input vectors to a sequence of hidden vectors.

An encoder is a module that is constructed as `Encoder(input_dim, options)` and maps (batch, time, input_dim)
to (batch, time, any dimension). These members are optional:

- `reach`: the encoder frames on each side that an output depends on. None or absent is unbounded.
- `look_ahead`: the right context in encoder frames, if only the left context is unbounded.
- `get_channel_groups()`, which enables pruning (`PrunableEncoder`).
"""

from dataclasses import replace
from typing import NamedTuple

from torch import nn

from hybrid.core.errors import HybridError
from hybrid.nnet.encoder_plugin import import_encoder
from hybrid.nnet.models.encoders.conformer import Conformer
from hybrid.nnet.models.encoders.deep_speech2 import BidirectionalGruEncoder, UnidirectionalGruEncoder
from hybrid.nnet.models.encoders.dnn import DnnEncoder
from hybrid.nnet.models.encoders.lstm import BlstmEncoder, LstmEncoder
from hybrid.nnet.models.encoders.tdnnf import TdnnfEncoder
from hybrid.nnet.options import EncoderOptions


class EncoderSpec(NamedTuple):
    """An encoder class and its default sizes for four hours of training data."""

    module_class: type[nn.Module]
    layer_count: int = 4
    hidden_dim: int = 256
    cnn_channels: int = 32


ENCODERS = {
    "dnn": EncoderSpec(DnnEncoder, layer_count=4, hidden_dim=512, cnn_channels=0),
    "tdnnf": EncoderSpec(TdnnfEncoder, layer_count=8, hidden_dim=384),
    "lstm": EncoderSpec(LstmEncoder, layer_count=2, hidden_dim=384),
    "blstm": EncoderSpec(BlstmEncoder, layer_count=2, hidden_dim=384),
    "gru": EncoderSpec(UnidirectionalGruEncoder, layer_count=3, hidden_dim=288),
    "bigru": EncoderSpec(BidirectionalGruEncoder, layer_count=3, hidden_dim=192),
    "conformer": EncoderSpec(Conformer, layer_count=4, hidden_dim=160),
}


def find_encoder(name: str) -> EncoderSpec:
    """Return the spec of the encoder `name`: a key of `ENCODERS`, or a plugin as `module:Class`."""
    if ":" in name:
        return EncoderSpec(import_encoder(name))
    if name not in ENCODERS:
        raise HybridError(f"there is no encoder '{name}'. Use {', '.join(ENCODERS)}, or module:Class.")
    return ENCODERS[name]


def resolve_encoder_options(
    options: EncoderOptions, hours: float, is_pretrained: bool = False
) -> EncoderOptions:
    """Return `options` with every `auto` size replaced by its default for `hours` of training data.

    `is_pretrained` is true if the input features come from a pretrained encoder.
    """
    if is_pretrained:  # such features already encode their context, and have no frequency axis
        context = 1 if options.context is None else options.context
        options = replace(options, context=context, cnn_channels=0, cepstra=False)
        hours = hours / 5
    spec = find_encoder(options.encoder)
    width_scale = min(max((hours / 4) ** 0.25, 2 / 3), 4)
    hidden_dim = options.width or 32 * round(spec.hidden_dim * width_scale / 32)
    default_layer_count = min(spec.layer_count, max(4, round(spec.layer_count * (hours / 2.5) ** 0.5)))
    cnn_channels = spec.cnn_channels if options.cnn_channels is None else options.cnn_channels
    return replace(
        options,
        context=5 if options.context is None else options.context,
        cnn_channels=0 if options.cepstra else cnn_channels,
        layers=options.layers or default_layer_count,
        width=hidden_dim,
        bottleneck=options.bottleneck or hidden_dim // 4,
    )
