"""The feed-forward encoder of a classic DNN-HMM system."""

import itertools

from torch import nn

from hybrid.nnet.models.encoders.layers import ChannelGroup, TimeSharedDropout
from hybrid.nnet.options import EncoderOptions

_ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
_SIGMOID_GAIN = 4  # cancels the sigmoid's slope of 1/4, with which the signal vanishes in a deep stack


class DnnEncoder(nn.Sequential):
    """Fully connected layers, applied to each spliced frame independently."""

    reach = 0

    def __init__(self, input_dim: int, options: EncoderOptions) -> None:
        assert options.layers and options.width
        super().__init__()
        for layer_index in range(options.layers):
            linear = nn.Linear(input_dim if layer_index == 0 else options.width, options.width)
            if options.activation == "sigmoid" and layer_index > 0:
                nn.init.xavier_normal_(linear.weight, _SIGMOID_GAIN)
                linear.bias.data = -linear.weight.data.sum(dim=1) / 2  # the inputs are centered on 0.5
            self.append(linear)
            self.append(_ACTIVATIONS[options.activation]())
            self.append(TimeSharedDropout(options.dropout))

    def get_channel_groups(self) -> list[ChannelGroup]:
        """Return the prunable channel group of each hidden layer, in order."""
        linears = [module for module in self if isinstance(module, nn.Linear)]
        inner_groups = [
            ChannelGroup([(linear, 0), (next_linear, 1)])
            for linear, next_linear in itertools.pairwise(linears)
        ]
        return [*inner_groups, ChannelGroup([(linears[-1], 0)])]
