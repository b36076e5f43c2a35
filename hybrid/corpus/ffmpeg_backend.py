"""Decoding compressed audio, and the audio of video files, with FFmpeg through PyAV.

The headers of such files may give no length or an estimated one, and seeking in them is not sample-accurate.
So the whole stream is decoded once, to an anonymous temporary file that is then memory-mapped.
"""

import io
import math
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from hybrid.corpus.audio_file import HEADER_TOLERANCE_S, AudioError, validate_duration, validate_sample_format
from hybrid.corpus.container_checks import has_mp3_length_tag, is_container_truncated

# Playlists and references in a container make FFmpeg open other files or URLs. No protocol has this name.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}
# Formats whose header counts the samples. For others, FFmpeg may estimate the duration.
_EXACT_DURATION_FORMATS = {"ape", "flac", "nistsphere", "tta", "wv"}
# A jump in the timestamps within this range is filled with silence, so that later times stay the file's.
_MIN_GAP_S = 0.1
_MAX_GAP_S = 600
_MAX_VORBIS_BLOCK_SAMPLES = 4096


class DecodedAudio(NamedTuple):
    """A decoded stream. `samples` is int16 or float32, shape (time, channels)."""

    samples: np.ndarray
    rate_hz: int
    is_truncated: bool


class _StreamDecoder:
    """Decodes the audio `stream` of `container`.

    Attributes:
        undecodable_s: The total duration of the audio packets that failed to decode.
    """

    def __init__(self, container: InputContainer, stream: av.AudioStream) -> None:
        self._container = container
        self._stream = stream
        self.undecodable_s = 0.0

    def iterate_frames(self) -> Iterator[av.AudioFrame]:
        """Yield the decoded frames. A damaged packet is skipped, and a damaged container ends the stream."""
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from self._stream.decode(packet)
                except av.FFmpegError:
                    self.undecodable_s += float((packet.duration or 0) * (packet.time_base or 0))
        except av.FFmpegError:
            self.undecodable_s = math.inf


