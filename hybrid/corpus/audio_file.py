"""The interface of an open audio file, which the libsndfile and FFmpeg backends implement."""

import math
from abc import ABC, abstractmethod

import numpy as np

from hybrid.core.errors import HybridError

SUPPORTED_RATES_HZ = range(2000, 768_001)
HEADER_TOLERANCE_S = 0.2  # the header of a complete file may overstate its duration by this much


class AudioError(HybridError):
    """The audio of one utterance is unusable. A step may skip that utterance and continue."""


class AudioTooLongError(AudioError):
    """The audio exceeds the duration limit of its caller."""


class AudioFile(ABC):
    """A seekable source of samples. Its attributes have the names of soundfile's.

    Attributes:
        samplerate: The sample rate in Hz.
        frames: The number of samples per channel that the file contains.
        channels: The number of channels.
        is_truncated: Whether the container declares audio that is missing or undecodable.
    """

    def __init__(self, samplerate: int, frames: int, channels: int, is_truncated: bool) -> None:
        self.samplerate = samplerate
        self.frames = frames
        self.channels = channels
        self.is_truncated = is_truncated

    @abstractmethod
    def seek(self, sample_index: int) -> None:
        """Move the read position to `sample_index`. Raise AudioError if the data ends before it."""

    @abstractmethod
    def read(self, sample_count: int) -> np.ndarray:
        """Read up to `sample_count` samples: float32 with full scale at 1.0, shape (time, channels)."""

    def close(self) -> None:  # noqa: B027  # only some backends hold a resource
        """Release the file."""


class ArrayAudioFile(AudioFile):
    """An AudioFile over the decoded `samples`: int16 or float32, shape (time, channels)."""

    def __init__(self, samples: np.ndarray, rate_hz: int, is_truncated: bool) -> None:
        super().__init__(rate_hz, len(samples), samples.shape[1], is_truncated)
        self._samples = samples
        self._position = 0

    def seek(self, sample_index: int) -> None:
        self._position = sample_index

    def read(self, sample_count: int) -> np.ndarray:
        block = np.array(self._samples[self._position : self._position + sample_count], np.float32)
        self._position += len(block)
        if self._samples.dtype == np.int16:
            block /= 32768
        return block


def validate_sample_format(
    name: str, rate_hz: int, channel_count: int, max_samples_per_s: float = math.inf
) -> None:
    """Raise AudioError if the file `name` has an unsupported rate, or exceeds `max_samples_per_s`."""
    if rate_hz not in SUPPORTED_RATES_HZ:
        raise AudioError(f"{name} declares a sample rate of {rate_hz} Hz. Export it again.")
    if rate_hz * channel_count > max_samples_per_s:
        raise AudioError(
            f"{name} has {channel_count} channels at {rate_hz} Hz, which exceeds {max_samples_per_s:.0f} "
            "samples per second. Downmix or resample it."
        )


def validate_duration(name: str, duration_s: float, max_duration_s: float) -> None:
    """Raise AudioTooLongError if the `duration_s` of the file `name` exceeds `max_duration_s`."""
    if duration_s > max_duration_s:
        raise AudioTooLongError(f"{name} is longer than {max_duration_s:g} s. Split it into shorter files.")
