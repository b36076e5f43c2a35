import numpy as np
import pytest
import torch

from hybrid.features.fbank_mfcc import MfccOptions, make_liftered_dct
from hybrid.features.transforms import make_delta_projection, splice_frames
from hybrid.nnet.models.encoders.cpu_gru import SummedGru
from hybrid.nnet.models.encoders.tdnnf import TdnnfLayer
from tests.nnet.devices import DEVICES
from tests.nnet.small_models import FEATURES, compute_scores, make_acoustic_model


@pytest.mark.parametrize(
    ("encoder", "right_context_frames"),
    [("dnn", 5), ("lstm", 5), ("gru", 35), ("tdnnf", 11), ("conformer", 119)],
)
def test_encoder_right_context_matches_declared_receptive_field(encoder, right_context_frames):
    model = make_acoustic_model(encoder, output_stride=3)
    output_frame = 20
    center_frame = 3 * output_frame + 1
    features = torch.from_numpy(FEATURES)[None].requires_grad_()
    model.network.encode(features)[0, output_frame].exp().sum().backward()
    last_used_frame = features.grad[0].any(dim=1).nonzero().max() - model.network.context
    assert last_used_frame == center_frame + right_context_frames
    assert 3 * model.geometry.future + 5 == right_context_frames


def test_blstm_right_context_is_unbounded():
    assert make_acoustic_model("blstm").geometry.future is None


def test_deep_sigmoid_dnn_output_depends_on_input():
    scores = compute_scores(make_acoustic_model("dnn", layers=7, width=256, activation="sigmoid"))
    assert scores.std(axis=0).min() > 0.005


def test_tdnnf_constraint_makes_first_factor_semi_orthogonal():
    layer = TdnnfLayer(hidden_dim=24, bottleneck_dim=8, dropout=0)
    for _ in range(30):
        layer.apply_constraint()
    singular_values = torch.linalg.svdvals(torch.cat(layer.narrow.weight.chunk(2), dim=1))
    assert singular_values.max() < 1.001 * singular_values.min()


def test_cepstral_projection_equals_mfccs_and_deltas_of_three_frames():
    frontend = make_acoustic_model("blstm", output_stride=3, cepstra=True).network.front
    delta_context, delta_projection = make_delta_projection(10)
    mfccs = FEATURES @ make_liftered_dct(MfccOptions(mel_bins=10, cepstra=10))
    expected_features = splice_frames(mfccs, delta_context) @ delta_projection.T
    actual_features = frontend(torch.from_numpy(FEATURES)[None])[0, 4].detach()
    np.testing.assert_allclose(actual_features, expected_features[17:20].ravel(), atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bidirectional", [False, True])
def test_summed_gru_outputs_and_gradients_match_torch(bidirectional, device):
    torch.manual_seed(0)
    gru = SummedGru(3, 5, bidirectional).to(device)
    inputs = torch.randn(2, 7, 3, device=device, requires_grad=True)
    actual_outputs = gru(inputs)
    expected_outputs = torch.nn.GRU.forward(gru, inputs)[0].unflatten(2, (-1, 5)).sum(dim=2)
    torch.testing.assert_close(actual_outputs, expected_outputs)
    torch.testing.assert_close(
        torch.autograd.grad(actual_outputs.sin().sum(), [inputs, *gru.parameters()]),
        torch.autograd.grad(expected_outputs.sin().sum(), [inputs, *gru.parameters()]),
    )
