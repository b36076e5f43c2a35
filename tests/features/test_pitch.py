import numpy as np
import pytest

from hybrid.features.fbank_mfcc import FbankOptions, SpectralExtractor


def synthesize_harmonics(pitches_hz, rate_hz):
    """Return five harmonics of a fundamental frequency that `pitches_hz` gives for each sample."""
    phases = 2 * np.pi * np.cumsum(pitches_hz) / rate_hz
    return (3000 * sum(np.sin(harmonic * phases) / harmonic for harmonic in range(1, 6))).astype(np.float32)


def compute_pitch_features(samples, rate_hz=16000):
    return SpectralExtractor(FbankOptions(rate_hz, pitch=True))(samples)[:, 40:]


@pytest.mark.parametrize("rate_hz", [8000, 11025, 16000])
@pytest.mark.parametrize(("start_hz", "end_hz"), [(90, 180), (300, 150)])
def test_pitch_tracker_follows_frequency_sweep(rate_hz, start_hz, end_hz):
    samples = synthesize_harmonics(np.geomspace(start_hz, end_hz, rate_hz), rate_hz)
    voicing, normalized_log_pitch, delta_log_pitch = compute_pitch_features(samples, rate_hz)[20:].T
    assert voicing.min() > 0.85
    assert delta_log_pitch.mean() == pytest.approx(np.log(end_hz / start_hz) / 100, rel=0.2)
    assert (np.sign(normalized_log_pitch) == np.sign(end_hz - start_hz)).all()


def test_pitch_tracker_reports_noise_and_silence_as_unvoiced():
    noise = 3000 * np.random.default_rng(0).standard_normal(16000).astype(np.float32)
    assert compute_pitch_features(noise)[:, 0].mean() < 0.35
    assert np.abs(compute_pitch_features(np.zeros_like(noise))).max() < 0.01
