"""Reading and validating the audio of utterances, with downmixing and resampling."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import soxr

from hybrid.core.errors import HybridError
from hybrid.corpus.audio_file import (
    HEADER_TOLERANCE_S,
    SUPPORTED_RATES_HZ,
    AudioError,
    AudioFile,
    validate_sample_format,
)
from hybrid.corpus.audio_source import open_audio_source
from hybrid.corpus.utterance import Recording, Utterance, normalize_id, split_archive_location
from hybrid.execution.worker_cache import cache_per_step

FULL_SCALE = 32768  # Kaldi's features expect samples in the int16 range
WIDEBAND_RATE_HZ = 16000
MAX_OVERSHOOT_S = 0.5  # by which a segment's end may exceed its recording's duration
MAX_UTTERANCE_DURATION_S = 4 * 3600

_MIN_UPPER_BAND_POWER_RATIO = 2e-4  # of the power at 4.6-7 kHz to the power at 1-3.4 kHz
_MIN_CHANNEL_ENERGY_RATIO = 0.003  # of a channel's peak block energy to the loudest channel's
_ENERGY_BLOCK_SAMPLES = 2048
_MAX_SILENCE_PEAK_TO_PEAK = 2  # in int16 units; not 0, because audio editors dither silence
_SHELL_ARGUMENT_PATTERN = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s|<'"]+)""")

log = logging.getLogger(__name__)


@contextmanager
def open_recording(recording: Recording) -> Iterator[AudioFile]:
    """Open `recording`, with a warning if it is truncated. Raise AudioError if it is unreadable."""
    with closing(open_audio_source(recording)) as audio_file:
        if audio_file.is_truncated:
            _warn_truncated(recording.source)
        yield audio_file


@cache_per_step  # warn once for all segments of a recording
def _warn_truncated(source: str) -> None:
    """Log that the file `source` is shorter than its header declares.

    Reading it is not an error, because an interrupted recorder leaves such a file as the only copy.
    """
    log.warning("%s seems to be truncated. Its available samples are used.", source)


def get_sample_range(
    utterance: Utterance, audio_file: AudioFile, max_duration_s: float = MAX_UTTERANCE_DURATION_S
) -> range:
    """Return the sample indices of `utterance` in `audio_file`, which is its open recording.

    Raises:
        AudioError: If the header is invalid, or the segment exceeds the recording or `max_duration_s`.
    """
    recording = utterance.recording
    validate_sample_format(recording.source, audio_file.samplerate, audio_file.channels)
    if (recording.channel or 0) >= audio_file.channels:
        raise AudioError(
            f"{recording.source} has no channel {recording.channel}. Channel indices start at 0."
        )
    rate_hz = audio_file.samplerate
    recording_duration_s = audio_file.frames / rate_hz
    start_s = utterance.start_s
    end_s = recording_duration_s if utterance.end_s is None else utterance.end_s
    if start_s >= recording_duration_s or end_s > recording_duration_s + MAX_OVERSHOOT_S:
        raise AudioError(
            f"the segment runs from {start_s:g} to {end_s:g} s, but {recording.source} lasts "
            f"{recording_duration_s:g} s. Fix its times, which must be in seconds."
        )
    if end_s - start_s > max_duration_s:
        raise AudioError(
            f"the utterance lasts {(end_s - start_s) / 3600:.1f} hours, and the limit is "
            f"{max_duration_s / 3600:g} hours. Split it in the segments file."
        )
    return range(round(start_s * rate_hz), min(round(end_s * rate_hz), audio_file.frames))


def read_duration_s(utterance: Utterance, *, require_complete: bool = False) -> float:
    """Return the duration of `utterance` in seconds.

    Raises:
        AudioError: If its recording is unusable or, with `require_complete`, is truncated within `utterance`.
    """
    source = utterance.recording.source
    with closing(open_audio_source(utterance.recording)) as audio_file:
        available_s = audio_file.frames / max(audio_file.samplerate, 1)
        reaches_end = utterance.end_s is None or utterance.end_s >= available_s
        if audio_file.is_truncated and require_complete and reaches_end:
            raise AudioError(
                f"{source} is truncated or damaged: only {available_s:.1f} s of it can be read. "
                "Download or export it again."
            )
        if audio_file.is_truncated:
            _warn_truncated(source)
        sample_range = get_sample_range(utterance, audio_file)
        if sample_range:
            # A truncated FLAC file still declares its full length, but seeking past its data fails.
            audio_file.seek(sample_range[-1])
        return len(sample_range) / audio_file.samplerate


