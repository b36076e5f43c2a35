from dataclasses import replace

import numpy as np
import pytest
import torch

from hybrid.nnet.export.pruning import prune_network
from tests.nnet.small_models import FEATURES, compute_scores, make_acoustic_model


@pytest.mark.parametrize("output_stride", [1, 3])
@pytest.mark.parametrize("encoder", ["dnn", "tdnnf"])
def test_pruning_removes_unused_channels(encoder, output_stride):
    model = make_acoustic_model(encoder, output_stride, width=32, bottleneck=16)
    network = model.network
    consumer_modules = [network.output]
    if network.spread is not None:
        consumer_modules.append(network.spread[0])
    for group in network.encoder.get_channel_groups():
        consumer_modules += [module for module, axis in group.members if axis == 1]
    for module in consumer_modules:
        module.weight.data[:, ::2] = 0

    pruned_network = prune_network(network, 0.5, [torch.from_numpy(FEATURES)[None]])
    assert (pruned_network.options.width, pruned_network.options.bottleneck) == (16, 8)
    pruned_model = replace(model, network=pruned_network)
    np.testing.assert_allclose(compute_scores(pruned_model), compute_scores(model), atol=1e-4)
