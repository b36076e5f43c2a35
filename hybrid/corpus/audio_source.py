"""Opening the source of a recording: a file, an entry of a Kaldi archive, or the output of a command."""

import io
import os
import re
import shlex
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from hybrid.corpus.audio_file import ArrayAudioFile, AudioError, AudioFile
from hybrid.corpus.sndfile_backend import open_with_sndfile
from hybrid.corpus.utterance import Recording, split_archive_location
from hybrid.execution.worker_cache import cache_per_step

if TYPE_CHECKING:
    from hybrid.corpus.ffmpeg_backend import DecodedAudio

_MERGE_COMMAND_PATTERN = re.compile(r"sox -M (?P<paths>.+) -t wav - \|")
_RIFF_HEADER_BYTES = 8


def open_audio_source(recording: Recording) -> AudioFile:
    """Open the audio of `recording`. The caller must close it. Raise AudioError if it is unreadable."""
    source = recording.source
    try:
        if merged_paths := _parse_merge_command(source):
            return _MergedAudioFile(merged_paths)
        if recording.is_command:
            audio_file = _open_encoded_bytes(_run_audio_command(source.removesuffix("|")), source)
            audio_file.is_truncated = False  # a program that writes to a pipe cannot correct its header
            return audio_file
        if archive_location := split_archive_location(source):
            return _open_encoded_bytes(_read_archive_entry(*archive_location), source)
        return _open_file(Path(source))
    except OSError as error:
        raise AudioError(f"cannot read {source} ({error.strerror}).") from None


def _open_file(path: Path) -> AudioFile:
    if audio_file := open_with_sndfile(path, str(path)):
        return audio_file
    stat_result = path.stat()
    return _get_lazy_decoder(path, str(path), stat_result.st_size, stat_result.st_mtime_ns).open()


def _open_encoded_bytes(content: bytes, name: str) -> AudioFile:
    return open_with_sndfile(io.BytesIO(content), name) or _get_lazy_decoder(content, name).open()


class _LazyDecoder:
    """Decodes `source`, a path or the encoded bytes, with FFmpeg, once for all the threads that open it."""

    def __init__(self, source: Path | bytes, name: str) -> None:
        self._source = source
        self._name = name
        self._lock = threading.Lock()
        self._decoded_audio: DecodedAudio | None = None

    def open(self) -> AudioFile:
        """Return a reader of the decoded samples, with its own read position."""
        from hybrid.corpus.ffmpeg_backend import decode_audio  # PyAV is slow to import

        with self._lock:
            if self._decoded_audio is None:
                with self._open_source() as file:
                    self._decoded_audio = decode_audio(file, self._name)
        return ArrayAudioFile(*self._decoded_audio)

    def _open_source(self) -> BinaryIO:
        return self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source)


@cache_per_step  # the segments of a recording are read consecutively
def _get_lazy_decoder(source: Path | bytes, name: str, *_file_version: int) -> _LazyDecoder:
    """Return the shared decoder of `source`. `_file_version` is part of the cache key only."""
    return _LazyDecoder(source, name)


@cache_per_step
def _run_audio_command(command: str) -> bytes:
    """Run the shell `command` of a piped wav.scp entry, and return its standard output."""
    process = subprocess.run(command, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    if process.returncode != 0:
        last_error_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AudioError(f"the command '{command}' failed ({last_error_line}). Fix it in wav.scp.")
    return process.stdout


def _read_archive_entry(path: Path, offset: int) -> bytes:
    """Return the WAV file at byte `offset` of the Kaldi archive `path`, as `wav-copy` writes them."""
    with path.open("rb") as file:
        remaining_bytes = max(0, os.fstat(file.fileno()).st_size - offset)
        if remaining_bytes > 0:
            file.seek(offset)
        header = file.read(min(_RIFF_HEADER_BYTES, remaining_bytes))
        if not header.startswith(b"RIFF"):
            raise AudioError(f"{path} has no WAV data at offset {offset}. Write wav.scp again with wav-copy.")
        return header + file.read(min(int.from_bytes(header[4:], "little"), remaining_bytes))


def format_merge_command(paths: Sequence[str]) -> str:
    """Return the wav.scp source of a recording whose channels are in the files `paths`, which are absolute.

    Kaldi runs this command with sox. `open_audio_source` reads the files directly, and needs no sox.
    """
    return f"sox -M {shlex.join(paths)} -t wav - |"


def _parse_merge_command(source: str) -> list[Path] | None:
    """Return the files of `source` if it is a result of `format_merge_command`, and otherwise None."""
    command_match = _MERGE_COMMAND_PATTERN.fullmatch(source)
    if command_match is None:
        return None
    try:
        names = shlex.split(command_match["paths"])
    except ValueError:
        return None
    is_plain = format_merge_command(names) == source and all(name.startswith("/") for name in names)
    return [Path(name) for name in names] if is_plain else None


class _MergedAudioFile(AudioFile):
    """The channels of the files `paths`, concatenated. Shorter files are zero-padded, as by sox."""

    def __init__(self, paths: Sequence[Path]) -> None:
        with ExitStack() as exit_stack:
            self._files = [exit_stack.enter_context(closing(_open_file(path))) for path in paths]
            if len({file.samplerate for file in self._files}) > 1:
                raise AudioError(f"{', '.join(map(str, paths))} have different sample rates. Resample them.")
            self._exit_stack = exit_stack.pop_all()
        super().__init__(
            samplerate=self._files[0].samplerate,
            frames=max(file.frames for file in self._files),
            channels=sum(file.channels for file in self._files),
            is_truncated=any(file.is_truncated for file in self._files),
        )

    def seek(self, sample_index: int) -> None:
        for file in self._files:
            file.seek(min(sample_index, file.frames))

    def read(self, sample_count: int) -> np.ndarray:
        blocks = [file.read(sample_count) for file in self._files]
        length = max(map(len, blocks))
        return np.hstack([np.pad(block, ((0, length - len(block)), (0, 0))) for block in blocks])

    def close(self) -> None:
        self._exit_stack.close()