@cache_per_step  # warn once for each pair of rates
def _warn_low_sample_rate(source_rate_hz: int, target_rate_hz: int) -> None:
    log.warning(
        "some audio is at %d Hz, and lacks the upper band of a %d Hz model.", source_rate_hz, target_rate_hz
    )


def _downmix_channels(samples: np.ndarray) -> np.ndarray:
    """Average the active channels of `samples`, shape (time, channels), into shape (time,).

    A channel is active if its peak block energy is at least `_MIN_CHANNEL_ENERGY_RATIO` times the maximum
    over channels. A channel whose polarity is opposite to that of the highest-energy channel is inverted
    first.
    """
    centered = samples - samples.mean(axis=0, dtype=np.float64).astype(np.float32)
    block_starts = np.arange(0, len(centered), _ENERGY_BLOCK_SAMPLES)
    peak_energies = np.add.reduceat(centered**2, block_starts).max(axis=0)
    is_active = peak_energies >= _MIN_CHANNEL_ENERGY_RATIO * peak_energies.max()
    gram_matrix = centered.T @ centered
    is_inverted = gram_matrix[peak_energies.argmax()] < -gram_matrix.diagonal() / 2
    weights = np.where(is_inverted, -1, 1) * is_active / is_active.sum()
    return samples @ weights.astype(np.float32)


def read_samples(utterance: Utterance, rate_hz: int) -> np.ndarray:
    """Return the audio of `utterance`, resampled to `rate_hz`: mono float32 in the int16 range, (time,).

    Raises:
        AudioError: If the recording is unreadable, or does not contain the utterance's segment.
    """
    with open_recording(utterance.recording) as audio_file:
        sample_range = get_sample_range(utterance, audio_file)
        if sample_range.start > 0:
            audio_file.seek(sample_range.start)
        samples = read_block(audio_file, len(sample_range), utterance.recording)
    return downmix_and_resample(samples, audio_file.samplerate, rate_hz, utterance.recording.channel)


def make_file_utterance(path: Path) -> Utterance:
    """Return an utterance that spans the audio file `path`, with the file's stem as id and speaker."""
    if not path.is_file():
        raise AudioError(f"{path} is not a file. Check the path.")
    utterance_id = normalize_id(path.stem)
    return Utterance(utterance_id, Recording.from_file(utterance_id, path), utterance_id)


def read_audio(source: Utterance | str | Path, rate_hz: int | None = None) -> tuple[np.ndarray, int]:
    """Read the audio of an utterance or of a whole file, downmixed to mono as the commands do.

    Args:
        source: An utterance, or the path of an audio file. A path is never run as a command.
        rate_hz: The sample rate to resample to. The default is the recording's.

    Returns:
        The samples, float32 with full scale at 1.0 and shape (time,), and their sample rate in Hz.

    Raises:
        AudioError: If the audio is missing or unreadable, or does not contain the utterance's segment.
        HybridError: If `source` has another type, or `rate_hz` is unsupported.
    """
    if isinstance(source, str | Path):
        source = make_file_utterance(Path(source))
    if not isinstance(source, Utterance):
        raise HybridError(f"source has type {type(source).__name__}. Pass an Utterance or a path.")
    if rate_hz is None:
        with open_recording(source.recording) as audio_file:
            rate_hz = audio_file.samplerate
    elif rate_hz not in SUPPORTED_RATES_HZ:
        valid_range = f"{SUPPORTED_RATES_HZ[0]} to {SUPPORTED_RATES_HZ[-1]}"
        raise HybridError(f"rate_hz is {rate_hz!r}. Use an integer from {valid_range}.")
    return read_samples(source, int(rate_hz)) / np.float32(FULL_SCALE), int(rate_hz)


def read_block(audio_file: AudioFile, sample_count: int, recording: Recording) -> np.ndarray:
    """Read up to `sample_count` samples of the open `recording`: float32 in [-1, 1], (time, channels)."""
    samples = audio_file.read(sample_count)
    if sample_count - len(samples) > HEADER_TOLERANCE_S * audio_file.samplerate:
        _warn_truncated(recording.source)
    if not np.isfinite(samples).all():
        raise AudioError(f"{recording.source} contains NaN or infinite samples. Export it again.")
    return samples


