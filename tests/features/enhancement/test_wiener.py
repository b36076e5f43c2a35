import numpy as np

from hybrid.features.fbank_mfcc import FbankOptions, SpectralExtractor
from tests.features.signals import make_noise_bursts
from tests.synthetic import SAMPLE_RATE


def test_wiener_filter_tracks_rising_noise_and_preserves_speech():
    rng = np.random.default_rng(0)
    sample_count = 12 * SAMPLE_RATE
    noise = rng.standard_normal(sample_count) * np.where(np.arange(sample_count) < 3 * SAMPLE_RATE, 10, 30)
    samples = (1000 * make_noise_bursts(rng, sample_count) + noise).astype(np.float32)
    unfiltered = SpectralExtractor(FbankOptions(SAMPLE_RATE))(samples)
    filtered = SpectralExtractor(FbankOptions(SAMPLE_RATE, wiener=True))(samples)
    attenuation_db = (unfiltered - filtered).mean(axis=1) * 10 / np.log(10)
    assert attenuation_db[1115:1145].mean() > 8  # noise only, after its level has risen
    assert attenuation_db[1155:1175].mean() < 1  # speech
