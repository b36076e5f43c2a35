"""Converting the rows of a CSV or JSON manifest to utterances."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hybrid.core.errors import FileError
from hybrid.corpus.audio import read_duration_s
from hybrid.corpus.audio_file import AudioError
from hybrid.corpus.datadir import ErrorHandler, is_valid_segment, split_transcript
from hybrid.corpus.manifest_columns import TIME_FIELDS, ManifestColumns, is_time_value, parse_time_s
from hybrid.corpus.utterance import Recording, Utterance, normalize_id

_DURATION_TOLERANCE_S = 0.5  # a manifest may round the duration of a whole file by this much


@dataclass(frozen=True)
class ManifestTable:
    """A parsed manifest.

    Attributes:
        path: The manifest file.
        columns: The meaning of its columns.
        rows: The cells of each row, by line number.
        is_comma_ambiguous: Whether a comma in a number may be a thousands separator.
        duration_is_limit: Whether a duration without a start selects the beginning of a file, as in NeMo.
    """

    path: Path
    columns: ManifestColumns
    rows: Mapping[int, Sequence[str]]
    is_comma_ambiguous: bool = False
    duration_is_limit: bool = False

    def get_cell(self, line_number: int, field_name: str) -> str:
        """Return the value of `field_name` at `line_number`, or an empty string if it has no column."""
        index = self.columns.indices.get(field_name)
        return "" if index is None else self.rows[line_number][index]

    def get_column(self, index: int) -> list[str]:
        """Return the nonempty cells of the column `index`."""
        return [cells[index] for cells in self.rows.values() if index < len(cells) and cells[index]]

    def is_time_column(self, index: int) -> bool:
        """Return whether the column `index` has values, all of which could be times."""
        cells = self.get_column(index)
        return bool(cells) and all(map(is_time_value, cells))


def convert_rows(table: ManifestTable, on_error: ErrorHandler) -> list[Utterance]:
    """Return the utterances of `table`, sorted by id. Invalid rows are passed to `on_error`.

    A row without an id takes its recording's id, followed by its start time in milliseconds if several rows
    use that recording. A row without a speaker is its own speaker.
    """
    _reject_ambiguous_columns(table)
    utterances_by_line: dict[int, Utterance] = {}
    for line_number in table.rows:
        try:
            utterances_by_line[line_number] = _parse_row(table, line_number)
        except FileError as error:
            on_error(error)
    if not utterances_by_line:
        raise FileError(table.path, None, "no row names an audio file. List at least one utterance.")
    _reject_shared_recordings_without_times(table, utterances_by_line)

    row_counts = Counter(utterance.recording for utterance in utterances_by_line.values())
    unique_recordings = _disambiguate_recording_ids(table.path, set(row_counts))
    line_numbers_by_id: dict[str, int] = {}
    utterances = []
    for line_number, utterance in utterances_by_line.items():
        recording = unique_recordings[utterance.recording]
        utterance_id = utterance.id or recording.id
        if not utterance.id and row_counts[utterance.recording] > 1:
            utterance_id += f"-{round(1000 * utterance.start_s):08d}"
        if utterance_id in line_numbers_by_id:
            message = f"'{utterance_id}' is already on line {line_numbers_by_id[utterance_id]}."
            on_error(
                FileError(table.path, line_number, f"{message} Give each row a unique id.", utterance_id)
            )
            continue
        line_numbers_by_id[utterance_id] = line_number
        speaker = utterance.speaker or utterance_id
        utterances.append(replace(utterance, id=utterance_id, recording=recording, speaker=speaker))
    return sorted(utterances, key=lambda utterance: utterance.id)


def _reject_ambiguous_columns(table: ManifestTable) -> None:
    """Raise FileError if `table` has values for a field that it uses in one of its `ambiguous_indices`."""
    columns = table.columns
    for field_name, index in columns.ambiguous_indices.items():
        hint = f"If it is the {field_name}, name it '{field_name}'"
        if field_name in TIME_FIELDS:
            is_needed = field_name == "start" or "end" not in columns.indices
            if field_name == "duration" and "start" not in columns.indices:
                is_needed = False
            if not is_needed or not table.is_time_column(index):
                continue
            hint += f" and give it in seconds, or name it '{field_name}_ms'"
        elif not table.get_column(index) or (field_name == "text" and table.is_time_column(index)):
            continue
        message = f"the column '{columns.names[index]}' is not understood. {hint}. Otherwise remove it."
        raise FileError(table.path, None, message)


def _reject_shared_recordings_without_times(
    table: ManifestTable, utterances: Mapping[int, Utterance]
) -> None:
    """Raise FileError if `utterances` share a recording and their spans are ambiguous.

    That is the case if `table` has unassigned numeric columns, or different starts without ends.
    A `table` with a start column and an end or duration column is always accepted.
    """
    columns = table.columns
    if "start" in columns.indices and {"end", "duration"} & columns.indices.keys():
        return
    unknown_names = [
        f"'{name}'"
        for index, name in enumerate(columns.names)
        if index not in columns.indices.values() and table.is_time_column(index)
    ]
    first_lines: dict[Recording, int] = {}
    for line_number, utterance in utterances.items():
        first_line = first_lines.setdefault(utterance.recording, line_number)
        if first_line != line_number and unknown_names:
            message = (
                f"line {first_line} has the same audio file, and these numeric columns are not understood: "
                f"{', '.join(unknown_names)}. Name the times 'start' and 'end', or remove the columns."
            )
            raise FileError(table.path, line_number, message)
        if utterances[first_line].start_s != utterance.start_s:
            message = (
                f"line {first_line} has the same audio file, and no column has the end times. "
                "Add an 'end' or 'duration' column."
            )
            raise FileError(table.path, line_number, message)


def _disambiguate_recording_ids(path: Path, recordings: set[Recording]) -> dict[Recording, Recording]:
    """Map each of `recordings` to one with a unique id. If any file names collide, ids are relative paths."""
    if len({recording.id for recording in recordings}) == len(recordings):
        return {recording: recording for recording in recordings}
    common_directory = os.path.commonpath([recording.source for recording in recordings])
    recordings_by_id: dict[str, Recording] = {}
    for recording in sorted(recordings, key=lambda recording: recording.source):
        relative_stem = Path(recording.source).relative_to(common_directory).with_suffix("")
        recording_id = normalize_id("-".join(relative_stem.parts))
        if recording_id in recordings_by_id:
            message = f"two audio files would have the id '{recording_id}'. Rename {recording.source}."
            raise FileError(path, None, message)
        recordings_by_id[recording_id] = recording
    return {
        recording: replace(recording, id=recording_id) for recording_id, recording in recordings_by_id.items()
    }


def _parse_row(table: ManifestTable, line_number: int) -> Utterance:
    """Return the utterance at `line_number` of `table`. A missing id or speaker is an empty string."""
    audio_path = _resolve_audio_path(table.path, line_number, table.get_cell(line_number, "audio"))
    times_s = _parse_times(table, line_number)
    has_text = "text" in table.columns.indices
    utterance = Utterance(
        id=normalize_id(table.get_cell(line_number, "id")),
        recording=Recording.from_file(normalize_id(audio_path.stem), audio_path),
        speaker=normalize_id(table.get_cell(line_number, "speaker")),
        words=split_transcript(table.get_cell(line_number, "text")) if has_text else None,
    )
    start_s = times_s.get("start", 0.0)
    end_s = times_s.get("end", -1)
    if "end" not in times_s and "duration" in times_s:
        duration_s = times_s["duration"]
        if "start" in times_s or (table.duration_is_limit and _is_longer_than(utterance, duration_s)):
            end_s = start_s + duration_s
    if not is_valid_segment(start_s, end_s):
        message = f"the segment runs from {start_s:g} to {end_s:g} s. Use times with 0 <= start < end."
        raise FileError(table.path, line_number, message)
    return replace(utterance, start_s=start_s, end_s=None if end_s == -1 else end_s)


def _parse_times(table: ManifestTable, line_number: int) -> dict[str, float]:
    """Return the times at `line_number` of `table` in seconds, by field name.

    The duration is parsed only if the row has no end, and it has a start or `table.duration_is_limit` is set.
    """
    times_s: dict[str, float] = {}
    for field_name in TIME_FIELDS:
        text = table.get_cell(line_number, field_name)
        needs_duration = "end" not in times_s and ("start" in times_s or table.duration_is_limit)
        if not text or (field_name == "duration" and not needs_duration):
            continue
        column_name = table.columns.names[table.columns.indices[field_name]]
        try:
            times_s[field_name] = parse_time_s(text, column_name, is_comma_ambiguous=table.is_comma_ambiguous)
        except ValueError as error:
            raise FileError(table.path, line_number, str(error)) from None
    return times_s


def _is_longer_than(utterance: Utterance, duration_s: float) -> bool:
    """Return whether `utterance` exceeds the positive `duration_s` by more than `_DURATION_TOLERANCE_S`.

    Audio whose duration cannot be read counts as longer.
    """
    try:
        return duration_s > 0 and read_duration_s(utterance) > duration_s + _DURATION_TOLERANCE_S
    except AudioError:  # such as a recording above the length limit; others fail again when they are read
        return duration_s > 0


def _resolve_audio_path(path: Path, line_number: int, audio_name: str) -> Path:
    """Find `audio_name` relative to the manifest `path`, Common Voice's `clips`, or the working directory."""
    if not audio_name:
        raise FileError(path, line_number, "this row names no audio file. Add one, or remove the row.")
    for name in (audio_name, audio_name.replace("\\", "/")):  # a manifest may come from Windows
        for directory in (path.parent, path.parent / "clips", Path()):
            if (directory / name).is_file():
                return directory / name
    message = f"there is no file '{audio_name}'. A relative path starts from this manifest's directory."
    raise FileError(path, line_number, message)
