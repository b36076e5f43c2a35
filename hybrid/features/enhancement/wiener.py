"""A causal Wiener filter.

The noise power is tracked with each bin's speech presence probability (Gerkmann and Hendriks, 2012), and
the a priori SNR is estimated by the decision-directed method (Ephraim and Malah, 1984).
"""

import numpy as np

from hybrid.core.jit import jit_kernel

_NOISE_POWER_ROW, _SPEECH_PRESENCE_ROW, _SPEECH_POWER_ROW = range(3)  # of the (3, bins) filter state
_INITIAL_NOISE_FRAMES = 8  # a recording's first frames are assumed to be noise
_PRIOR_SNR = 31.6  # 15 dB, assumed where speech is present
_NOISE_DECAY = 0.9
_PRESENCE_DECAY = 0.94
_SPEECH_DECAY = 0.9
_MAX_SPEECH_PRESENCE = 0.99  # avoids stagnation: permanent speech presence means that the noise has risen
_MIN_GAIN = 0.25  # stronger attenuation causes more recognition errors than the noise does


class WienerFilter:
    """The filter state of one recording, for spectra with `bin_count` frequency bins."""

    def __init__(self, bin_count: int) -> None:
        self._state = np.zeros((3, bin_count))
        self._frame_count = 0

    def __call__(self, spectra: np.ndarray) -> None:
        """Filter the recording's next complex `spectra`, of shape (time, bins), in place."""
        _filter_spectra(spectra, self._state, self._frame_count)
        self._frame_count += len(spectra)


@jit_kernel
def _filter_spectra(spectra: np.ndarray, state: np.ndarray, previous_frame_count: int) -> None:
    noise_powers = state[_NOISE_POWER_ROW]
    smoothed_presences = state[_SPEECH_PRESENCE_ROW]
    speech_powers = state[_SPEECH_POWER_ROW]
    for frame in range(len(spectra)):
        frame_count = previous_frame_count + frame + 1
        for fft_bin in range(spectra.shape[1]):
            power = spectra[frame, fft_bin].real ** 2 + spectra[frame, fft_bin].imag ** 2 + 1e-10
            noise_power = noise_powers[fft_bin]
            if frame_count <= _INITIAL_NOISE_FRAMES:
                noise_power += (power - noise_power) / frame_count
            else:
                exponent = power / noise_power * _PRIOR_SNR / (1 + _PRIOR_SNR)
                presence = 1 / (1 + (1 + _PRIOR_SNR) * np.exp(-min(exponent, 50.0)))
                smoothed_presences[fft_bin] += (1 - _PRESENCE_DECAY) * (
                    presence - smoothed_presences[fft_bin]
                )
                if smoothed_presences[fft_bin] > _MAX_SPEECH_PRESENCE:
                    presence = min(presence, _MAX_SPEECH_PRESENCE)
                noise_power += (1 - _NOISE_DECAY) * (1 - presence) * (power - noise_power)
            noise_powers[fft_bin] = noise_power

            excess_power = max(power - noise_power, 0.0)
            speech_power = _SPEECH_DECAY * speech_powers[fft_bin] + (1 - _SPEECH_DECAY) * excess_power
            gain = speech_power / (speech_power + noise_power)
            speech_powers[fft_bin] = gain * gain * power
            spectra[frame, fft_bin] *= max(gain, _MIN_GAIN)
