"""The endpointer: finds the pauses of files and streams, which are stationary spans of any level.

Acoustic models give arbitrary scores to long silence and hiss, which also bias CMVN and fMLLR. Decoding
therefore extracts and scores only the speech runs between pauses.
"""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_kernel
from hybrid.features.extractor import FRAME_SHIFT_S, FeatureExtractor

FRAMES_PER_HOP = 3  # a multiple of every subsampling factor, so speech runs start at output frames
MARGIN_HOPS = 3  # on each side of a stationary span, which stay with the adjacent speech
_BAND_CENTERS_HZ = np.array([300.0, 600.0, 1200.0, 2400.0, 4800.0])
_LEVEL_HOPS = 3  # a level is the mean energy of this many hops
_MIN_STATIONARY_HOPS = 27
_MAX_LEVEL_RATIO = 10**0.6  # 6 dB
_ENERGY_FLOOR = 1.0  # on the 16-bit scale; dithered digital silence stays below it


def get_hop_size(rate_hz: int) -> int:
    """Return the number of samples per decision of the endpointer."""
    return FRAMES_PER_HOP * int(rate_hz * FRAME_SHIFT_S)


class Endpointer:
    """Labels each 30 ms hop of a recording as pause or speech, independently of the block sizes.

    A span of at least 0.81 s is stationary if its level stays within 6 dB in each of five bands. It is a
    pause, except for 90 ms next to speech. A shorter recording is a pause only if it is digital silence.
    A hop is labeled as soon as no later audio can change its label.
    """

    def __init__(self, rate_hz: int) -> None:
        self.hop_size = get_hop_size(rate_hz)
        # Biquad band-pass filters with Q = 1, as rows of (b0, a1, a2). b1 is 0 and b2 is -b0.
        frequencies = 2 * np.pi * _BAND_CENTERS_HZ[0.4 * rate_hz > _BAND_CENTERS_HZ] / rate_hz
        alphas = np.sin(frequencies) / 2
        coefficients = np.column_stack([alphas, -2 * np.cos(frequencies), 1 - alphas])
        self._coefficients = coefficients / (1 + alphas)[:, None]
        self._filter_state: np.ndarray | None = None
        self._leftover_samples = np.empty(0, np.float32)
        # The last hops: those that are not labeled yet, and the context that their labels depend on.
        self._energies = np.empty((0, len(frequencies)))
        self._is_stationary = np.empty(0, bool)
        self._labeled_count = 0
        self._is_short_silence = True

    def __call__(self, samples: np.ndarray, is_last: bool) -> np.ndarray:
        """Append mono `samples` on the 16-bit scale, and return whether each newly labeled hop is a pause.

        `is_last` labels all remaining hops, including an incomplete last one.
        """
        energies = self._measure_energies(samples)
        self._is_short_silence &= bool((energies <= _ENERGY_FLOOR).all())
        self._energies = np.concatenate([self._energies, energies])
        self._is_stationary = np.append(self._is_stationary, np.zeros(len(energies), bool))
        open_start = _mark_stationary_hops(self._energies, self._is_stationary)
        if is_last and self._is_short_silence:
            self._is_stationary[:] = True
        # The hops from `open_start` on, and those not yet received, may still become stationary.
        may_be_stationary = self._is_stationary.copy()
        may_be_stationary[open_start:] |= not is_last
        is_pause = _erode_mask(self._is_stationary, is_right_open=is_last)
        is_undecided = is_pause != _erode_mask(may_be_stationary, is_right_open=True)
        undecided_hops = np.flatnonzero(is_undecided[self._labeled_count :])
        end_hop = self._labeled_count + undecided_hops[0] if len(undecided_hops) else len(is_pause)
        labels = is_pause[self._labeled_count : end_hop]
        if is_last and len(self._leftover_samples):
            labels = np.append(labels, is_pause[-1] if len(is_pause) else True)
        dropped_count = max(end_hop - _MIN_STATIONARY_HOPS - MARGIN_HOPS, 0)
        self._energies = self._energies[dropped_count:]
        self._is_stationary = self._is_stationary[dropped_count:]
        self._labeled_count = end_hop - dropped_count
        return labels

    def _measure_energies(self, samples: np.ndarray) -> np.ndarray:
        """Return the band energies (hops, bands) of the hops that `samples` complete."""
        samples = np.concatenate([self._leftover_samples, samples], dtype=np.float32)
        end_sample = len(samples) // self.hop_size * self.hop_size
        self._leftover_samples = samples[end_sample:].copy()
        if not end_sample:
            return self._energies[:0]
        if self._filter_state is None:
            # The steady state for the first sample, so that a DC offset causes no transient.
            steady_state = samples[0] / (1 + self._coefficients[:, 1:].sum(axis=1))
            self._filter_state = np.column_stack([steady_state, steady_state])
        hops = samples[:end_sample].reshape(-1, self.hop_size)
        return _compute_band_energies(hops, self._coefficients, self._filter_state)