def downmix_and_resample(
    samples: np.ndarray, source_rate_hz: int, target_rate_hz: int, channel: int | None = None
) -> np.ndarray:
    """Convert `samples` to the format of `read_samples`: mono float32 in the int16 range, shape (time,).

    Args:
        samples: float32 in [-1, 1], shape (time, channels).
        source_rate_hz: The sample rate of `samples`.
        target_rate_hz: The sample rate of the result.
        channel: The index of the channel to select, or None to downmix all channels.
    """
    if samples.shape[1] == 1 or len(samples) == 0:
        channel = 0
    mono_samples = _downmix_channels(samples) if channel is None else samples[:, channel]
    if source_rate_hz < target_rate_hz:
        _warn_low_sample_rate(source_rate_hz, target_rate_hz)
    if source_rate_hz != target_rate_hz:
        mono_samples = soxr.resample(mono_samples, source_rate_hz, target_rate_hz)
    return mono_samples * np.float32(FULL_SCALE)


def is_silent(samples: np.ndarray) -> bool:
    """Return whether `samples`, in the int16 range, are empty or digital silence.

    Digital silence has a peak-to-peak amplitude of at most `_MAX_SILENCE_PEAK_TO_PEAK`. It is absent from
    training data, so decoding it may produce spurious words.
    """
    return len(samples) == 0 or bool(np.ptp(samples) <= _MAX_SILENCE_PEAK_TO_PEAK)


def _subsample_evenly(utterances: Sequence[Utterance], target_count: int) -> Sequence[Utterance]:
    """Return about `target_count` of `utterances`, at a constant stride."""
    return utterances[:: max(1, len(utterances) // target_count)]


def warn_if_upsampled(utterances: Sequence[Utterance], rate_hz: int) -> None:
    """Log a warning if a model at a wideband `rate_hz` gets `utterances` of upsampled telephone speech.

    The criterion is a ratio of the power at 4.6-7 kHz to that at 1-3.4 kHz below
    `_MIN_UPPER_BAND_POWER_RATIO`, over the first 10 s of about five utterances.
    """
    if rate_hz < WIDEBAND_RATE_HZ:
        return
    fft_size = 10 * rate_hz  # gives 10 bins per Hz
    upper_band_power = 0.0
    lower_band_power = 0.0
    for utterance in _subsample_evenly(utterances, 5):
        with suppress(AudioError):
            samples = read_samples(utterance, rate_hz)[:fft_size]
            power_spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples)), fft_size)) ** 2
            upper_band_power += power_spectrum[46_000:70_000].sum()
            lower_band_power += power_spectrum[10_000:34_000].sum()
    if upper_band_power < _MIN_UPPER_BAND_POWER_RATIO * lower_band_power:
        log.warning("the audio seems to be narrow-band, and lacks the upper band of a %d Hz model.", rate_hz)


def infer_sample_rate(utterances: Sequence[Utterance]) -> int:
    """Return the most common sample rate in Hz of about 50 of `utterances`, capped at `WIDEBAND_RATE_HZ`."""
    rate_counts: Counter[int] = Counter()
    for utterance in _subsample_evenly(utterances, 50):
        # An unreadable recording is reported later, when its samples are read.
        with suppress(AudioError), open_recording(utterance.recording) as audio_file:
            rate_counts[min(audio_file.samplerate, WIDEBAND_RATE_HZ)] += 1
    return rate_counts.most_common(1)[0][0] if rate_counts else WIDEBAND_RATE_HZ


def iterate_audio_files(utterances: Sequence[Utterance]) -> Iterator[Path]:
    """Yield the existing files of the recordings of `utterances`, including arguments of piped commands."""
    for recording in dict.fromkeys(utterance.recording for utterance in utterances):
        if recording.is_command:
            names = ["".join(groups) for groups in _SHELL_ARGUMENT_PATTERN.findall(recording.source)]
        elif archive_location := split_archive_location(recording.source):
            names = [str(archive_location[0])]
        else:
            names = [recording.source]
        yield from (path for path in map(Path, names) if path.is_file())


def stat_audio_files(utterances: Sequence[Utterance]) -> list[tuple[int, int]]:
    """Return the (size, mtime_ns) of each audio file of `utterances`, for use in a step's fingerprint."""
    stat_results = (path.stat() for path in iterate_audio_files(utterances))
    return [(stat_result.st_size, stat_result.st_mtime_ns) for stat_result in stat_results]
