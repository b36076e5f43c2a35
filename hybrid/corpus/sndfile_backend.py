"""Reading PCM and FLAC files with libsndfile, which seeks in them without decoding the whole file."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from hybrid.corpus.audio_file import AudioError, AudioFile
from hybrid.corpus.container_checks import is_size_missing

_UNKNOWN_LENGTH = 1 << 60  # libsndfile reports more frames than this for a FLAC file written to a pipe
_SPHERE_HEADER_BYTES = 1024
# libsndfile treats the rest of a truncated file as the whole, and reports the declared size only in its log.
_LOGGED_SIZES = r" *: (?P<declared>\d+)( \(should be (?P<actual>\d+)\))?$"
_LOGGED_DATA_SIZES_PATTERN = re.compile(r"^ *(data|SSND|BODY|Data Size)" + _LOGGED_SIZES, re.MULTILINE)
_LOGGED_FILE_SIZES_PATTERN = re.compile(r"^(RIFF|riff|FORM)" + _LOGGED_SIZES, re.MULTILINE)
_LOGGED_RF64_FRAMES_PATTERN = re.compile(rb"does not match value from 'ds64' chunk of (\d+)")
_SPHERE_FRAMES_PATTERN = re.compile(rb"^sample_count -i (\d+)", re.MULTILINE)


class SndfileAudioFile(AudioFile):
    """An AudioFile over `sound_file`. `name` identifies it in error messages."""

    def __init__(self, sound_file: soundfile.SoundFile, name: str, is_truncated: bool) -> None:
        super().__init__(sound_file.samplerate, sound_file.frames, sound_file.channels, is_truncated)
        self._sound_file = sound_file
        self._name = name

    def seek(self, sample_index: int) -> None:
        try:
            self._sound_file.seek(sample_index)
        except soundfile.LibsndfileError:
            raise self._make_corrupt_file_error() from None

    def read(self, sample_count: int) -> np.ndarray:
        try:
            return self._sound_file.read(sample_count, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            raise self._make_corrupt_file_error() from None

    def close(self) -> None:
        self._sound_file.close()

    def _make_corrupt_file_error(self) -> AudioError:
        """Return the AudioError that replaces a low-level libsndfile error, such as "lost sync"."""
        return AudioError(f"{self._name} is truncated or damaged. Download or export it again.")


def open_with_sndfile(source: Path | BinaryIO, name: str) -> AudioFile | None:
    """Open `source` if libsndfile can read all of it, and otherwise return None.

    libsndfile stops at an MP3's estimated length and at the end of the first stream of a chained Ogg file,
    and it cannot seek in a FLAC file without a length. Those are left to FFmpeg.
    """
    header = _read_header(source)
    # libsndfile's MP3 decoder prints warnings as soon as it opens a file.
    has_mpeg_sync = len(header) > 1 and header[0] == 0xFF and header[1] >= 0xE0
    if has_mpeg_sync or header.startswith((b"ID3", b"OggS")):
        return None
    try:
        sound_file = soundfile.SoundFile(source)
    except soundfile.LibsndfileError, TypeError:  # TypeError is for a .raw file, which needs a format
        return None
    if sound_file.subtype.startswith("MPEG") or not 0 < sound_file.frames < _UNKNOWN_LENGTH:
        sound_file.close()
        return None
    return SndfileAudioFile(sound_file, name, _is_truncated(sound_file, header))


def _read_header(source: Path | BinaryIO) -> bytes:
    """Return the first bytes of `source`, and rewind it."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return file.read(_SPHERE_HEADER_BYTES)
    source.seek(0)
    header = source.read(_SPHERE_HEADER_BYTES)
    source.seek(0)
    return header


def _is_truncated(sound_file: soundfile.SoundFile, header: bytes) -> bool:
    """Return whether `sound_file`, which starts with `header`, has less audio than it declares."""
    if sound_file.format == "NIST":
        frames_match = _SPHERE_FRAMES_PATTERN.search(header)
    else:
        frames_match = _LOGGED_RF64_FRAMES_PATTERN.search(sound_file.extra_info.encode())
    if frames_match:
        return is_size_missing(int(frames_match[1]), sound_file.frames)
    log_text = sound_file.extra_info
    sizes_match = _LOGGED_DATA_SIZES_PATTERN.search(log_text)
    # Long metadata fills the log before the data chunk, and W64 logs only the mismatch of the file size.
    if sizes_match is None or sound_file.format == "W64":
        sizes_match = _LOGGED_FILE_SIZES_PATTERN.search(log_text)
    if sizes_match is None or sizes_match["actual"] is None:
        return False
    return is_size_missing(int(sizes_match["declared"]), int(sizes_match["actual"]))
