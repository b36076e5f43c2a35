"""Kaldi data directories: wav.scp, text, utt2spk, segments, reco2channel and reco2file_and_channel."""

import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn

from hybrid.core.errors import FileError, HybridError
from hybrid.core.text_io import read_lines, split_words, write_lines
from hybrid.corpus.nist_marks import is_ignored_segment, to_training_words
from hybrid.corpus.special_tokens import RESERVED_SYMBOLS, SENTENCE_END, SENTENCE_START
from hybrid.corpus.utterance import (
    Recording,
    Utterance,
    group_by_speaker,
    normalize_id,
    split_archive_location,
)

ErrorHandler = Callable[[FileError], None]

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")  # other than whitespace
_CHANNEL_NAMES = ("A", "B")  # the only ones that Kaldi accepts in reco2file_and_channel, besides "1"

log = logging.getLogger(__name__)


def raise_error(error: FileError) -> NoReturn:
    """Raise `error`. This is the default ErrorHandler, which stops at the first invalid entry."""
    raise error


def split_transcript(text: str) -> tuple[str, ...]:
    """Split `text` into interned words, without control characters or Sphinx's `<s>` and `</s>`."""
    words = split_words(_CONTROL_CHARACTER_PATTERN.sub("", text))
    return tuple(sys.intern(word) for word in words if word not in (SENTENCE_START, SENTENCE_END))


def is_valid_segment(start_s: float, end_s: float) -> bool:
    """Return whether the times are finite and `0 <= start_s < end_s`. -1 is the end of the recording."""
    return 0 <= start_s < math.inf and (end_s == -1 or start_s < end_s < math.inf)


class KaldiTextTable:
    """The `key value` lines of the text file `path`. Errors, such as a duplicate key, go to `on_error`.

    Attributes:
        path: The file that was read.
        values: The rest of each line, by key, in file order.
    """

    def __init__(self, path: Path, on_error: ErrorHandler = raise_error) -> None:
        self.path = path
        self.values: dict[str, str] = {}
        self._on_error = on_error
        self._line_numbers: dict[str, int] = {}
        for line_number, line in read_lines(path):
            fields = line.split(maxsplit=1)
            (key,) = split_words(fields[0])  # normalizes the key to NFC
            if key in self.values:
                message = (
                    f"'{key}' is already on line {self._line_numbers[key]}. Give each entry a unique id."
                )
                on_error(FileError(path, line_number, message, key))
            else:
                self.values[key] = fields[1] if len(fields) > 1 else ""
                self._line_numbers[key] = line_number

    def report_error(self, key: str, message: str) -> None:
        """Pass a FileError with `message` and the line number of `key` to the error handler."""
        self._on_error(FileError(self.path, self._line_numbers[key], message, key))

    def require_keys_in(self, other: KaldiTextTable) -> None:
        """Report an error for each key of this table that `other` lacks."""
        for key in self.values:
            if key not in other.values:
                message = f"'{key}' is missing from {other.path}. Add it there, or remove this line."
                self.report_error(key, message)

    def parse_transcripts(self) -> dict[str, tuple[str, ...]]:
        """Return each value split into words, by key."""
        return {key: split_transcript(value) for key, value in self.values.items()}


class _Segment(NamedTuple):
    """One line of a segments file. An `end_s` of None is the end of the recording."""

    utterance_id: str
    recording_id: str
    start_s: float = 0.0
    end_s: float | None = None
    channel: int | None = None


