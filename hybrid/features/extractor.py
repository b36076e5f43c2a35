"""The base class of feature extractors. By default all frame alike, so one alignment fits any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

FRAME_SHIFT_S = 0.01
FRAME_LENGTH_S = 0.025


class FeatureExtractor(ABC):
    """Compute one feature vector per frame of `frame_length_s`, every 10 ms, from audio at `rate_hz`."""

    def __init__(self, rate_hz: int, frame_length_s: float = FRAME_LENGTH_S) -> None:
        self.rate_hz = rate_hz
        self._frame_shift = int(rate_hz * FRAME_SHIFT_S)  # in samples
        self._frame_length = int(rate_hz * frame_length_s)  # in samples

    @abstractmethod
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the (time, dim) features of mono float32 `samples` on the 16-bit scale (±32768)."""

    def create_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that maps a recording's next samples to the frames that they complete."""
        raise NotImplementedError

    @property
    def dim(self) -> int:
        """The feature dimension."""
        return self(np.zeros(self.rate_hz, np.float32)).shape[1]

    @property
    def frame_shift_s(self) -> float:
        """The exact frame shift in seconds, after truncation to a whole number of samples."""
        return self._frame_shift / self.rate_hz

    def count_frames(self, sample_count: int) -> int:
        """Return the number of complete frames in `sample_count` samples (Kaldi's `--snip-edges=true`)."""
        return max(0, 1 + (sample_count - self._frame_length) // self._frame_shift)
