"""Validation and conversion of the audio samples that library calls accept."""

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import HybridError
from hybrid.corpus.audio import FULL_SCALE, SUPPORTED_RATES_HZ, AudioError, downmix_and_resample

_MAX_AMPLITUDE = 8.0  # resamplers and audio codecs can overshoot [-1, 1]
_MAX_CHANNELS = 64


def validate_sample_rate(rate_hz: int | None) -> int:
    """Return `rate_hz` as an int, or raise `HybridError` if it is None or unsupported."""
    if rate_hz is None or rate_hz not in SUPPORTED_RATES_HZ:
        raise HybridError(
            f"the sample rate is {rate_hz}. Specify the audio's sample rate in Hz, such as rate_hz=16000."
        )
    return int(rate_hz)


def to_float_samples(samples: ArrayLike) -> np.ndarray:
    """Convert an array or tensor of `samples` from int16, or from floats in [-1, 1], to float32."""
    if not hasattr(samples, "__array__"):
        raise AudioError(
            f"the audio has type {type(samples).__name__}. Pass the samples as a NumPy array or a tensor."
        )
    array = to_numpy(samples)
    if array.dtype == np.int16:
        return array / np.float32(FULL_SCALE)
    requirement = "Convert them to int16, or to floats between -1 and 1."
    if array.dtype.kind != "f":
        raise AudioError(f"the samples have dtype {array.dtype}. {requirement}")
    peak_amplitude = np.abs(array).max(initial=0)
    if np.isnan(peak_amplitude) or peak_amplitude > _MAX_AMPLITUDE:
        raise AudioError(f"the samples have peak amplitude {peak_amplitude:g}. {requirement}")
    return array.astype(np.float32, copy=False)


def to_multichannel_samples(samples: ArrayLike) -> np.ndarray:
    """Convert `samples` of shape (time,) or (time, channels) to float32 of shape (time, channels)."""
    array = to_float_samples(samples)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not 0 < array.shape[1] <= _MAX_CHANNELS:
        raise AudioError(
            f"the samples have shape {array.shape}. Expected (time,) or (time, channels), "
            f"with 1 to {_MAX_CHANNELS} channels."
        )
    return array


def to_extractor_samples(samples: ArrayLike, rate_hz: int, extractor_rate_hz: int) -> np.ndarray:
    """Convert `samples` at `rate_hz` to an extractor's input: mono float32 on the 16-bit scale."""
    return downmix_and_resample(
        to_multichannel_samples(samples), validate_sample_rate(rate_hz), extractor_rate_hz
    )
