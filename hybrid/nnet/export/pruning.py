"""Structured pruning, which removes the channels of lowest Fisher importance from a network."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from hybrid.core.errors import HybridError
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.models.encoders.layers import ChannelGroup, PrunableEncoder

_CHANNEL_MULTIPLE = 8  # matrix products are fastest for multiples of this dimension


def prune_network(
    network: AcousticNetwork, keep_fraction: float, batches: Iterable[torch.Tensor]
) -> AcousticNetwork:
    """Return a network of the same architecture with `keep_fraction` of each encoder layer's channels.

    Channel importance is estimated on `batches`: features of shape (batch, time, feature_dim).

    Raises:
        HybridError: If the encoder is not a `PrunableEncoder`.
    """
    channel_groups = _get_channel_groups(network)
    options = network.options
    assert options.width and options.bottleneck
    pruned_options = replace(
        options,
        width=_compute_pruned_dim(options.width, keep_fraction),
        bottleneck=_compute_pruned_dim(options.bottleneck, keep_fraction),
    )
    pruned_network = AcousticNetwork(network.dimensions, pruned_options)
    weights = network.state_dict()
    original_shapes = {name: tensor.shape for name, tensor in weights.items()}
    pruned_shapes = {name: tensor.shape for name, tensor in pruned_network.state_dict().items()}
    importances = _compute_fisher_importance(network, batches)
    module_names = {module: name for name, module in network.named_modules()}

    for group in channel_groups:
        tensor_axes = [
            (name, axis)
            for module, axis in group.members
            for name, tensor in module.state_dict(prefix=f"{module_names[module]}.").items()
            if tensor.ndim > axis
        ]
        # An axis may hold several copies of the channels, such as one per time offset.
        channel_count = min(original_shapes[name][axis] for name, axis in tensor_axes) // group.tap_count
        kept_channel_count = min(pruned_shapes[name][axis] for name, axis in tensor_axes) // group.tap_count
        importances_by_tensor = [
            importances[name].movedim(axis, -1).reshape(-1, channel_count).sum(dim=0)
            for name, axis in tensor_axes
            if name in importances
        ]
        channel_importances = torch.stack(importances_by_tensor).sum(dim=0)
        kept_channels = channel_importances.topk(kept_channel_count).indices.sort().values
        for name, axis in tensor_axes:
            weight_by_copy = weights[name].unflatten(axis, (-1, channel_count))
            weights[name] = weight_by_copy.index_select(axis + 1, kept_channels).flatten(axis, axis + 1)
    pruned_network.load_state_dict(weights)
    return pruned_network


def _compute_pruned_dim(dim: int, keep_fraction: float) -> int:
    """Return `keep_fraction` of `dim`, rounded to a positive multiple of 8 and capped at `dim`."""
    return min(max(round(dim * keep_fraction / _CHANNEL_MULTIPLE), 1) * _CHANNEL_MULTIPLE, dim)


def _get_channel_groups(network: AcousticNetwork) -> list[ChannelGroup]:
    """Return the encoder's channel groups, extended to the upsampling and output layers."""
    if not isinstance(network.encoder, PrunableEncoder):
        raise HybridError(
            f"the encoder '{network.options.encoder}' does not support pruning. "
            "Use 'hybrid distil' with a smaller --width."
        )
    *inner_groups, output_group = network.encoder.get_channel_groups()
    if network.spread is None:
        return [*inner_groups, ChannelGroup([*output_group.members, (network.output, 1)])]
    upsampling_linear = network.spread[0]
    return [
        *inner_groups,
        ChannelGroup([*output_group.members, (upsampling_linear, 1)]),
        ChannelGroup([(upsampling_linear, 0), (network.output, 1)]),
    ]


def _compute_fisher_importance(
    network: AcousticNetwork, batches: Iterable[torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Return each weight's square times its Fisher information, by parameter name.

    This approximates the KL divergence of the outputs that setting the weight to zero would cause.
    """
    names, parameters = zip(*network.eval().named_parameters(), strict=True)
    importances = [torch.zeros_like(parameter) for parameter in parameters]
    for frames in batches:
        distribution = torch.distributions.Categorical(logits=network.output(network.encode(frames)))
        gradients = torch.autograd.grad(distribution.log_prob(distribution.sample()).sum(), parameters)
        for importance, parameter, gradient in zip(importances, parameters, gradients, strict=True):
            importance += (parameter.detach() * gradient).square()
    return dict(zip(names, importances, strict=True))
