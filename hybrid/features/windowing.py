"""Kaldi's frame processing before the FFT: DC removal, pre-emphasis, windowing and frame energy."""

from typing import Literal

import numpy as np

WindowType = Literal["povey", "hanning", "hamming", "sine", "blackman", "rectangular"]


def make_window(window_type: WindowType, length: int, blackman_coefficient: float) -> np.ndarray:
    """Return the symmetric float32 window of Kaldi's `--window-type`."""
    phases = 2 * np.pi * np.arange(length) / (length - 1)
    match window_type:
        case "povey":
            window = np.hanning(length) ** 0.85
        case "hanning":
            window = np.hanning(length)
        case "hamming":
            window = np.hamming(length)
        case "sine":
            window = np.sin(phases / 2)
        case "blackman":
            second_harmonic = (0.5 - blackman_coefficient) * np.cos(2 * phases)
            window = blackman_coefficient - 0.5 * np.cos(phases) + second_harmonic
        case "rectangular":
            window = np.ones(length)
    return window.astype(np.float32)


def pad_to_centered_frames(samples: np.ndarray, frame_length: int, frame_shift: int) -> np.ndarray:
    """Mirror the ends of `samples`, so that its complete frames are those of `--snip-edges=false`.

    There is then one frame centered on each `frame_shift` samples, which is at most `frame_length`.
    """
    frame_count = (len(samples) + frame_shift // 2) // frame_shift
    if not frame_count:
        return samples[:0]
    left_padding = frame_length // 2 - frame_shift // 2
    padded_length = (frame_count - 1) * frame_shift + frame_length
    return np.pad(samples, (left_padding, frame_length), mode="symmetric")[:padded_length]


def compute_log_energies(frames: np.ndarray, energy_floor: float) -> np.ndarray:
    """Return the log of the energy of each of `frames` (time, samples), floored at `energy_floor`."""
    energies = np.einsum("ij,ij->i", frames, frames)
    return np.log(np.maximum(energies, max(energy_floor, float(np.finfo(np.float32).eps))))
