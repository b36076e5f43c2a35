"""Additive noise, babble, and reverberation with room impulse responses (RIRs)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError
from hybrid.corpus.audio import AudioError, is_silent, read_samples
from hybrid.corpus.audio_directory import find_audio_files
from hybrid.corpus.utterance import Recording, Utterance

_BABBLE_UTTERANCE_COUNT = 6
_MAX_BABBLE_ATTEMPTS = 5 * _BABBLE_UTTERANCE_COUNT


def list_audio_files(directory: Path | None) -> list[Path]:
    """Return the sorted, non-hidden audio files under `directory`, or an empty list if it is None."""
    if directory is None:
        return []
    paths = find_audio_files(directory)
    if not paths:
        raise FileError(directory, None, "no audio files found.")
    return paths


def read_noise_or_rir(path: Path, rate_hz: int) -> np.ndarray:
    """Return the first channel of `path` at `rate_hz`. Raise FileError if all its samples are zero."""
    samples = read_samples(Utterance("", Recording("", str(path), channel=0), ""), rate_hz)
    if not samples.any():
        raise FileError(path, None, "its first channel is silent. Remove the file.")
    return samples


def crop_randomly(samples: np.ndarray, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` consecutive `samples` from a random offset, wrapping around at the end."""
    return samples.take(rng.integers(len(samples)) + np.arange(sample_count), mode="wrap")


def make_babble_noise(
    utterances: Sequence[Utterance], sample_count: int, rate_hz: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `sample_count` samples of the sum of up to six random `utterances`, each at unit variance."""
    babble = np.zeros(sample_count, np.float32)
    mixed_count = 0
    for index in rng.integers(len(utterances), size=_MAX_BABBLE_ATTEMPTS):
        try:
            samples = read_samples(utterances[index], rate_hz)
        except AudioError:
            continue  # the error is reported when this utterance is read as the target speech
        if not is_silent(samples):
            babble += crop_randomly((samples - samples.mean()) / samples.std(), sample_count, rng)
            mixed_count += 1
        if mixed_count == _BABBLE_UTTERANCE_COUNT:
            break
    return babble


def mix_noise(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add `noise` of the same length to `samples` at `snr_db`, measured without excluding silence."""
    gain = samples.std() / noise.std() if noise.std() else 0
    return (samples + noise * gain * 10 ** (-snr_db / 20)).astype(np.float32)


def apply_rir(samples: np.ndarray, rir: np.ndarray, rate_hz: int) -> np.ndarray:
    """Convolve `samples` with `rir`, preserving their length, their power and the direct path's timing."""
    from lhotse.augmentation import ReverbWithImpulseResponse

    reverberate = ReverbWithImpulseResponse(rir_generator=lambda nsource: rir[None])
    return reverberate(samples[None], rate_hz)[0].astype(np.float32)
