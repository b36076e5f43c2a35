from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import hybrid.features
from hybrid import HybridError
from hybrid.core.command_mode import enter_command_mode
from hybrid.corpus import load_dataset, read_audio
from hybrid.features import (
    Cmvn,
    DeviceOptions,
    FbankOptions,
    FeaturePipeline,
    PretrainedOptions,
    compute_fbank,
    compute_mfcc,
    load_features,
)
from tests.encoders import save_wav2vec2, save_whisper
from tests.features.make_kaldi_output import KALDI_OUTPUT_FILE, make_chirp

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/format_1"
KALDI_FEATURES = np.load(KALDI_OUTPUT_FILE)
SAMPLES = make_chirp(16000)


@pytest.fixture(scope="module")
def stored_audio():
    """The (samples, rate_hz) of each utterance of the stored data directory, by id."""
    with chdir(STORED_DIRECTORY):
        return {utterance.id: read_audio(utterance) for utterance in load_dataset("data/test")}


@pytest.mark.parametrize("name", hybrid.features.__all__)
def test_export_has_docstring(name):
    assert getattr(hybrid.features, name).__doc__


@pytest.mark.parametrize(
    "samples",
    [
        SAMPLES,
        SAMPLES / 32768,
        np.column_stack([SAMPLES, SAMPLES]),
        torch.tensor(SAMPLES),
        torch.tensor(SAMPLES / 32768, requires_grad=True),
    ],
    ids=["int16", "float64", "stereo", "int16_tensor", "float_tensor"],
)
def test_compute_fbank_and_mfcc_match_kaldi(samples):
    fbank = compute_fbank(samples, 16000, dither=0)
    assert fbank.dtype == np.float32
    np.testing.assert_allclose(fbank, KALDI_FEATURES["fbank16000"], atol=2e-3)
    np.testing.assert_allclose(compute_mfcc(samples, 16000, dither=0), KALDI_FEATURES["mfcc16000"], atol=2e-3)


def test_compute_fbank_resamples_to_at_most_16_khz_by_default():
    samples = make_chirp(22050)
    features = compute_fbank(samples, 22050, dither=0)
    np.testing.assert_array_equal(features, compute_fbank(samples, 22050, sample_rate=16000, dither=0))
    full_band_features = compute_fbank(samples, 22050, sample_rate=22050, dither=0)
    np.testing.assert_allclose(full_band_features, KALDI_FEATURES["fbank22050"], atol=2e-3)


def test_compute_fbank_of_empty_audio_has_no_frames():
    assert compute_fbank(np.empty(0), 16000, mel_bins=30).shape == (0, 30)


@pytest.mark.parametrize(
    ("samples", "rate_hz", "options", "message"),
    [
        ("a.wav", 16000, {}, "type str"),
        (SAMPLES[None], 16000, {}, r"shape \(1, 4000\)"),
        (SAMPLES.astype(np.int64), 16000, {}, "dtype int64"),
        (SAMPLES.astype(np.float32), 16000, {}, "peak amplitude"),
        (np.full(400, np.nan), 16000, {}, "peak amplitude nan"),
        (SAMPLES, 16, {}, "sample rate is 16"),
        (SAMPLES, 16000, {"num_mel_bins": 80}, "'num_mel_bins' is not a feature option"),
        (SAMPLES, 16000, {"mel_bins": 0}, "^mel_bins is '0'"),
        (SAMPLES, 16000, {"high_freq": 9000}, "^low_freq and high_freq .* to 9000 Hz"),
    ],
)
def test_compute_fbank_rejects_invalid_input(samples, rate_hz, options, message):
    with pytest.raises(HybridError, match=message):
        compute_fbank(samples, rate_hz, **options)


def test_option_error_names_flag_in_command_mode():
    with enter_command_mode(), pytest.raises(HybridError, match="--cepstra is 30, but --mel-bins is 23"):
        compute_mfcc(SAMPLES, 16000, cepstra=30)


def test_load_features_matches_compute_mfcc(stored_audio):
    with chdir(STORED_DIRECTORY):
        features = load_features("data/test", "mfcc")
        assert set(features) == set(stored_audio)
        for utterance_id, frames in features.items():
            np.testing.assert_allclose(frames, compute_mfcc(*stored_audio[utterance_id]), atol=2e-3)
    with pytest.raises(KeyError, match="missing_id"):
        features["missing_id"]


@pytest.mark.parametrize(
    ("feature_type", "message"), [("plp", "feature_type is 'plp'"), ("fbank", "has no fbank features")]
)
def test_load_features_rejects_unavailable_feature_type(feature_type, message):
    with pytest.raises(HybridError, match=message):
        load_features(STORED_DIRECTORY / "data/test", feature_type)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_pipeline_gives_same_result_for_audio_and_stored_features(stored_audio, convert):
    pipeline = FeaturePipeline.load(str(STORED_DIRECTORY / "exp/tri3_ali_test"))
    features = load_features(STORED_DIRECTORY / "data/test", pipeline.feature_type)
    outputs = pipeline([convert(frames) for frames in features.values()])
    for utterance_id, output in zip(features, outputs, strict=True):
        samples, rate_hz = stored_audio[utterance_id]
        assert output.shape == (len(features[utterance_id]), pipeline.dim)
        np.testing.assert_allclose(pipeline.compute_features(convert(samples), rate_hz), output, atol=2e-3)


@pytest.mark.parametrize(
    ("features", "speakers", "message"),
    [
        (np.zeros((5, 40)), None, r"features\[0\] has shape \(40,\)"),
        ([np.zeros((5, 40)), np.zeros((5, 13))], None, r"features\[1\] has shape \(5, 13\)"),
        ([np.zeros((5, 40))], ["a", "b"], "speakers has 2 ids"),
    ],
)
def test_pipeline_rejects_invalid_features(features, speakers, message):
    pipeline = FeaturePipeline(FbankOptions(16000), Cmvn.estimate("global", [torch.eye(40)]))
    with pytest.raises(HybridError, match=message):
        pipeline(features, speakers)


@pytest.mark.parametrize(
    ("scope", "features", "message"),
    [
        ("corpus", [np.eye(2)], "scope is 'corpus'"),
        ("global", [], "no frames"),
        ("global", [np.eye(2), np.eye(3)], r"features\[1\] has shape \(3, 3\)"),
        ("global", [np.full((2, 2), np.nan)], "NaN"),
    ],
)
def test_cmvn_estimate_rejects_invalid_input(scope, features, message):
    with pytest.raises(HybridError, match=message):
        Cmvn.estimate(scope, features)


@pytest.mark.parametrize("save_model", [save_whisper, save_wav2vec2])
def test_pretrained_pipeline_prints_nothing_and_preserves_process_state(tmp_path, capfd, request, save_model):
    def get_process_state():
        return (
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
            transformers.logging.get_verbosity(),
            transformers.logging.is_progress_bar_enabled(),
        )

    save_model(tmp_path)
    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(2)
    transformers.logging.set_verbosity_warning()
    transformers.logging.enable_progress_bar()
    expected_state = get_process_state()
    capfd.readouterr()

    options = PretrainedOptions(str(tmp_path)).with_pinned_revision()
    cmvn = Cmvn("global", np.zeros(96, np.float32), np.ones(96, np.float32))
    pipeline = FeaturePipeline(options, cmvn, device=DeviceOptions("cpu", "fp32"))
    assert pipeline.compute_features(SAMPLES, 16000).shape == (23, 96)
    assert get_process_state() == expected_state
    assert capfd.readouterr() == ("", "")