def read_data_dir(directory: Path, on_error: ErrorHandler = raise_error) -> list[Utterance]:
    """Return the utterances of the Kaldi data directory `directory`, sorted by id.

    `on_error` is called with the FileError of each invalid entry. If it returns, reading continues.
    Without utt2spk, each utterance is its own speaker.
    """
    if not (directory / "wav.scp").is_file():
        message = "no such file. A data directory lists its audio there, as 'id path' lines."
        raise FileError(directory / "wav.scp", None, message)
    wav_scp = KaldiTextTable(directory / "wav.scp", on_error)
    segments_table = _read_optional_table(directory / "segments", on_error)
    text_table = _read_optional_table(directory / "text", on_error)
    utt2spk = _read_optional_table(directory / "utt2spk", on_error)
    reco2file_and_channel = _read_optional_table(directory / "reco2file_and_channel", on_error)
    reco2channel = _read_optional_table(directory / "reco2channel", on_error)

    utterance_table = segments_table or wav_scp
    if not utterance_table.values:
        raise FileError(utterance_table.path, None, "the file is empty. List at least one utterance.")
    for table in (text_table, utt2spk):
        if table is not None:
            table.require_keys_in(utterance_table)
            utterance_table.require_keys_in(table)

    recordings = dict(_read_recordings(wav_scp, reco2channel))
    if reco2file_and_channel:
        _attach_ctm_locations(recordings, reco2file_and_channel)
    transcripts = _read_transcripts(text_table) if text_table else {}
    speakers = dict(_read_speakers(utt2spk)) if utt2spk else {}
    if segments_table:
        segments = list(_read_segments(segments_table, wav_scp))
    else:
        segments = [_Segment(recording_id, recording_id) for recording_id in recordings]
    return [
        Utterance(
            id=utterance_id,
            recording=_select_channel(recordings, recording_id, channel),
            speaker=speakers.get(utterance_id, utterance_id),
            words=transcripts.get(utterance_id),
            start_s=start_s,
            end_s=end_s,
        )
        for utterance_id, recording_id, start_s, end_s, channel in sorted(segments)
        if recording_id in recordings and (text_table is None or utterance_id in transcripts)
    ]


def read_transcribed_data_dir(directory: Path) -> list[Utterance]:
    """Return the utterances of the data directory `directory`. Raise FileError if it has no text file.

    The transcripts are those to train on: NIST's marks are resolved, and ignored segments are omitted.
    """
    utterances = read_data_dir(directory)
    if utterances[0].words is None:
        message = "no such file. Write the transcripts there, as 'id words' lines."
        raise FileError(directory / "text", None, message)
    return [
        replace(utterance, words=to_training_words(utterance.words or ()))
        for utterance in utterances
        if not is_ignored_segment(utterance.words or ())
    ]


def _read_optional_table(path: Path, on_error: ErrorHandler) -> KaldiTextTable | None:
    return KaldiTextTable(path, on_error) if path.exists() else None


def _read_recordings(
    wav_scp: KaldiTextTable, reco2channel: KaldiTextTable | None
) -> Iterator[tuple[str, Recording]]:
    """Yield the id and the recording of each valid entry of `wav_scp`, and report the invalid ones."""
    for recording_id, source in wav_scp.values.items():
        channel = None
        if reco2channel and recording_id in reco2channel.values:
            channel_text = reco2channel.values[recording_id]
            if not channel_text.isdecimal():
                message = (
                    f"'{channel_text}' is not a channel index. Write 'recording-id index', starting at 0."
                )
                reco2channel.report_error(recording_id, message)
                continue
            channel = int(channel_text)
        if not source:
            wav_scp.report_error(recording_id, f"'{recording_id}' has no audio. Write 'id path'.")
        elif source.endswith("|"):
            yield recording_id, Recording(recording_id, source, channel)
        elif Path(source).is_file():
            yield recording_id, Recording.from_file(recording_id, Path(source), channel)
        elif archive_location := split_archive_location(source):
            archive_path, offset = archive_location
            yield recording_id, Recording.from_file(recording_id, f"{archive_path}:{offset}", channel)
        else:
            message = f"there is no file {source}. A relative path starts from the current directory."
            wav_scp.report_error(recording_id, message)


def _attach_ctm_locations(recordings: dict[str, Recording], table: KaldiTextTable) -> None:
    """Set the `ctm_location` of `recordings` from the reco2file_and_channel `table`."""
    for recording_id, value in table.values.items():
        fields = split_words(value)
        if len(fields) != 2:
            table.report_error(recording_id, "expected 'recording-id file channel', such as 'sw1-A sw1 A'.")
        elif recording_id in recordings:
            recordings[recording_id] = replace(recordings[recording_id], ctm_location=(fields[0], fields[1]))


