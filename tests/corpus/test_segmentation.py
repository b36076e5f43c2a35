"""Energy-based segmentation of long audio."""

import numpy as np
import pytest
import soundfile

from hybrid.corpus.audio import read_samples
from hybrid.corpus.segmentation import read_audio_segments, segment_audio_blocks
from hybrid.corpus.utterance import Recording, Utterance

SAMPLE_RATE = 2000


def make_noise_with_pauses(duration_s):
    """Return white noise with a DC offset, attenuated in the last half second of every seven seconds."""
    times_s = np.arange(duration_s * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, len(times_s))
    gains = np.where(times_s % 7 > 6.5, 0.01, 1)
    return (0.3 + noise * gains).astype(np.float32)


@pytest.mark.parametrize("block_size", [777, 10**6])
def test_segment_audio_blocks_splits_in_pauses_and_preserves_samples(block_size):
    samples = make_noise_with_pauses(200)
    blocks = (samples[start : start + block_size] for start in range(0, len(samples), block_size))
    segments = list(segment_audio_blocks(blocks, SAMPLE_RATE))
    assert len(segments) > 5
    assert all(segment.start_s % 7 > 6.5 for segment in segments[1:])
    np.testing.assert_array_equal(np.concatenate([segment.samples for segment in segments]), samples)


def test_read_audio_segments_matches_read_samples_for_short_utterance(tmp_path):
    samples = make_noise_with_pauses(90)
    soundfile.write(tmp_path / "a.wav", np.column_stack([samples, -samples]), SAMPLE_RATE)
    utterance = Utterance("a", Recording.from_file("a", tmp_path / "a.wav"), "a", start_s=20.0, end_s=80.0)
    (segment,) = read_audio_segments(utterance, 3000)
    assert segment.start_s == 20
    np.testing.assert_array_equal(segment.samples, read_samples(utterance, 3000))
