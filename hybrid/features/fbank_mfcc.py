"""Fbank, MFCC and spectrogram features. Fbank and MFCC have Kaldi's options, and match its output."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import HybridError
from hybrid.core.options import define_option, validate_options
from hybrid.corpus.audio import WIDEBAND_RATE_HZ
from hybrid.features.audio_samples import to_extractor_samples, validate_sample_rate
from hybrid.features.extractor import FRAME_SHIFT_S, FeatureExtractor
from hybrid.features.pitch import PitchTracker
from hybrid.features.windowing import WindowType, compute_log_energies, make_window, pad_to_centered_frames

_BLOCK_FRAMES = 128  # the spectra of one block fit in the CPU cache


@dataclass(frozen=True)
class FbankOptions:
    """Options of log mel filterbank features."""

    sample_rate: int | None = define_option(
        None, "sample rate in Hz; auto is the data's most common rate, at most 16000", minimum=2000
    )
    mel_bins: int = define_option(40, "number of mel filters", minimum=3)
    low_freq: float = define_option(20.0, "low cutoff frequency of the filterbank in Hz", minimum=0)
    high_freq: float = define_option(
        0.0, "high cutoff frequency in Hz; zero or less is an offset from the Nyquist frequency"
    )
    dither: float = define_option(
        1.0, "standard deviation of the dither on the 16-bit scale; it masks digital silence", minimum=0
    )
    pitch: bool | None = define_option(None, "append three pitch features; auto is true for Mandarin")
    wiener: bool = define_option(False, "suppress stationary noise with a Wiener filter")
    extractor: str = define_option("", "name of a lhotse extractor to use instead, such as kaldifeat-fbank")
    extractor_config: str = define_option("{}", "configuration of the lhotse extractor, in JSON")
    use_energy: bool = define_option(False, "prepend the log frame energy; in MFCCs it replaces C0")
    raw_energy: bool = define_option(True, "compute the frame energy before pre-emphasis and windowing")
    energy_floor: float = define_option(0.0, "minimum frame energy", minimum=0)
    htk_compat: bool = define_option(False, "put the energy or C0 last, and scale C0 as HTK does")
    frame_length: float = define_option(25.0, "frame length in milliseconds", minimum=10, less_than=1000)
    snip_edges: bool = define_option(
        True, "keep only complete frames; false mirrors the ends of the audio, and prevents streaming"
    )
    remove_dc_offset: bool = define_option(True, "subtract each frame's mean")
    preemphasis_coefficient: float = define_option(
        0.97, "coefficient of the pre-emphasis filter", minimum=0, less_than=1.001
    )
    window_type: WindowType = define_option("povey", "window function")
    blackman_coeff: float = define_option(0.42, "constant term of the Blackman window")
    round_to_power_of_two: bool = define_option(True, "zero-pad each frame to a power of two for the FFT")
    use_power: bool = define_option(True, "filter the power spectrum; false filters the magnitudes")
    use_log_fbank: bool = define_option(True, "take the logarithm of the filter outputs")

    @property
    def is_causal(self) -> bool:
        """Whether the features can be computed from a stream."""
        return self.snip_edges and not self.extractor


@dataclass(frozen=True)
class MfccOptions(FbankOptions):
    """Options of mel-frequency cepstral coefficients."""

    mel_bins: int = define_option(23, "number of mel filters", minimum=3)
    cepstra: int = define_option(13, "number of cepstral coefficients, C0 included", minimum=1)
    pitch: bool | None = define_option(False, "append three pitch features")
    cepstral_lifter: float = define_option(22.0, "liftering coefficient; 0 disables liftering", minimum=0)


@dataclass(frozen=True)
class SpectrogramOptions(FbankOptions):
    """Options of log spectrogram features, whose filters are on a linear frequency scale."""

    mel_bins: int = define_option(128, "number of filters, which are evenly spaced in Hz", minimum=3)


def _convert_hz_to_mel(frequency_hz: float | np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(frequency_hz) / 700)


def _make_filterbank(options: FbankOptions, rate_hz: int, fft_size: int) -> np.ndarray:
    """Return (fft_bins, mel_bins) triangular filters, evenly spaced in mel or, for a spectrogram, in Hz."""
    nyquist_hz = rate_hz / 2
    high_hz = options.high_freq if options.high_freq > 0 else nyquist_hz + options.high_freq
    if not options.low_freq < high_hz <= nyquist_hz:
        raise HybridError(
            f"{format_option_name('low_freq')} and {format_option_name('high_freq')} give a filterbank from "
            f"{options.low_freq:g} to {high_hz:g} Hz. Use an increasing range up to {nyquist_hz:g} Hz."
        )
    to_scale: Callable = np.asarray if isinstance(options, SpectrogramOptions) else _convert_hz_to_mel
    edges, spacing = np.linspace(
        to_scale(options.low_freq), to_scale(high_hz), options.mel_bins + 2, retstep=True
    )
    bin_frequencies = to_scale(np.fft.rfftfreq(fft_size, 1 / rate_hz))
    filters = np.maximum(0, 1 - np.abs(bin_frequencies[:, None] - edges[1:-1]) / spacing)
    if not filters.any(axis=0).all():
        raise HybridError(
            f"{format_option_name('mel_bins')} is {options.mel_bins}, "
            f"which leaves a filter without FFT bins at {rate_hz} Hz. Lower it."
        )
    return filters


def make_liftered_dct(options: MfccOptions) -> np.ndarray:
    """Return the (mel_bins, cepstra) matrix of the orthonormal DCT-II followed by cepstral liftering."""
    bin_count = options.mel_bins
    if options.cepstra > bin_count:
        raise HybridError(
            f"{format_option_name('cepstra')} is {options.cepstra}, "
            f"but {format_option_name('mel_bins')} is {bin_count}. Use at least as many mel bins as cepstra."
        )
    orders = np.arange(options.cepstra)
    basis = np.cos(np.pi / bin_count * np.outer(np.arange(bin_count) + 0.5, orders))
    dct = basis * np.sqrt(np.where(orders, 2, 1) / bin_count)
    if options.cepstral_lifter:
        dct = dct * (1 + options.cepstral_lifter / 2 * np.sin(np.pi * orders / options.cepstral_lifter))
    return dct.astype(np.float32)


@functools.cache
def _get_dither_table() -> np.ndarray:
    """Return one period of the dither noise. It is fixed, so that features are deterministic."""
    return np.random.RandomState(0).standard_normal(65521).astype(np.float32)


def _get_dither_noise(first_sample: int, sample_count: int) -> np.ndarray:
    table = _get_dither_table()
    tail = table[first_sample % len(table) :]
    if sample_count <= len(tail):
        return tail[:sample_count]
    return np.append(tail, np.resize(table, sample_count - len(tail)))


def _make_wiener_filter(fft_size: int) -> Callable[[np.ndarray], None]:
    from hybrid.features.enhancement.wiener import WienerFilter  # Numba is slow to import

    return WienerFilter(fft_size // 2 + 1)


class SpectralExtractor(FeatureExtractor):
    """Compute fbank, MFCC or spectrogram features, as selected by the type of `options`."""

    def __init__(self, options: FbankOptions) -> None:
        assert options.sample_rate, "sample_rate=auto must be resolved first"
        super().__init__(options.sample_rate, options.frame_length / 1000)
        self.options = options
        self._fft_size = self._frame_length
        if options.round_to_power_of_two:
            self._fft_size = 1 << (self._frame_length - 1).bit_length()
        self._window = make_window(options.window_type, self._frame_length, options.blackman_coeff)
        # Each row is repeated, so that one product also sums the squared real and imaginary parts.
        filters = _make_filterbank(options, self.rate_hz, self._fft_size)
        self._filterbank = np.repeat(filters, 2, axis=0).astype(np.float32)
        self._dct = make_liftered_dct(options) if isinstance(options, MfccOptions) else None
        self._lhotse_extractor: Callable[[np.ndarray], np.ndarray] | None = None
        if options.extractor and options.wiener:
            raise HybridError(
                f"{format_option_name('wiener')} needs the built-in extractor, "
                f"but {format_option_name('extractor')} is '{options.extractor}'. Omit one of them."
            )
        if options.extractor:
            from hybrid.features.lhotse_extractor import make_lhotse_extractor

            self._lhotse_extractor = make_lhotse_extractor(
                options.extractor, options.extractor_config, self.rate_hz, FRAME_SHIFT_S
            )

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the (time, dim) features of mono float32 `samples` on the 16-bit scale (±32768)."""
        if not self.options.snip_edges:
            samples = pad_to_centered_frames(samples, self._frame_length, self._frame_shift)
        return self.create_stream()(samples)

    def create_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that maps a recording's next samples to the frames that they complete.

        A stream doesn't pad the audio, whatever the option `snip_edges` says.
        """
        buffered_samples = np.empty(0, np.float32)
        received_sample_count = 0
        pitch_tracker = None
        if self.options.pitch:
            pitch_tracker = PitchTracker(self.rate_hz, self._frame_length, self._frame_shift)
        wiener_filter = _make_wiener_filter(self._fft_size) if self.options.wiener else None

        def accept_samples(samples: np.ndarray) -> np.ndarray:
            nonlocal buffered_samples, received_sample_count
            if self.options.dither:
                noise = _get_dither_noise(received_sample_count, len(samples))
                samples = samples + noise * np.float32(self.options.dither)
            received_sample_count += len(samples)
            if len(buffered_samples):
                samples = np.concatenate([buffered_samples, samples])
            frame_count = self.count_frames(len(samples))
            buffered_samples = samples[frame_count * self._frame_shift :].copy()
            if self._lhotse_extractor:
                features = self._extract_with_lhotse(samples, frame_count)
            else:
                features = self._compute_features(samples, frame_count, wiener_filter)
            if pitch_tracker:
                return np.hstack([features, pitch_tracker(samples, frame_count)])
            return features

        return accept_samples

    def _extract_with_lhotse(self, samples: np.ndarray, frame_count: int) -> np.ndarray:
        """Return exactly `frame_count` frames from the lhotse extractor.

        lhotse pads the edges. Its extra frames are dropped, so that alignments fit any feature type.
        """
        assert self._lhotse_extractor
        features = self._lhotse_extractor(samples if frame_count else np.zeros(self.rate_hz, np.float32))
        first_frame = 1 if len(features) > frame_count else 0
        return features.take(first_frame + np.arange(frame_count), axis=0, mode="clip")

    def _compute_features(
        self, samples: np.ndarray, frame_count: int, wiener_filter: Callable[[np.ndarray], None] | None
    ) -> np.ndarray:
        options = self.options
        # Pre-emphasis runs once over the whole signal, and each frame's first sample is corrected below.
        emphasized = samples.copy()
        emphasized[1:] -= np.float32(options.preemphasis_coefficient) * samples[:-1]
        raw_frames = self._view_as_frames(samples, frame_count)
        frames = self._view_as_frames(emphasized, frame_count)
        frame_sums = np.zeros(frame_count, np.float32)
        if options.remove_dc_offset:
            frame_sums = np.einsum("ij->i", raw_frames)
        dc_gain = 1 - options.preemphasis_coefficient
        dc_offsets = frame_sums * np.float32(dc_gain / self._frame_length)

        energies = np.empty((frame_count, options.mel_bins), np.float32)
        frame_log_energies = np.empty(frame_count, np.float32)
        fft_input = np.zeros((_BLOCK_FRAMES, self._fft_size), np.float32)
        for start in range(0, frame_count, _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            centered = frames[block] - dc_offsets[block, None]
            if self._window[0]:
                centered[:, 0] = raw_frames[block, 0] * dc_gain - dc_offsets[block]
            windowed = fft_input[: len(centered)]
            np.multiply(centered, self._window, out=windowed[:, : self._frame_length])
            if options.use_energy:
                energy_frames = windowed
                if options.raw_energy:
                    energy_frames = raw_frames[block] - frame_sums[block, None] / self._frame_length
                frame_log_energies[block] = compute_log_energies(energy_frames, options.energy_floor)
            spectra = np.fft.rfft(windowed)
            if wiener_filter:
                wiener_filter(spectra)
            if options.use_power:
                components = spectra.view(np.float32)  # interleaved real and imaginary parts
                np.matmul(np.square(components, out=components), self._filterbank, out=energies[block])
            else:
                energies[block] = np.abs(spectra) @ self._filterbank[::2]
        if options.use_log_fbank:
            energies = np.log(np.maximum(energies, np.finfo(np.float32).eps))
        return self._arrange_columns(energies, frame_log_energies)

    def _arrange_columns(self, filter_outputs: np.ndarray, frame_log_energies: np.ndarray) -> np.ndarray:
        """Apply the DCT of MFCCs, and insert the frame energy as `use_energy` and `htk_compat` require."""
        options = self.options
        if self._dct is None:
            if not options.use_energy:
                return filter_outputs
            features = np.column_stack([frame_log_energies, filter_outputs])
        else:
            features = filter_outputs @ self._dct
            if options.use_energy:
                features[:, 0] = frame_log_energies
            elif options.htk_compat:
                features[:, 0] *= np.sqrt(2)  # HTK's DCT scales C0 like the other coefficients
        return np.roll(features, -1, axis=1) if options.htk_compat else features

    def _view_as_frames(self, samples: np.ndarray, frame_count: int) -> np.ndarray:
        """Return a (frame_count, frame_length) view of `samples` with overlapping rows."""
        (byte_stride,) = samples.strides
        shape = (frame_count, self._frame_length)
        return as_strided(samples, shape, (self._frame_shift * byte_stride, byte_stride))


def compute_fbank(samples: ArrayLike, rate_hz: int, **options: Any) -> np.ndarray:
    """Return the float32 log mel filterbank features of `samples`, of shape (frames, dim).

    Frames are 10 ms apart, and are not normalized. The result equals what `hybrid make-fbank`
    stores for the same audio and options, except that `pitch` is never enabled automatically.

    Args:
        samples: An array or tensor of shape (time,) or (time, channels): int16, or floats in [-1, 1].
        rate_hz: The sample rate of `samples`. They are resampled to the option `sample_rate`, whose
            default is the lower of `rate_hz` and 16000.
        **options: Fields of `FbankOptions`, such as `mel_bins=80`.

    Raises:
        HybridError: The samples, their rate or an option is invalid.
    """
    return _compute_spectral_features(samples, rate_hz, FbankOptions, options)


def compute_mfcc(samples: ArrayLike, rate_hz: int, **options: Any) -> np.ndarray:
    """Return the float32 MFCCs of `samples`, of shape (frames, dim), as `hybrid make-mfcc` stores them.

    `samples` and `rate_hz` are as in `compute_fbank`. `options` are fields of `MfccOptions`, such as
    `cepstra=20`.
    """
    return _compute_spectral_features(samples, rate_hz, MfccOptions, options)


def _compute_spectral_features(
    samples: ArrayLike, rate_hz: int, options_class: type[FbankOptions], option_values: dict[str, Any]
) -> np.ndarray:
    option_names = [field.name for field in fields(options_class)]
    for name in option_values:
        if name not in option_names:
            raise HybridError(f"'{name}' is not a feature option. Use any of: {', '.join(option_names)}.")
    options = validate_options(options_class(**option_values))
    if options.sample_rate is None:
        options = replace(options, sample_rate=min(validate_sample_rate(rate_hz), WIDEBAND_RATE_HZ))
    extractor = SpectralExtractor(options)
    return extractor(to_extractor_samples(samples, rate_hz, extractor.rate_hz))
