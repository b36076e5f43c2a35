import pytest

from hybrid.nnet.export.quantization import FakeQuantizationMode, quantize_onnx_model
from hybrid.nnet.export.torch_onnx import export_to_onnx
from tests.nnet.small_models import FEATURES, make_acoustic_model


def test_int8_model_is_smaller_and_its_error_matches_fake_quantization():
    model = make_acoustic_model("tdnnf", output_stride=3, width=384, cnn_channels=8)
    float_model = export_to_onnx(model)
    int8_model = quantize_onnx_model(float_model, [FEATURES])
    assert len(int8_model.model_bytes) < 0.32 * len(float_model.model_bytes)

    float_scores = model.score_batch(FEATURES[None])
    int8_error = (int8_model.score_batch(FEATURES[None]) - float_scores).std()
    assert 0 < int8_error < 0.05 * float_scores.std()
    with FakeQuantizationMode():
        simulated_scores = model.score_batch(FEATURES[None])
    assert (simulated_scores - float_scores).std() == pytest.approx(int8_error, rel=0.5)
