import numpy as np
import pytest

from hybrid.features.cmvn import Cmvn

# Three utterances of 50 frames, with means 1, 3 and 8.
FEATURES = list(np.random.default_rng(0).normal([[[1]], [[3]], [[8]]], 1, (3, 50, 2)).astype(np.float32))


def apply_cmvn(scope, features, speakers):
    return list(Cmvn.estimate(scope, FEATURES)(features, speakers))


def test_speaker_cmvn_pools_utterances_of_same_speaker():
    normalized = apply_cmvn("speaker", FEATURES, ["a", "a", "b"])
    np.testing.assert_allclose(np.concatenate(normalized[:2]).mean(axis=0), 0, atol=1e-5)
    assert normalized[0].mean() < -0.1


@pytest.mark.parametrize("scope", ["utterance", "running", "global"])
def test_cmvn_without_speaker_scope_ignores_other_utterances(scope):
    single_output = apply_cmvn(scope, [FEATURES[0]], ["a"])[0]
    batched_output = apply_cmvn(scope, [FEATURES[0], FEATURES[2]], ["a", "a"])[0]
    np.testing.assert_array_equal(single_output, batched_output)


def test_running_cmvn_is_causal():
    prefix_output = apply_cmvn("running", [FEATURES[0][:20]], ["a"])[0]
    full_output = apply_cmvn("running", [FEATURES[0]], ["a"])[0]
    np.testing.assert_array_equal(prefix_output, full_output[:20])


def test_global_cmvn_gives_unit_variance():
    normalized = apply_cmvn("global", FEATURES, ["a", "b", "c"])
    np.testing.assert_allclose(np.concatenate(normalized).std(axis=0), 1, rtol=1e-4)