class _PcmWriter:
    """Writes frames to `file` as interleaved PCM, at the rate and channel layout of `first_frame`."""

    def __init__(self, file: BinaryIO, first_frame: av.AudioFrame, use_int16: bool) -> None:
        self._file = file
        self._layout = first_frame.layout
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._expected_time_s: float | None = None
        self.rate_hz = first_frame.sample_rate
        self.channel_count = first_frame.layout.nb_channels
        self.dtype = np.dtype(np.int16 if use_int16 else np.float32)
        self.sample_count = 0

    def write(self, frame: av.AudioFrame) -> None:
        """Append `frame`, after silence for any gap between its timestamp and the previous frame's end."""
        input_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        if self._resampler is None or input_format != self._input_format:  # as in concatenated files
            self.flush()
            sample_format = "s16" if self.dtype == np.int16 else "flt"
            self._resampler = av.AudioResampler(sample_format, self._layout, self.rate_hz)
            self._input_format = input_format
        if frame.time is not None:
            gap_s = 0.0 if self._expected_time_s is None else frame.time - self._expected_time_s
            if _MIN_GAP_S < gap_s < _MAX_GAP_S:
                self._append_silence(round(gap_s * self.rate_hz))
            self._expected_time_s = frame.time + frame.samples / frame.sample_rate
        frame.pts = None
        self._append_frames(self._resampler.resample(frame))

    def flush(self) -> None:
        """Append the samples that the resampler has buffered."""
        if self._resampler is not None:
            self._append_frames(self._resampler.resample(None))
        self._file.flush()

    def _append_silence(self, sample_count: int) -> None:
        """Append `sample_count` zeros, as a hole in the file."""
        self._file.seek(sample_count * self.channel_count * self.dtype.itemsize, io.SEEK_CUR)
        self._file.truncate()
        self.sample_count += sample_count

    def _append_frames(self, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            byte_count = frame.samples * self.channel_count * self.dtype.itemsize
            self._file.write(memoryview(frame.planes[0])[:byte_count])  # the plane may be padded
            self.sample_count += frame.samples


def _open_container(file: BinaryIO) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", container_options=_CONTAINER_OPTIONS)


def has_audio_stream(file: BinaryIO) -> bool:
    """Return whether FFmpeg recognizes `file` and can decode its first audio frame."""
    try:
        with _open_container(file) as container:
            return bool(container.streams.audio) and next(container.decode(audio=0), None) is not None
    except av.FFmpegError:
        return False


def decode_audio(
    file: BinaryIO, name: str, max_duration_s: float = math.inf, max_samples_per_s: float = math.inf
) -> DecodedAudio:
    """Decode the default audio stream of the seekable `file`. FFmpeg can open nothing else.

    Args:
        file: The encoded audio or video.
        name: What error messages call the file.
        max_duration_s: The duration at which decoding stops with AudioTooLongError.
        max_samples_per_s: The limit on the product of the sample rate and the channel count.

    Raises:
        AudioError: If the file has no decodable audio, or exceeds a limit.
    """
    try:
        with _open_container(file) as container, tempfile.TemporaryFile() as pcm_file:
            stream = container.streams.best("audio")
            if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
                raise AudioError(f"{name} has no audio stream that can be decoded. Export it with audio.")
            decoder = _StreamDecoder(container, stream)
            writer = None
            for frame in decoder.iterate_frames():
                validate_sample_format(name, frame.sample_rate, frame.layout.nb_channels, max_samples_per_s)
                writer = writer or _PcmWriter(pcm_file, frame, _fits_int16(stream, frame))
                writer.write(frame)
                validate_duration(name, writer.sample_count / writer.rate_hz, max_duration_s)
            if writer is None or writer.sample_count == 0:
                raise AudioError(f"{name} has no samples: it is empty or truncated. Export it again.")
            writer.flush()
            samples: np.ndarray = np.memmap(
                pcm_file, writer.dtype, "r", shape=(writer.sample_count, writer.channel_count)
            )
            if stream.codec_context.name == "vorbis":
                samples = _trim_end_padding(samples, stream, writer.rate_hz)
            is_damaged = decoder.undecodable_s > HEADER_TOLERANCE_S
            is_truncated = is_damaged or _is_truncated(file, container, stream, len(samples) / writer.rate_hz)
            return DecodedAudio(samples, writer.rate_hz, is_truncated)
    except av.FFmpegError:  # its messages, such as "Invalid data found when processing input", help no user
        raise AudioError(
            f"cannot read {name}: it is truncated or damaged, or has no audio header. Export it again."
        ) from None


def _trim_end_padding(samples: np.ndarray, stream: av.AudioStream, rate_hz: int) -> np.ndarray:
    """Trim `samples` to the duration of `stream`, if the excess is at most `_MAX_VORBIS_BLOCK_SAMPLES`.

    FFmpeg keeps the padding of the last block in short files.
    """
    declared_count = round((stream.duration or 0) * (stream.time_base or 0) * rate_hz)
    has_padding = declared_count > 0 and 0 < len(samples) - declared_count <= _MAX_VORBIS_BLOCK_SAMPLES
    return samples[:declared_count] if has_padding else samples


def _fits_int16(stream: av.AudioStream, frame: av.AudioFrame) -> bool:
    """Return whether int16 suffices: `frame` has at most 16 bits per sample, or `stream` is lossy.

    int16 halves the size of the temporary file.
    """
    return frame.format.bytes <= 2 or not stream.codec_context.codec.lossless


def _is_truncated(
    file: BinaryIO, container: InputContainer, stream: av.AudioStream, decoded_s: float
) -> bool:
    """Return whether `file` declares more data than it has, or more audio than `decoded_s` seconds."""
    format_name = container.format.name.partition(",")[0]
    if is_container_truncated(file, format_name):
        return True
    has_exact_duration = (
        has_mp3_length_tag(file) if format_name == "mp3" else format_name in _EXACT_DURATION_FORMATS
    )
    if not has_exact_duration or not stream.duration or not stream.time_base:
        return False
    return decoded_s + HEADER_TOLERANCE_S < stream.duration * stream.time_base
