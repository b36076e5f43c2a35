"""Reading audio from an untrusted file object, such as an HTTP upload."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import soundfile

from hybrid.corpus.audio import make_file_utterance
from hybrid.corpus.audio_file import (
    ArrayAudioFile,
    AudioError,
    AudioFile,
    validate_duration,
    validate_sample_format,
)
from hybrid.corpus.sndfile_backend import open_with_sndfile
from hybrid.corpus.utterance import Utterance

_UPLOAD_NAME = "the file"
_BLOCK_SAMPLES = 1 << 16


def save_upload(file: BinaryIO, path: Path, *, max_duration_s: float, max_samples_per_s: float) -> Utterance:
    """Decode the seekable `file`, in any supported format, to PCM at `path`, and return its utterance.

    The format is detected from the contents alone. Decoding stops at a limit, and reads no other file or URL.

    Args:
        file: The encoded audio or video.
        path: The file to write.
        max_duration_s: The limit on the duration.
        max_samples_per_s: The limit on the product of the sample rate and the channel count.

    Raises:
        AudioTooLongError: If the audio is longer than `max_duration_s`.
        AudioError: If it is unreadable or truncated, or exceeds `max_samples_per_s`.
    """
    with closing(_open_upload(file, max_duration_s, max_samples_per_s)) as audio_file:
        validate_sample_format(_UPLOAD_NAME, audio_file.samplerate, audio_file.channels, max_samples_per_s)
        validate_duration(_UPLOAD_NAME, audio_file.frames / audio_file.samplerate, max_duration_s)
        with soundfile.SoundFile(
            path, "w", audio_file.samplerate, audio_file.channels, "FLOAT", format="RF64"
        ) as output_file:
            while len(block := audio_file.read(_BLOCK_SAMPLES)) > 0:
                output_file.write(block)
            if audio_file.is_truncated or output_file.frames < audio_file.frames:
                duration_s = output_file.frames / audio_file.samplerate
                raise AudioError(
                    f"{_UPLOAD_NAME} is truncated or damaged: only {duration_s:.1f} s of it can be read. "
                    "Upload the complete file."
                )
    return make_file_utterance(path)


def _open_upload(file: BinaryIO, max_duration_s: float, max_samples_per_s: float) -> AudioFile:
    # With a file object, soundfile prints a traceback for each invalid seek that a malformed header causes.
    with tempfile.NamedTemporaryFile() as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
        if audio_file := open_with_sndfile(Path(copy.name), _UPLOAD_NAME):
            return audio_file  # it stays readable after the copy is unlinked
    from hybrid.corpus.ffmpeg_backend import decode_audio  # PyAV is slow to import

    return ArrayAudioFile(*decode_audio(file, _UPLOAD_NAME, max_duration_s, max_samples_per_s))