def _select_channel(recordings: Mapping[str, Recording], recording_id: str, channel: int | None) -> Recording:
    """Return `recordings[recording_id]` or, if `channel` selects another channel, a copy with a new id."""
    recording = recordings[recording_id]
    if channel is None or channel == recording.channel:
        return recording
    channel_id = f"{recording_id}-{channel}"
    while channel_id in recordings:
        channel_id += "_"
    file_name = recording.ctm_location[0] if recording.ctm_location else recording_id
    ctm_location = (file_name, _CHANNEL_NAMES[channel]) if channel < len(_CHANNEL_NAMES) else None
    return Recording(channel_id, recording.source, channel, ctm_location)


def _read_transcripts(text_table: KaldiTextTable) -> dict[str, tuple[str, ...]]:
    """Return the transcripts of `text_table`, and report those that contain a reserved symbol."""
    transcripts = text_table.parse_transcripts()
    for utterance_id, words in transcripts.items():
        if symbol := next((word for word in words if word in RESERVED_SYMBOLS), None):
            text_table.report_error(utterance_id, f"'{symbol}' is reserved and cannot be a word. Remove it.")
    return transcripts


def _read_speakers(utt2spk: KaldiTextTable) -> Iterator[tuple[str, str]]:
    """Yield the utterance id and speaker id of each valid entry of `utt2spk`, and report invalid ones."""
    for utterance_id, speaker in utt2spk.values.items():
        if len(speaker.split()) == 1:
            yield utterance_id, sys.intern(normalize_id(speaker))
        else:
            message = "expected 'utterance-id speaker-id', with no spaces inside either."
            utt2spk.report_error(utterance_id, message)


def _read_segments(segments_table: KaldiTextTable, wav_scp: KaldiTextTable) -> Iterator[_Segment]:
    """Yield the valid entries of `segments_table`, and report the invalid ones."""
    for utterance_id, value in segments_table.values.items():
        try:
            recording_id, start_text, end_text, *channel_fields = split_words(value)
            start_s = float(start_text)
            end_s = float(end_text)
            channel = _parse_channel(channel_fields)
        except ValueError:
            message = (
                "expected 'utterance-id recording-id start end [channel]', in seconds and from channel 0."
            )
            segments_table.report_error(utterance_id, message)
            continue
        if recording_id not in wav_scp.values:
            message = f"recording '{recording_id}' is missing from {wav_scp.path}. Add it there."
            segments_table.report_error(utterance_id, message)
        elif not is_valid_segment(start_s, end_s):
            message = f"the segment runs from {start_text} to {end_text}. Use times with 0 <= start < end."
            segments_table.report_error(utterance_id, message)
        else:
            yield _Segment(utterance_id, recording_id, start_s, None if end_s == -1 else end_s, channel)


def _parse_channel(fields: list[str]) -> int | None:
    """Parse the `fields` after a segment's end time, which are empty or one channel index."""
    if not fields:
        return None
    if len(fields) > 1 or not fields[0].isdecimal():
        raise ValueError(f"{fields} is not a channel index")
    return int(fields[0])


def write_table(path: Path, rows: Mapping[str, Iterable[str]]) -> None:
    """Write one `key field...` line for each of `rows` to `path`, sorted by key."""
    write_lines(path, (" ".join([key, *rows[key]]) for key in sorted(rows)))


