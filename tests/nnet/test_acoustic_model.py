from dataclasses import replace

import numpy as np
import pytest
import torch

from hybrid.execution.device_options import DeviceOptions
from hybrid.features import chunking
from hybrid.features.fbank_mfcc import FbankOptions, SpectrogramOptions
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.acoustic_model import _VTLP_RANGE, TorchAcousticModel
from hybrid.nnet.data.feature_augmentation import make_vtlp_matrices
from hybrid.nnet.models.encoders import ENCODERS
from tests.nnet.devices import DEVICES
from tests.nnet.small_models import FEATURES, PDF_COUNT, compute_scores, make_acoustic_model
from tests.stored.make_format_1 import FIXTURE_DIRECTORY


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("output_stride", [1, 3])
@pytest.mark.parametrize("cnn_channels", [0, 4])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_loaded_model_chunked_scores_equal_unchunked_scores(
    encoder, cnn_channels, output_stride, device, tmp_path, monkeypatch
):
    model = make_acoustic_model(encoder, output_stride, device, cnn_channels=cnn_channels)
    unchunked_scores = compute_scores(model)
    for frame_count in (1, 2, 25, 400):
        expected_shape = (-(-frame_count // output_stride), PDF_COUNT)
        assert compute_scores(model, FEATURES[:frame_count]).shape == expected_shape
    model.save(tmp_path)
    monkeypatch.setattr(chunking, "MAX_CHUNK_ENCODER_FRAMES", 16)
    loaded_model = TorchAcousticModel.load(tmp_path, DeviceOptions(device, "fp32"))
    np.testing.assert_allclose(compute_scores(loaded_model), unchunked_scores, atol=5e-3)


@pytest.mark.parametrize("output_stride", [1, 3])
@pytest.mark.parametrize("encoder", ["dnn", "lstm", "gru", "tdnnf", "conformer"])
def test_batched_streaming_scores_equal_offline_scores(encoder, output_stride, monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNK_ENCODER_FRAMES", 48)
    model = make_acoustic_model(encoder, output_stride)
    chunks = []
    expected_scores = []
    for frame_count, chunk_frames in [(400, 50), (333, 7), (100, 100), (2, 1), (250, 190), (0, 1)]:
        chunker = chunking.FeatureChunker(model.geometry)
        features = FEATURES[len(FEATURES) - frame_count :]
        for start in range(0, frame_count + chunk_frames, chunk_frames):
            chunks += chunker(features[start : start + chunk_frames], is_last=start >= frame_count)
        expected_scores += model.iterate_scores(features)
    actual_scores = model.score_chunks(chunks)
    np.testing.assert_allclose(np.concatenate(actual_scores), np.concatenate(expected_scores), atol=2e-4)


def test_vtlp_averaging_changes_scores_unless_spectrum_is_flat():
    model = make_acoustic_model("tdnnf", output_stride=3)
    averaging_model = replace(model, warp_count=5)
    flat_spectra = FEATURES[:, :1].repeat(10, axis=1)
    np.testing.assert_allclose(
        compute_scores(averaging_model, flat_spectra), compute_scores(model, flat_spectra), atol=1e-4
    )
    assert np.abs(compute_scores(averaging_model) - compute_scores(model)).max() > 0.01


def test_load_preserves_torch_thread_count_and_random_state(tmp_path):
    make_acoustic_model("tdnnf").save(tmp_path)
    original_thread_count = torch.get_num_threads()
    random_state = torch.get_rng_state()
    torch.set_num_threads(2)
    try:
        TorchAcousticModel.load(tmp_path, DeviceOptions("cpu"))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("feature_options", "is_mel"), [(FbankOptions(), True), (SpectrogramOptions(), False)]
)
def test_warps_follow_frequency_axis_of_features(feature_options, is_mel):
    model = AsrModel.load(FIXTURE_DIRECTORY / "exp/char").with_front_end(feature_options=feature_options)
    module = model.with_warps(2).acoustic_model.log_likelihood_module
    warp_factors = 1 + _VTLP_RANGE * torch.tensor([-0.5, 0.5])
    torch.testing.assert_close(module.warps.cpu(), make_vtlp_matrices(warp_factors, 40, is_mel))
