"""Pitch features for tonal languages. The Viterbi search has no traceback, so the tracker is causal."""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel

PITCH_DIM = 3  # voicing (the NCCF), mean-normalized log pitch, and delta log pitch
_DOWNSAMPLED_RATE_HZ = 4000
_HIGH_PASS_HALF_WIDTH = 14  # of the subtracted moving average, in downsampled samples
_MIN_PITCH_HZ = 60
_MAX_PITCH_HZ = 450
_SUBHARMONIC_COST = 0.15  # at the maximum lag; twice the period correlates as strongly as the period
_JUMP_COST = 2.0  # per unit of change in log pitch
_NCCF_BALLAST = 100.0  # a power on the 16-bit scale; it keeps the NCCF of low-level hum small
_MEAN_DECAY = 0.993  # per frame, of the running mean of log pitch
_MAX_DELTA_LOG_PITCH = 0.08  # larger deltas are output as 0

_STATE_DTYPE = np.dtype([("log_pitch", "f8"), ("weighted_sum", "f8"), ("total_weight", "f8")])


class _PitchFrameSizes(NamedTuple):
    """Frame sizes in input samples."""

    length_with_context: int
    shift: int
    downsampling_factor: int


class PitchTracker:
    """Track the peak of one recording's normalized cross-correlation function (NCCF), penalizing jumps.

    `frame_length` and `frame_shift` are in samples at `rate_hz`.
    """

    def __init__(self, rate_hz: int, frame_length: int, frame_shift: int) -> None:
        downsampling_factor = max(round(rate_hz / _DOWNSAMPLED_RATE_HZ), 1)
        downsampled_rate_hz = rate_hz // downsampling_factor
        self._lags = np.arange(downsampled_rate_hz // _MAX_PITCH_HZ, downsampled_rate_hz // _MIN_PITCH_HZ + 1)
        context_length = (int(self._lags[-1]) + 2 * _HIGH_PASS_HALF_WIDTH) * downsampling_factor
        self._left_context = np.zeros(context_length, np.float32)
        self._framing = _PitchFrameSizes(context_length + frame_length, frame_shift, downsampling_factor)
        self._costs = np.zeros(len(self._lags))
        self._state = np.zeros(1, _STATE_DTYPE)

    def __call__(self, samples: np.ndarray, frame_count: int) -> np.ndarray:
        """Return the (frame_count, PITCH_DIM) features of the first `frame_count` frames of `samples`.

        The samples of the next call must start at the frame that follows them.
        """
        samples = np.concatenate([self._left_context, samples])
        self._left_context = samples[frame_count * self._framing.shift :][: len(self._left_context)].copy()
        cumulative_sums = np.cumsum(samples, dtype=np.float64)
        return _track_pitch(cumulative_sums, frame_count, self._framing, self._lags, self._costs, self._state)


@jit_inline
def _compute_moving_average(cumulative_sums: np.ndarray, center: int, half_width: int) -> float:
    return (cumulative_sums[center + half_width] - cumulative_sums[center - half_width]) / (2 * half_width)


@jit_inline
def _compute_nccf(signal: np.ndarray, frame_length: int, min_lag: int, nccf: np.ndarray) -> float:
    """Fill `nccf` for consecutive lags from `min_lag`, and return the frame's energy with the ballast.

    `signal` is reversed in time, so the frame precedes its left context.
    """
    nccf[:] = 0
    energy = _NCCF_BALLAST * frame_length
    lagged_energy = energy
    for position in range(frame_length):
        energy += signal[position] ** 2
        lagged_energy += signal[position + min_lag] ** 2
        for index in range(len(nccf)):
            nccf[index] += signal[position] * signal[np.uint32(position + min_lag + index)]
    for index in range(len(nccf)):
        nccf[index] /= np.sqrt(energy * lagged_energy)
        lagged_energy += signal[min_lag + index + frame_length] ** 2 - signal[min_lag + index] ** 2
    return energy


@jit_inline
def _advance_viterbi(nccf: np.ndarray, lags: np.ndarray, jump_costs: np.ndarray, costs: np.ndarray) -> int:
    """Advance each lag's path cost in `costs` by one frame, and return the index of the lowest.

    `jump_costs` are between adjacent lags. They are additive, so two passes cover every transition.
    """
    for index in range(1, len(costs)):
        costs[index] = min(costs[index], costs[index - 1] + jump_costs[index - 1])
    for index in range(len(costs) - 2, -1, -1):
        costs[index] = min(costs[index], costs[index + 1] + jump_costs[index])
    best_index = 0
    for index in range(len(costs)):
        costs[index] -= nccf[index] * (1 - _SUBHARMONIC_COST * lags[index] / lags[-1])
        if costs[index] < costs[best_index]:
            best_index = index
    return best_index


@jit_inline
def _interpolate_peak_offset(nccf: np.ndarray, peak_index: int) -> float:
    """Return the peak's fractional offset from `peak_index`, in [-1, 1], by parabolic interpolation."""
    if not 0 < peak_index < len(nccf) - 1:
        return 0.0
    left = nccf[peak_index - 1]
    right = nccf[peak_index + 1]
    curvature = 2 * nccf[peak_index] - left - right
    if curvature > 0:
        return min(max((right - left) / (2 * curvature), -1.0), 1.0)
    return 0.0


@jit_kernel
def _track_pitch(
    cumulative_sums: np.ndarray,
    frame_count: int,
    framing: _PitchFrameSizes,
    lags: np.ndarray,
    costs: np.ndarray,
    state_array: np.ndarray,
) -> np.ndarray:
    """Return (frame_count, PITCH_DIM) features, updating `costs` and the one record of `state_array`."""
    state = state_array[0]
    factor = framing.downsampling_factor
    features = np.empty((frame_count, PITCH_DIM), np.float32)
    signal = np.empty((framing.length_with_context - 1) // factor - 2 * _HIGH_PASS_HALF_WIDTH)
    nccf = np.empty(len(lags))
    jump_costs = _JUMP_COST * np.diff(np.log(lags))
    for frame in range(frame_count):
        # The difference of two moving averages is a band-pass filter against aliasing and rumble.
        last_sample = frame * framing.shift + framing.length_with_context - 1
        for index in range(len(signal)):
            center = last_sample - (index + _HIGH_PASS_HALF_WIDTH) * factor
            short_average = _compute_moving_average(cumulative_sums, center, factor)
            long_average = _compute_moving_average(cumulative_sums, center, _HIGH_PASS_HALF_WIDTH * factor)
            signal[index] = short_average - long_average
        energy = _compute_nccf(signal, len(signal) - lags[-1] - 1, lags[0], nccf)
        best_index = _advance_viterbi(nccf, lags, jump_costs, costs)
        costs -= costs[best_index]

        log_pitch = -np.log(lags[best_index] + _interpolate_peak_offset(nccf, best_index))
        voicing = nccf[best_index]
        weight = max(voicing, 0.0) ** 4 * np.sqrt(energy) + 1e-6
        state.weighted_sum = _MEAN_DECAY * state.weighted_sum + weight * log_pitch
        state.total_weight = _MEAN_DECAY * state.total_weight + weight
        delta = log_pitch - state.log_pitch
        features[frame, 0] = voicing
        features[frame, 1] = (log_pitch - state.weighted_sum / state.total_weight) * max(voicing, 0.0)
        features[frame, 2] = delta * voicing**2 if abs(delta) < _MAX_DELTA_LOG_PITCH else 0
        state.log_pitch = log_pitch
    return features