def write_data_dir(directory: str | Path, utterances: Sequence[Utterance]) -> None:
    """Write `utterances` as the Kaldi data directory `directory`, with each file sorted as Kaldi requires.

    Empty tables are omitted, and so is segments if each utterance is a whole recording with the same id.
    The audio is not copied: wav.scp refers to each recording's `source`.

    Kaldi requires utterance ids to sort as their speaker ids do. If they do not, they get the speaker id as a
    prefix, with a warning, and utt2uniq maps the new ids to the original ones.

    Raises:
        HybridError: If an id is empty, contains whitespace or is ambiguous, or if `words` is a string.
        FileError: If `directory` already has an omitted table, which would contradict the new ones.
    """
    from hybrid.corpus.kaldi_conformance import resolve_end_time, sort_ids_by_speaker  # imports soundfile

    directory = Path(directory)
    _validate_utterances(utterances)
    needs_segments = not all(map(_is_whole_recording, utterances))
    original_ids = [utterance.id for utterance in utterances]
    utterances = sort_ids_by_speaker(utterances)
    utt2uniq = {}
    if original_ids != [utterance.id for utterance in utterances]:
        utt2uniq = {
            utterance.id: [old_id] for utterance, old_id in zip(utterances, original_ids, strict=True)
        }
        log.warning(
            "Kaldi requires utterance ids to sort by speaker, so they get a speaker prefix, as in %s. "
            "utt2uniq lists the original ids.",
            next(new_id for new_id, (old_id,) in utt2uniq.items() if new_id != old_id),
        )
        if not needs_segments:
            utterances = [_rename_recording(utterance) for utterance in utterances]
    recordings = {utterance.recording for utterance in utterances}
    tables: dict[str, Mapping[str, Iterable[str]]] = {
        "wav.scp": {recording.id: [recording.source] for recording in recordings},
        "reco2channel": {
            recording.id: [str(recording.channel)]
            for recording in recordings
            if recording.channel is not None
        },
        "text": {utterance.id: utterance.words for utterance in utterances if utterance.words is not None},
        "segments": {},
        "reco2file_and_channel": {},
        "utt2uniq": utt2uniq,
        "utt2spk": {utterance.id: [utterance.speaker] for utterance in utterances},
        "spk2utt": {
            group[0].speaker: [utterance.id for utterance in group] for group in group_by_speaker(utterances)
        },
    }
    if any(recording.ctm_location for recording in recordings):
        tables["reco2file_and_channel"] = {
            recording.id: _get_ctm_location(recording) for recording in recordings
        }
    if needs_segments:
        tables["segments"] = {
            utterance.id: [utterance.recording.id, str(utterance.start_s), str(resolve_end_time(utterance))]
            for utterance in utterances
        }
    for name, table in tables.items():
        if not table and (directory / name).exists():
            message = "this file would not match the new utterances. Remove it, or use another directory."
            raise FileError(directory / name, None, message)
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if table:
            write_table(directory / name, table)


def _get_ctm_location(recording: Recording) -> tuple[str, str]:
    """Return the entry of `recording` in reco2file_and_channel, which must list every recording."""
    return recording.ctm_location or (recording.id, "B" if recording.channel == 1 else "1")


def _rename_recording(utterance: Utterance) -> Utterance:
    """Give the recording of `utterance` the utterance's id. CTM lines keep the original recording id."""
    recording = utterance.recording
    return replace(
        utterance, recording=replace(recording, id=utterance.id, ctm_location=_get_ctm_location(recording))
    )


def _validate_utterances(utterances: Sequence[Utterance]) -> None:
    """Raise HybridError if `utterances` would not be read back unchanged from Kaldi's tables."""
    utterances_by_id: dict[str, Utterance] = {}
    recordings_by_id: dict[str, Recording] = {}
    for utterance in utterances:
        recording = utterance.recording
        ids = {"id": utterance.id, "speaker": utterance.speaker, "recording.id": recording.id}
        for field_name, value in ids.items():
            if not isinstance(value, str) or value.split() != [value]:
                raise HybridError(
                    f"utterance {utterance.id!r} has {field_name} {value!r}. "
                    "Use a nonempty string without whitespace."
                )
        if isinstance(utterance.words, str):
            raise HybridError(
                f"utterance {utterance.id!r} has the string {utterance.words!r} as words. Use a tuple."
            )
        if utterances_by_id.setdefault(utterance.id, utterance) != utterance:
            raise HybridError(f"two utterances have the id '{utterance.id}'. Give each a unique id.")
        if recordings_by_id.setdefault(recording.id, recording) != recording:
            raise HybridError(f"two recordings have the id '{recording.id}'. Give each a unique id.")


def _is_whole_recording(utterance: Utterance) -> bool:
    return utterance.id == utterance.recording.id and utterance.start_s == 0 and utterance.end_s is None
