import numpy as np
import pytest
import torch
import transformers

from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions
from hybrid.features.fbank_mfcc import FbankOptions, SpectralExtractor
from hybrid.features.huggingface_encoder import HuggingFaceEncoder
from hybrid.features.pretrained_extractor import PretrainedExtractor, PretrainedOptions
from tests.encoders import save_wav2vec2, save_whisper
from tests.nnet.devices import DEVICES

CPU_FP32 = DeviceOptions("cpu", "fp32")


def make_noise(sample_count):
    return np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)


def make_pinned_extractor(model_directory, **options):
    pinned_options = PretrainedOptions(str(model_directory), **options).with_pinned_revision()
    return PretrainedExtractor(pinned_options, CPU_FP32)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("save_model", [save_whisper, save_wav2vec2])
def test_encoder_matches_transformers_hidden_states(tmp_path, save_model, device):
    model = save_model(tmp_path)
    samples = make_noise(30 * 16000)
    preprocessor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    inputs = preprocessor(samples, sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        expected = model(**inputs, output_hidden_states=True).hidden_states[1][0]
    encoder = HuggingFaceEncoder(str(tmp_path), revision="", layers="1", device=DeviceOptions(device, "fp32"))
    np.testing.assert_allclose(encoder(samples), torch.nn.functional.layer_norm(expected, [48]), atol=0.01)


@pytest.mark.parametrize("save_model", [save_whisper, save_wav2vec2])
def test_extractor_frame_count_matches_fbank(tmp_path, save_model):
    save_model(tmp_path)
    extractor = make_pinned_extractor(tmp_path)
    for sample_count in (0, 399, 400, 561, 16_000, 2400 * 160 + 400, 50 * 16_000):
        samples = 32768 * make_noise(sample_count)
        assert extractor(samples).shape == (len(SpectralExtractor(FbankOptions(16000))(samples)), 96)


def test_extractor_rejects_layer_out_of_range(tmp_path):
    save_whisper(tmp_path)
    with pytest.raises(HybridError, match="from 1 to 2"):
        make_pinned_extractor(tmp_path, layers="3")(make_noise(400))


def test_extractor_rejects_modified_model_directory(tmp_path):
    save_whisper(tmp_path)
    extractor = make_pinned_extractor(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(HybridError, match="have changed"):
        extractor(make_noise(400))


def test_extractor_rejects_unsupported_model_type(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(HybridError, match="model_type is 'bert'"):
        make_pinned_extractor(tmp_path)(make_noise(400))
