"""Synthetic non-speech audio: noise, impulses, tones and melodies, for training the silence model."""

import math

import numpy as np

from hybrid.corpus.audio import FULL_SCALE
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.extractor import FeatureExtractor

_LEVEL_RANGE_DBFS = (-70.0, -15.0)
_NOISE_FLOOR_RANGE_DBFS = (-100.0, -55.0)
_CLIP_S = 4

MAX_NONSPEECH_S = 2400  # limits the time and memory that a training run spends on synthesis


def extract_nonspeech_features(extractor: FeatureExtractor, duration_s: float) -> list[np.ndarray]:
    """Return the (time, dim) features of about `duration_s` of synthetic non-speech, in clips of 4 s.

    Each clip is seeded by its index, so every call and every extractor gets the same waveforms.
    """
    sample_count = _CLIP_S * extractor.rate_hz

    def extract_clip(clip_index: int) -> np.ndarray:
        rng = np.random.default_rng(clip_index)
        return extractor(synthesize_nonspeech(sample_count, extractor.rate_hz, rng))

    return list(map_in_threads(extract_clip, range(math.ceil(duration_s / _CLIP_S))))


def synthesize_nonspeech(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples on the int16 scale: one to three random sources over a noise floor."""
    sources = (_synthesize_noise, _synthesize_impulses, _synthesize_notes, _synthesize_chirps)
    noise_floor = _synthesize_colored_noise(sample_count, rate_hz, rng)
    samples = _scale_to_level(noise_floor, rng.uniform(*_NOISE_FLOOR_RANGE_DBFS))
    level_dbfs = rng.uniform(*_LEVEL_RANGE_DBFS)
    for source_index in rng.choice(len(sources), rng.integers(1, 4), p=[0.4, 0.2, 0.2, 0.2]):
        samples += _scale_to_level(sources[source_index](sample_count, rate_hz, rng), level_dbfs)
        level_dbfs -= rng.uniform(0, 15)
    return samples.clip(-FULL_SCALE, FULL_SCALE).astype(np.float32)


def _scale_to_level(samples: np.ndarray, level_dbfs: float) -> np.ndarray:
    return samples * (FULL_SCALE * 10 ** (level_dbfs / 20) / max(samples.std(), 1e-9))


def _draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_contour(sample_count: int, knot_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a piecewise linear curve through `knot_count` standard normal values."""
    return np.interp(
        np.linspace(0, knot_count - 1, sample_count), np.arange(knot_count), rng.standard_normal(knot_count)
    )


def _filter_randomly(samples: np.ndarray, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Apply a random frequency response: a tilt in dB per octave, and smooth resonances."""
    spectrum = np.fft.rfft(samples)
    octaves = np.log2(1 + np.linspace(0, rate_hz / 2, len(spectrum)) / 100)
    knots = np.linspace(0, octaves[-1], rng.integers(3, 16))
    gains_db = rng.uniform(-10, 3) * knots + rng.uniform(0, 10) * rng.standard_normal(len(knots))
    return np.fft.irfft(spectrum * 10 ** (np.interp(octaves, knots, gains_db) / 20), len(samples))


def _synthesize_colored_noise(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    return _filter_randomly(rng.standard_normal(sample_count), rate_hz, rng)


def _synthesize_noise(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of colored noise, amplitude-modulated by a random gain contour."""
    knot_count = 2 + int(_draw_log_uniform(0.3, 20, rng) * sample_count / rate_hz)
    gains_db = rng.uniform(0, 10) * _draw_contour(sample_count, knot_count, rng)
    return _synthesize_colored_noise(sample_count, rate_hz, rng) * 10 ** (gains_db / 20)


def _synthesize_impulses(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of exponentially decaying noise bursts, at 0.3 to 60 per second."""
    impulse_count = 1 + rng.poisson(_draw_log_uniform(0.3, 60, rng) * sample_count / rate_hz)
    onsets = np.zeros(sample_count)
    onsets[rng.integers(sample_count, size=impulse_count)] = rng.lognormal(0, 1, impulse_count)
    decay = np.exp(-np.arange(sample_count) / (_draw_log_uniform(0.001, 0.4, rng) * rate_hz))
    envelope = np.fft.irfft(np.fft.rfft(onsets) * np.fft.rfft(decay), sample_count)
    return _filter_randomly(envelope * rng.standard_normal(sample_count), rate_hz, rng)


def _synthesize_notes(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of one to three summed harmonic tones with piecewise constant pitch."""
    note_length = round(_draw_log_uniform(0.12, 2, rng) * rate_hz)
    note_indices, offsets = np.divmod(np.arange(sample_count) + rng.integers(note_length), note_length)
    envelope = np.exp(-offsets / note_length * rng.choice([0, 1, 4]))  # decay
    envelope *= offsets < rng.uniform(0.5, 1.5) * note_length  # rests between the notes
    envelope *= np.minimum(offsets / (_draw_log_uniform(0.002, 0.05, rng) * rate_hz), 1)  # attack
    samples = np.zeros(sample_count)
    for _ in range(rng.integers(1, 4)):
        semitones = rng.integers(-7, 8, note_indices[-1] + 1) * rng.choice([0, 1], p=[0.2, 0.8])
        frequencies_hz = _draw_log_uniform(60, 1500, rng) * 2 ** (semitones[note_indices] / 12)
        samples += _synthesize_harmonics(frequencies_hz, int(rng.choice([1, 3, 6, 12])), rate_hz, rng)
    return samples * envelope


def _synthesize_chirps(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of intermittent chirps, centered between 600 Hz and `0.35 * rate_hz`."""
    knot_count = 2 + int(_draw_log_uniform(1, 40, rng) * sample_count / rate_hz)
    octaves = rng.uniform(0.05, 0.4) * _draw_contour(sample_count, knot_count, rng)
    frequencies_hz = _draw_log_uniform(600, 0.35 * rate_hz, rng) * 2**octaves
    envelope = np.maximum(_draw_contour(sample_count, knot_count, rng) + rng.uniform(-0.5, 1), 0)
    return envelope * _synthesize_harmonics(frequencies_hz, int(rng.integers(1, 4)), rate_hz, rng)


def _synthesize_harmonics(
    frequencies_hz: np.ndarray, harmonic_count: int, rate_hz: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a harmonic tone with per-sample fundamental `frequencies_hz`, omitting aliased harmonics."""
    phases = (2 * np.pi * (np.cumsum(frequencies_hz / rate_hz) % 1)).astype(np.float32)
    rolloff = rng.uniform(0, 2)
    samples = np.zeros(len(phases))
    for harmonic in range(1, harmonic_count + 1):
        amplitude = rng.uniform(0.2, 1) / harmonic**rolloff
        samples += amplitude * np.sin(harmonic * phases) * (harmonic * frequencies_hz < rate_hz / 2)
    return samples
