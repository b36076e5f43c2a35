import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from hybrid.execution.torch_device import TorchDevice
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.ctc_attention_search import (
    CtcPrefixScorer,
    compute_joint_log_probs,
    joint_ctc_attention_search,
)
from hybrid.nnet.models.attention_decoder import AttentionDecoder
from hybrid.nnet.options import AttentionDecoderOptions
from tests.nnet.devices import DEVICES
from tests.nnet.small_models import make_token_network


def test_ctc_prefix_scores_equal_sums_over_enumerated_paths():
    posteriors = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    sequence_probabilities = Counter()
    for path in itertools.product(range(3), repeat=5):
        sequence = tuple(token_id for token_id, _ in itertools.groupby(path) if token_id)
        sequence_probabilities[sequence] += posteriors[range(5), path].prod()

    def compute_prefix_probability(prefix):
        return sum(
            probability
            for sequence, probability in sequence_probabilities.items()
            if sequence[: len(prefix)] == prefix
        )

    scorer = CtcPrefixScorer(np.log(posteriors))
    prefix = ()
    for token_id in (1, 1, 2, 2):
        extension_probabilities = [compute_prefix_probability((*prefix, next_id)) for next_id in (1, 2)]
        expected_probabilities = [sequence_probabilities[prefix], *extension_probabilities]
        assert np.exp(scorer.score_extensions()[0]) == pytest.approx(expected_probabilities)
        scorer.extend_prefixes(np.array([0]), np.array([token_id]))
        prefix += (token_id,)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_joint_search_with_wide_beam_equals_exhaustive_search(seed, device):
    torch.manual_seed(seed)
    network = make_token_network(token_count=3)
    decoder = AttentionDecoder(8, 3, AttentionDecoderOptions(decoder_width=8))
    network.output.weight.data *= 30
    torch_device = TorchDevice(torch.device(device), bf16=False)
    model = TorchAcousticModel(network, np.zeros(3, np.float32), torch_device, attention_decoder=decoder)
    features = torch.randn(5, 4).repeat_interleave(3, dim=0).numpy() * 5
    all_sequences = [
        [*sequence] for length in range(6) for sequence in itertools.product((1, 2), repeat=length)
    ]
    best_sequence = all_sequences[compute_joint_log_probs(model, features, all_sequences).argmax()]
    assert joint_ctc_attention_search(model, features, beam_size=64) == best_sequence