def _erode_mask(mask: np.ndarray, is_right_open: bool) -> np.ndarray:
    """Return the binary erosion of `mask` with a radius of `MARGIN_HOPS`.

    `mask` is padded with True on the left and with `is_right_open` on the right.
    """
    padded = np.concatenate([np.ones(MARGIN_HOPS + 1, bool), mask, np.full(MARGIN_HOPS, is_right_open)])
    false_counts = np.cumsum(~padded)
    return false_counts[2 * MARGIN_HOPS + 1 :] == false_counts[: len(mask)]


@jit_kernel
def _compute_band_energies(hops: np.ndarray, coefficients: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Filter `hops` (hops, hop_size), update `state` (bands, 2), and return mean squares (hops, bands)."""
    energies = np.zeros((len(hops), len(coefficients)))
    for hop in range(len(hops)):
        for sample in hops[hop]:
            for band in range(len(coefficients)):
                value = (
                    sample - coefficients[band, 1] * state[band, 0] - coefficients[band, 2] * state[band, 1]
                )
                energies[hop, band] += (coefficients[band, 0] * (value - state[band, 1])) ** 2
                state[band, 1] = state[band, 0]
                state[band, 0] = value
        for band in range(len(coefficients)):
            if abs(state[band, 0]) + abs(state[band, 1]) < 1e-20:  # denormal numbers are very slow
                state[band, :] = 0.0
    return energies / hops.shape[1]


@jit_kernel
def _mark_stationary_hops(energies: np.ndarray, is_stationary: np.ndarray) -> int:
    """Set `is_stationary` for every hop in a stationary window of `energies` (hops, bands).

    A window is `_MIN_STATIONARY_HOPS` hops whose max/min level ratio is below `_MAX_LEVEL_RATIO` in each
    band. Returns the first hop from which the levels are stationary up to the last hop.
    """
    hop_count, band_count = energies.shape
    levels = np.full((max(hop_count - _LEVEL_HOPS + 1, 0), band_count), _ENERGY_FLOOR)
    for offset in range(_LEVEL_HOPS):
        levels += energies[offset : offset + len(levels)] / _LEVEL_HOPS
    window_size = _MIN_STATIONARY_HOPS - _LEVEL_HOPS + 1
    start = 0
    for last in range(len(levels)):
        start = max(start, last + 1 - window_size)
        for index in range(start, last):
            for band in range(band_count):
                low = min(levels[index, band], levels[last, band])
                if max(levels[index, band], levels[last, band]) >= _MAX_LEVEL_RATIO * low:
                    start = index + 1
        if last + 1 - start == window_size:
            is_stationary[start : start + _MIN_STATIONARY_HOPS] = True
    return start


class SpeechRuns(NamedTuple):
    """The features of the parts of an utterance between its pauses.

    Attributes:
        features: One array of shape (time, dim) per run. It is empty if the utterance has no speech.
        start_frames: The input frame of the utterance at which each run starts.
        frame_count: The number of input frames of the utterance, including its pauses.
    """

    features: list[np.ndarray]
    start_frames: list[int]
    frame_count: int


def detect_pauses(samples: np.ndarray, rate_hz: int) -> np.ndarray:
    """Return whether each hop of the mono `samples`, on the 16-bit scale, is a pause."""
    return Endpointer(rate_hz)(samples, is_last=True)


def extract_speech_runs(
    extractor: FeatureExtractor, samples: np.ndarray, is_pause: np.ndarray | None = None
) -> SpeechRuns:
    """Extract the features of each speech run of `samples` as those of a separate recording.

    `is_pause` has a label for each hop. The default is the result of `detect_pauses`.
    """
    if is_pause is None:
        is_pause = detect_pauses(samples, extractor.rate_hz)
    hop_size = get_hop_size(extractor.rate_hz)
    boundaries = np.flatnonzero(np.diff(is_pause, prepend=True, append=True))
    run_features = []
    start_frames = []
    frame_count = extractor.count_frames(len(samples))
    for start_hop, end_hop in boundaries.reshape(-1, 2).tolist():
        features = extractor(samples[start_hop * hop_size : end_hop * hop_size])
        if len(features):
            run_features.append(features)
            start_frames.append(start_hop * FRAMES_PER_HOP)
            frame_count = max(frame_count, start_frames[-1] + len(features))
    return SpeechRuns(run_features, start_frames, frame_count)
