"""Mask-based beamforming, which needs neither the array geometry nor the speaker's position.

The time-frequency speech mask is estimated by a mixture of two complex angular central Gaussians
(cACGMM; Ito et al., 2016), initialized from frame energy. STFTs have shape (bins, channels, frames), masks
(bins, frames), spatial covariances (bins, channels, channels) and beamformer weights (bins, channels).
"""

from typing import Literal

import numpy as np

BeamformingMethod = Literal["mvdr", "delay_sum"]

_WINDOW_S = 0.064
_HOPS_PER_WINDOW = 4
_EM_ITERATIONS = 8
_MAX_DELAY_S = 0.01  # a path difference of about 3 m
_DELAY_UPSAMPLING = 8  # delays are resolved to this fraction of a sample
_DIAGONAL_LOADING = 1e-5  # relative to the trace; above float32's rounding error
_EPSILON = 1e-20


def apply_beamforming(samples: np.ndarray, rate_hz: int, method: BeamformingMethod = "mvdr") -> np.ndarray:
    """Combine `samples` of shape (time, channels) into shape (time,), assuming a stationary speaker.

    Constant channels are ignored. Audio shorter than two STFT windows is averaged over its channels.
    """
    is_active_channel = np.ptp(samples, axis=0) > 0
    samples = samples[:, is_active_channel] if is_active_channel.any() else samples[:, :1]
    fft_size = 1 << round(np.log2(_WINDOW_S * rate_hz))
    if samples.shape[1] == 1 or len(samples) < 2 * fft_size:
        return samples.mean(axis=1)
    stft = _compute_stft(samples, fft_size)
    speech_mask = _estimate_speech_mask(stft)
    speech_covariances = _compute_spatial_covariances(stft, speech_mask)
    noise_covariances = _apply_diagonal_loading(_compute_spatial_covariances(stft, 1 - speech_mask))
    if method == "mvdr":
        weights = _compute_mvdr_weights(speech_covariances, noise_covariances)
    else:
        weights = _compute_delay_and_sum_weights(speech_covariances, noise_covariances, rate_hz)
    return _compute_istft((weights[:, None].conj() @ stft)[:, 0], len(samples))


def _make_sine_window(length: int) -> np.ndarray:
    return np.sin(np.pi * np.arange(length) / length)


def _compute_stft(samples: np.ndarray, fft_size: int) -> np.ndarray:
    padded = np.pad(samples, ((fft_size, fft_size), (0, 0)))
    hop_length = fft_size // _HOPS_PER_WINDOW
    frames = np.lib.stride_tricks.sliding_window_view(padded, fft_size, axis=0)[::hop_length]
    return np.fft.rfft(frames * _make_sine_window(fft_size)).T.astype(np.complex64, order="C")


