import numpy as np
import pytest
import torch

from hybrid.core.errors import HybridError
from hybrid.nnet.export.torch_onnx import export_to_onnx, save_exported_program
from hybrid.nnet.models.encoders import ENCODERS
from hybrid.nnet.onnx_acoustic_model import OnnxAcousticModel
from tests.nnet.small_models import FEATURES, compute_scores, make_acoustic_model


@pytest.mark.parametrize(
    ("encoder", "output_stride", "cnn_channels"),
    [*((encoder, 3, 4) for encoder in ENCODERS), ("tdnnf", 1, 0), ("dnn", 1, 4)],
)
def test_onnx_scores_match_torch(encoder, output_stride, cnn_channels, tmp_path):
    model = make_acoustic_model(encoder, output_stride, cnn_channels=cnn_channels)
    export_to_onnx(model).save(tmp_path)
    onnx_model = OnnxAcousticModel.load(tmp_path, "auto")
    assert onnx_model.geometry == model.geometry
    for frame_count in (1, 400):
        features = FEATURES[:frame_count]
        np.testing.assert_allclose(
            compute_scores(onnx_model, features), compute_scores(model, features), atol=1e-3
        )


def test_onnx_load_with_unknown_device_lists_supported_devices(tmp_path):
    export_to_onnx(make_acoustic_model("dnn")).save(tmp_path)
    with pytest.raises(HybridError, match="supports: cpu"):
        OnnxAcousticModel.load(tmp_path, "unknown")


def test_onnx_load_reports_corrupt_file(tmp_path):
    export_to_onnx(make_acoustic_model("dnn")).save(tmp_path)
    (tmp_path / "network.onnx").write_bytes(b"not a network")
    with pytest.raises(HybridError, match=r"network\.onnx: cannot run"):
        OnnxAcousticModel.load(tmp_path, "cpu")


@pytest.mark.parametrize(
    ("encoder", "output_stride", "cnn_channels"),
    [("tdnnf", 1, 0), ("conformer", 3, 4), ("gru", 3, 4), ("blstm", 3, 0)],
)
def test_exported_program_accepts_any_batch_size_and_length(encoder, output_stride, cnn_channels, tmp_path):
    model = make_acoustic_model(encoder, output_stride, cnn_channels=cnn_channels)
    save_exported_program(model, tmp_path / "network.pt2")
    frames = FEATURES[: 3 * 70].reshape(3, 70, -1)
    actual_scores = torch.export.load(tmp_path / "network.pt2").module()(torch.from_numpy(frames))
    np.testing.assert_allclose(actual_scores.detach(), model.score_batch(frames), atol=1e-3)
