import numpy as np
import pytest

from hybrid.features.endpointer import Endpointer, detect_pauses, get_hop_size
from tests.synthetic import SAMPLE_RATE, synthesize_speech

HOP_SIZE = get_hop_size(SAMPLE_RATE)


def make_hiss(duration_s, stddev):
    return np.random.default_rng(1).normal(0, stddev, round(duration_s * SAMPLE_RATE)).astype(np.float32)


def make_speech():
    samples, _ = synthesize_speech(["bad", "cab", "dec"], 1.0, np.random.default_rng(0))
    return (32768 * samples[: len(samples) // HOP_SIZE * HOP_SIZE]).astype(np.float32)


@pytest.mark.parametrize("stddev", [0, 10, 3000])
def test_stationary_noise_is_pause_at_any_level(stddev):
    assert detect_pauses(make_hiss(5, stddev), SAMPLE_RATE).all()


def test_short_recording_is_pause_only_if_digitally_silent():
    assert detect_pauses(np.full(SAMPLE_RATE // 2, 500, np.float32), SAMPLE_RATE).all()
    assert not detect_pauses(make_hiss(0.5, 100), SAMPLE_RATE).any()


@pytest.mark.parametrize("stddev", [0, 10])
def test_pause_labels_exclude_speech_margin(stddev):
    speech = make_speech()
    is_pause = detect_pauses(
        np.concatenate([make_hiss(3, stddev), speech, make_hiss(3, stddev)]), SAMPLE_RATE
    )
    speech_hops = np.flatnonzero(~is_pause)
    assert 95 <= speech_hops[0] <= 97
    assert 3 <= speech_hops[-1] + 1 - (100 + len(speech) // HOP_SIZE) <= 5
    assert len(speech_hops) == speech_hops[-1] - speech_hops[0] + 1


@pytest.mark.parametrize("block_size", [37, HOP_SIZE, 1000, 20_000])
def test_labels_are_independent_of_block_size(block_size):
    speech = make_speech()
    gaps = [make_hiss(duration_s, 10) for duration_s in (0.9, 0.6, 2.01, 0.85)]
    samples = np.concatenate([gaps[0], speech, gaps[1], speech, gaps[2], speech, gaps[3]])
    endpointer = Endpointer(SAMPLE_RATE)
    labels = [
        endpointer(samples[start : start + block_size], False) for start in range(0, len(samples), block_size)
    ]
    labels.append(endpointer(samples[:0], True))
    expected = detect_pauses(samples, SAMPLE_RATE)
    assert len(expected) == -(-len(samples) // HOP_SIZE)
    np.testing.assert_array_equal(np.concatenate(labels), expected)


def test_speech_is_labeled_without_waiting_for_stationary_window():
    speech = make_speech()[: 30 * HOP_SIZE]
    assert len(Endpointer(SAMPLE_RATE)(speech, False)) >= 25
