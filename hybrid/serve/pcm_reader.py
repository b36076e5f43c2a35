"""Conversion of a WebSocket client's binary messages, raw PCM or WAV, to mono samples."""

import io
from typing import NamedTuple

import numpy as np
import soundfile

from hybrid.core.errors import HybridError

_WAV_SIGNATURES = (b"RIFF", b"RF64")
_COMPRESSED_SIGNATURES = {b"fLaC": "FLAC", b"OggS": "Ogg", b"\x1aE\xdf\xa3": "WebM"}
_SIGNATURE_BYTES = 4
_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER_BYTES = 8
_MAX_WAV_HEADER_BYTES = 1 << 16
_BYTES_PER_SAMPLE = {
    "PCM_U8": 1,
    "ULAW": 1,
    "ALAW": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}


class _SampleFormat(NamedTuple):
    """The encoding of interleaved little-endian samples. `subtype` is libsndfile's name for it."""

    rate_hz: int
    channel_count: int = 1
    subtype: str = "PCM_16"


class PcmReader:
    """Decodes a byte stream that is split at arbitrary offsets.

    A WAV header at the start of the stream sets the sample format. Without one, the stream is 16-bit mono
    PCM at `default_rate_hz`. The sizes in a header are ignored, because a live encoder cannot know them.

    Attributes:
        has_format: Whether enough bytes have arrived to determine `rate_hz`.
    """

    def __init__(self, default_rate_hz: int) -> None:
        self.has_format = False
        self._format = _SampleFormat(default_rate_hz)
        self._pending_bytes = b""  # an incomplete header or frame

    @property
    def rate_hz(self) -> int:
        """The sample rate of the stream."""
        return self._format.rate_hz

    def read_samples(self, message: bytes) -> np.ndarray:
        """Return the samples that `message` completes, as float32 in [-1, 1] with the channels averaged."""
        data = self._pending_bytes + message
        header_size = self._read_header(data)
        if header_size is None:
            self._pending_bytes = data
            return np.empty(0, np.float32)
        self.has_format = True
        rate_hz, channel_count, subtype = self._format
        frame_bytes = channel_count * _BYTES_PER_SAMPLE[subtype]
        end_offset = len(data) - (len(data) - header_size) % frame_bytes
        self._pending_bytes = data[end_offset:]
        if self._format == _SampleFormat(rate_hz):  # the common case, without libsndfile's overhead
            return np.frombuffer(data[header_size:end_offset], "<i2") / np.float32(1 << 15)
        samples, _ = soundfile.read(
            io.BytesIO(data[header_size:end_offset]),
            dtype="float32",
            always_2d=True,
            samplerate=rate_hz,
            channels=channel_count,
            format="RAW",
            subtype=subtype,
            endian="LITTLE",
        )
        return samples.mean(axis=1)

    def _read_header(self, data: bytes) -> int | None:
        """Apply the WAV header that `data` starts with. Return its size, 0 if absent or None if incomplete.

        Browser recorders send a header in every message, so one is also recognized after the first.
        """
        signature = data[:_SIGNATURE_BYTES]
        if not self.has_format:
            if len(signature) < _SIGNATURE_BYTES:
                return None
            if signature in _COMPRESSED_SIGNATURES:
                raise HybridError(
                    f"the stream is in {_COMPRESSED_SIGNATURES[signature]} format. Send PCM or WAV, or "
                    "upload the file to /v1/audio/transcriptions."
                )
        if signature not in _WAV_SIGNATURES:
            return 0
        if len(data) < _RIFF_HEADER_BYTES:
            return None
        if not data.startswith(b"WAVE", _CHUNK_HEADER_BYTES):
            return 0
        header_size = _find_wav_data_offset(data)
        if header_size is None:
            return None
        sample_format = _parse_wav_format(data[:header_size])
        if self.has_format and sample_format.rate_hz != self.rate_hz:
            raise HybridError(
                f"the WAV header has the sample rate {sample_format.rate_hz} Hz, but the stream started at "
                f"{self.rate_hz} Hz. Open a new connection."
            )
        self._format = sample_format
        return header_size


def _find_wav_data_offset(data: bytes) -> int | None:
    """Return the offset of the first sample in the WAV prefix `data`, or None if it has no data chunk yet."""
    offset = _RIFF_HEADER_BYTES
    while offset + _CHUNK_HEADER_BYTES <= len(data):
        if data.startswith(b"data", offset):
            return offset + _CHUNK_HEADER_BYTES
        chunk_size = int.from_bytes(data[offset + _SIGNATURE_BYTES : offset + _CHUNK_HEADER_BYTES], "little")
        offset += _CHUNK_HEADER_BYTES + chunk_size + chunk_size % 2
        if offset > _MAX_WAV_HEADER_BYTES:
            raise HybridError(f"the WAV header has no data chunk in its first {_MAX_WAV_HEADER_BYTES} bytes.")
    return None


def _parse_wav_format(header: bytes) -> _SampleFormat:
    """Return the sample format of `header`, which ends where the samples begin."""
    try:
        info = soundfile.info(io.BytesIO(header))
    except soundfile.LibsndfileError as error:
        raise HybridError(f"cannot read the WAV header: {error.error_string}") from None
    if info.subtype not in _BYTES_PER_SAMPLE:
        raise HybridError(f"the WAV encoding {info.subtype} cannot be streamed. Send PCM samples.")
    return _SampleFormat(info.samplerate, info.channels, info.subtype)
