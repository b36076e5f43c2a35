import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions, SpectralExtractor
from hybrid.features.registry import FEATURE_TYPES
from tests.features.make_kaldi_output import KALDI_OUTPUT_FILE, make_chirp

KALDI_FEATURES = np.load(KALDI_OUTPUT_FILE)


@pytest.mark.parametrize("feature_type", ["mfcc", "fbank"])
@pytest.mark.parametrize("rate_hz", [8000, 16000, 22050])
def test_features_match_kaldi(feature_type, rate_hz):
    extractor = SpectralExtractor(FEATURE_TYPES[feature_type](sample_rate=rate_hz, dither=0))
    features = extractor(make_chirp(rate_hz).astype(np.float32))
    np.testing.assert_allclose(features, KALDI_FEATURES[f"{feature_type}{rate_hz}"], atol=2e-3)


def test_high_resolution_mfcc_matches_kaldi():
    options = MfccOptions(16000, mel_bins=40, cepstra=40, low_freq=40, high_freq=-400, dither=0)
    features = SpectralExtractor(options)(make_chirp(16000).astype(np.float32))
    np.testing.assert_allclose(features, KALDI_FEATURES["hires"], atol=5e-3)


def test_fbank_is_causal():
    samples = np.tile(make_chirp(16000), 30).astype(np.float32)
    extractor = SpectralExtractor(FbankOptions(16000))
    np.testing.assert_allclose(extractor(samples[:80_000]), extractor(samples)[:498], atol=1e-4)


@pytest.mark.parametrize(("sample_count", "frame_count"), [(0, 0), (399, 0), (400, 1), (560, 2)])
def test_fbank_of_digital_silence_is_finite(sample_count, frame_count):
    features = SpectralExtractor(FbankOptions(16000))(np.zeros(sample_count, np.float32))
    assert features.shape == (frame_count, 40)
    assert (features > -12).all()


def test_extractor_rejects_empty_mel_filters():
    with pytest.raises(HybridError, match="mel_bins is 200"):
        SpectralExtractor(FbankOptions(8000, mel_bins=200))
