import numpy as np
import pyroomacoustics
import pytest

from hybrid.features.enhancement.beamforming import _compute_stft, _estimate_speech_mask, apply_beamforming
from tests.features.signals import make_noise_bursts
from tests.synthetic import SAMPLE_RATE

SAMPLE_COUNT = 4 * SAMPLE_RATE


def compute_snr_db(samples, is_speech):
    noise_power = samples[~is_speech].var()
    return 10 * np.log10((samples[is_speech].var() - noise_power) / noise_power)


@pytest.fixture(scope="module")
def array_samples():
    """A simulated four-microphone recording of a speech source and a noise source, as (time, channels)."""
    rng = np.random.default_rng(0)
    material = pyroomacoustics.Material(0.9)
    room = pyroomacoustics.ShoeBox([6, 5, 3], SAMPLE_RATE, materials=material, max_order=2)
    room.add_source([2, 1, 1.5], make_noise_bursts(rng))
    room.add_source([5, 4, 1.5], 0.3 * rng.standard_normal(SAMPLE_COUNT))
    room.add_microphone_array(np.array([[2.8 + 0.15 * channel, 2.5, 1.2] for channel in range(4)]).T)
    room.simulate()
    samples = room.mic_array.signals.T[:SAMPLE_COUNT]
    return (samples + 0.02 * samples.std() * rng.standard_normal(samples.shape)).astype(np.float32)


@pytest.mark.parametrize(("method", "min_gain_db"), [("delay_sum", 3), ("mvdr", 15)])
@pytest.mark.parametrize("silent_channel_count", [0, 1])
def test_beamforming_improves_snr(array_samples, method, min_gain_db, silent_channel_count):
    burst_indices, burst_offsets = np.divmod(np.arange(len(array_samples)), SAMPLE_RATE // 2)
    is_stationary = (burst_offsets > SAMPLE_RATE // 8) & (burst_offsets < 3 * SAMPLE_RATE // 8)
    is_speech = burst_indices[is_stationary] % 2 == 1
    padded_samples = np.pad(array_samples, ((0, 0), (silent_channel_count, 0)))
    output = apply_beamforming(padded_samples, SAMPLE_RATE, method)
    max_input_snr_db = max(compute_snr_db(channel[is_stationary], is_speech) for channel in array_samples.T)
    assert compute_snr_db(output[is_stationary], is_speech) > max_input_snr_db + min_gain_db


@pytest.mark.parametrize("method", ["delay_sum", "mvdr"])
@pytest.mark.parametrize("sample_count", [5, 3001])
@pytest.mark.parametrize("amplitude", [0, 0.1])
def test_beamforming_preserves_identical_channels(method, sample_count, amplitude):
    samples = amplitude * np.random.default_rng(0).standard_normal(sample_count).astype(np.float32)
    output = apply_beamforming(np.column_stack([samples] * 3), SAMPLE_RATE, method)
    np.testing.assert_allclose(output, samples, atol=1e-4)


def test_speech_mask_separates_frequency_bins_by_direction():
    rng = np.random.default_rng(0)
    spectrum = np.fft.rfft(rng.standard_normal(SAMPLE_COUNT))
    is_low_band = np.arange(len(spectrum)) < len(spectrum) // 2
    seconds = np.arange(SAMPLE_COUNT) // SAMPLE_RATE
    low_band_speech = np.fft.irfft(spectrum * is_low_band) * (seconds == 1)
    high_band_speech = np.fft.irfft(spectrum * ~is_low_band) * (seconds == 2)
    channels = np.column_stack([np.roll(low_band_speech + high_band_speech, delay) for delay in range(4)])
    samples = channels + rng.normal(0, 0.1, (SAMPLE_COUNT, 4))
    mask = _estimate_speech_mask(_compute_stft(samples, 512))[:, 70:120]  # the frames of low-band speech
    assert mask[10:120].mean() > 0.9
    assert mask[140:].mean() < 0.2