def _compute_istft(stft: np.ndarray, sample_count: int) -> np.ndarray:
    """Invert a single-channel `stft` of shape (bins, frames) into `sample_count` samples by overlap-add."""
    fft_size = 2 * (len(stft) - 1)
    frames = np.fft.irfft(stft.T) * _make_sine_window(fft_size) * 2 / _HOPS_PER_WINDOW
    hops = frames.reshape(-1, _HOPS_PER_WINDOW, fft_size // _HOPS_PER_WINDOW)
    summed_hops = sum(
        np.pad(hops[:, index], ((index, _HOPS_PER_WINDOW - index), (0, 0)))
        for index in range(_HOPS_PER_WINDOW)
    )
    return np.ravel(summed_hops)[fft_size : fft_size + sample_count].astype(np.float32)


def _compute_spatial_covariances(stft: np.ndarray, mask: np.ndarray) -> np.ndarray:
    frame_weights = (mask / (mask.sum(axis=1, keepdims=True) + _EPSILON)).astype(np.float32)
    return (stft * frame_weights[:, None]) @ stft.conj().mT


def _apply_diagonal_loading(covariances: np.ndarray) -> np.ndarray:
    """Return `covariances` with `_DIAGONAL_LOADING * trace` added to the diagonals, for invertibility."""
    loadings = _DIAGONAL_LOADING * np.linalg.trace(covariances).real + _EPSILON
    return covariances + loadings[:, None, None] * np.eye(covariances.shape[1])


def _compute_powers(stft: np.ndarray) -> np.ndarray:
    """Return the (bins, frames) powers, summed over the channels."""
    return (stft.real**2 + stft.imag**2).sum(axis=1) + _EPSILON


def _estimate_speech_mask(stft: np.ndarray) -> np.ndarray:
    """Return the posterior probability of speech in each bin and frame.

    All bins share each frame's mixture weights, which prevents the frequency permutation problem.
    """
    channel_count = stft.shape[1]
    powers = _compute_powers(stft)
    directions = stft / np.sqrt(powers)[:, None]
    has_direction = powers > 1e4 * _EPSILON
    frame_energies = powers.sum(axis=0)
    initial_mask = np.where(frame_energies > np.median(frame_energies), 0.9, 0.1)
    speech_mask = np.broadcast_to(initial_mask, powers.shape)
    quadratic_forms = np.ones((2, *powers.shape), np.float32)  # of the speech and the noise component
    for _ in range(_EM_ITERATIONS):
        costs = []  # each component's negative log joint probability, up to a constant
        for mask, quadratic_form in zip((speech_mask, 1 - speech_mask), quadratic_forms, strict=True):
            covariances = _apply_diagonal_loading(
                _compute_spatial_covariances(directions, has_direction * mask / quadratic_form)
            )
            whitened = np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.complex64) @ directions
            quadratic_form[:] = _compute_powers(whitened)
            log_determinants = np.linalg.slogdet(covariances).logabsdet[:, None]
            log_priors = np.log(mask.mean(axis=0) + _EPSILON)
            costs.append(channel_count * np.log(quadratic_form) + log_determinants - log_priors)
        speech_costs, noise_costs = costs
        speech_mask = (1 + np.tanh((noise_costs - speech_costs) / 2)) / 2  # the logistic function
    return speech_mask


def _select_reference_channel(speech_covariances: np.ndarray, noise_covariances: np.ndarray) -> int:
    """Return the index of the channel with the highest SNR."""
    speech_powers = np.einsum("bcc->c", speech_covariances).real
    noise_powers = np.einsum("bcc->c", noise_covariances).real
    return int(np.argmax(speech_powers / noise_powers))


def _compute_mvdr_weights(speech_covariances: np.ndarray, noise_covariances: np.ndarray) -> np.ndarray:
    """Return the weights that minimize the noise power and leave the reference channel's speech undistorted.

    The steering vector comes from the principal eigenvector of the noise-whitened speech covariance.
    """
    cholesky_factors = np.linalg.cholesky(noise_covariances)
    whitening = np.linalg.inv(cholesky_factors)
    whitened_covariances = whitening @ speech_covariances @ whitening.conj().mT
    principal_vectors = np.linalg.eigh(whitened_covariances).eigenvectors[:, :, -1:]
    steering_vectors = cholesky_factors @ principal_vectors
    reference_channel = _select_reference_channel(speech_covariances, noise_covariances)
    return (whitening.conj().mT @ principal_vectors)[:, :, 0] * steering_vectors[:, reference_channel].conj()


def _compute_delay_and_sum_weights(
    speech_covariances: np.ndarray, noise_covariances: np.ndarray, rate_hz: int
) -> np.ndarray:
    """Return the weights that align each channel to the reference channel by the speech's GCC-PHAT peak."""
    bin_count, channel_count, _ = speech_covariances.shape
    reference_channel = _select_reference_channel(speech_covariances, noise_covariances)
    cross_spectra = speech_covariances[:, :, reference_channel]
    fft_size = 2 * (bin_count - 1) * _DELAY_UPSAMPLING
    correlations = np.fft.irfft(np.exp(1j * np.angle(cross_spectra)), fft_size, axis=0)
    max_lag = round(_MAX_DELAY_S * rate_hz * _DELAY_UPSAMPLING)
    lags = np.arange(-max_lag, max_lag + 1)
    delays = lags[correlations[lags].argmax(axis=0)]
    return np.exp(-2j * np.pi * np.outer(np.arange(bin_count), delays) / fft_size) / channel_count
