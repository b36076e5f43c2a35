"""Cepstral mean and variance normalization (CMVN)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import HybridError

CmvnScope = Literal["speaker", "utterance", "running", "global"]

CAUSAL_SCOPES = ("running", "global")
PRIOR_FRAMES = 100
_MIN_STDDEV = 1e-3


@dataclass(frozen=True)
class Cmvn:
    """Subtract the mean over `scope`, and divide by the training set's standard deviation.

    The `utterance` and `running` means are smoothed toward the training set's mean, because the mean
    of a short utterance depends more on its phonetic content than on its channel.

    Attributes:
        scope: The frames that the mean is computed over. `running` is the utterance up to the current frame.
        mean: The training set's mean, of shape (dim,).
        stddev: The training set's standard deviation, of shape (dim,).
        prior_frames: The weight of `mean` in the smoothing, in frames.
    """

    scope: CmvnScope
    mean: np.ndarray
    stddev: np.ndarray
    prior_frames: float = PRIOR_FRAMES

    @classmethod
    def estimate(cls, scope: CmvnScope, features: Iterable[ArrayLike]) -> Self:
        """Estimate the global statistics from `features`, one (time, dim) array or tensor per utterance."""
        if scope not in get_args(CmvnScope):
            raise HybridError(f"scope is {scope!r}. Use one of: {', '.join(get_args(CmvnScope))}.")
        dim = None
        frame_count = 0
        sums = np.zeros(1)
        squared_sums = np.zeros(1)
        for index, utterance_features in enumerate(features):
            frames = _to_feature_matrix(utterance_features, index, dim).astype(np.float64)
            dim = frames.shape[1]
            frame_count += len(frames)
            sums = sums + frames.sum(axis=0)
            squared_sums = squared_sums + np.einsum("ij,ij->j", frames, frames)
        if not frame_count:
            raise HybridError("features has no frames. Pass at least one array of shape (time, dim).")
        if not np.isfinite(sums).all():
            raise HybridError("features contains NaN or infinity. Remove the affected utterances.")
        mean = sums / frame_count
        stddev = np.sqrt(np.maximum(squared_sums / frame_count - mean**2, _MIN_STDDEV**2))
        return cls(scope, mean.astype(np.float32), stddev.astype(np.float32))

    def __call__(
        self, features: Sequence[ArrayLike], speakers: Sequence[str] | None = None
    ) -> Iterator[np.ndarray]:
        """Yield each (time, dim) array or tensor of `features` as a normalized array.

        `speakers` has one id per utterance. By default, each utterance has a different speaker.
        """
        matrices = [_to_feature_matrix(array, index, len(self.mean)) for index, array in enumerate(features)]
        if speakers is None:
            speakers = [str(index) for index in range(len(matrices))]
        if len(speakers) != len(matrices):
            raise HybridError(f"speakers has {len(speakers)} ids, but features has {len(matrices)} arrays.")
        speaker_means = {}
        if self.scope == "speaker":
            speaker_means = _compute_speaker_means((frames - self.mean for frames in matrices), speakers)
        for frames, speaker in zip(matrices, speakers, strict=True):
            centered = frames - self.mean
            if self.scope == "speaker":
                centered -= speaker_means[speaker]
            elif self.scope == "utterance":
                centered -= centered.sum(axis=0) / (len(frames) + self.prior_frames)
            elif self.scope == "running":
                centered -= _RunningMean(self.prior_frames)(centered)
            yield centered / self.stddev

    def create_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that normalizes consecutive (time, dim) chunks of one recording."""
        assert self.scope in CAUSAL_SCOPES
        running_mean = _RunningMean(self.prior_frames)

        def normalize_chunk(frames: np.ndarray) -> np.ndarray:
            centered = frames - self.mean
            if self.scope == "running":
                centered = centered - running_mean(centered)
            return centered / self.stddev

        return normalize_chunk


class _RunningMean:
    """The cumulative mean of a frame stream, initialized with `prior_frames` zero frames."""

    def __init__(self, prior_frames: float) -> None:
        self._sum = np.zeros(1)
        self._frame_count = prior_frames

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Append `frames` (time, dim), and return the mean up to and including each of them."""
        sums = np.cumsum(frames, axis=0, dtype=np.float64) + self._sum
        frame_counts = np.arange(1, len(frames) + 1) + self._frame_count
        if len(frames):
            self._sum = sums[-1]
            self._frame_count = frame_counts[-1]
        return (sums / frame_counts[:, None]).astype(np.float32)


def _to_feature_matrix(array: ArrayLike, index: int, dim: int | None) -> np.ndarray:
    """Convert `array`, which is `features[index]`, and require the shape (time, `dim`). None is any dim."""
    frames = to_numpy(array)
    if frames.ndim != 2 or (dim is not None and frames.shape[1] != dim):
        raise HybridError(
            f"features[{index}] has shape {frames.shape}. "
            f"Pass a sequence of arrays of shape (time, {dim or 'dim'}), one per utterance."
        )
    return frames


def _compute_speaker_means(features: Iterable[np.ndarray], speakers: Sequence[str]) -> dict[str, np.ndarray]:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
    frame_counts: dict[str, int] = defaultdict(int)
    for frames, speaker in zip(features, speakers, strict=True):
        sums[speaker] = sums[speaker] + frames.sum(axis=0, dtype=np.float64)
        frame_counts[speaker] += len(frames)
    return {speaker: (sums[speaker] / max(frame_counts[speaker], 1)).astype(np.float32) for speaker in sums}
