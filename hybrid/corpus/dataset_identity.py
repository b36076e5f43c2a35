"""Descriptions of a dataset that do not depend on where its audio is stored, for step keys."""

import filecmp
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hybrid.corpus.datadir import KaldiTextTable, read_data_dir
from hybrid.corpus.utterance import Utterance


def describe_utterances(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return `utterances` without the paths of their audio files, whose contents a step lists as inputs.

    A source that is not a plain file, such as a command, is kept.
    """
    recordings = {}
    for recording in dict.fromkeys(utterance.recording for utterance in utterances):
        is_file = not recording.is_command and Path(recording.source).is_file()
        recordings[recording] = replace(recording, source="") if is_file else recording
    return [replace(utterance, recording=recordings[utterance.recording]) for utterance in utterances]


def find_previous_sources(previous_directory: Path, directory: Path) -> dict[str, str] | None:
    """Map the sources of the data directory `directory` to those of `previous_directory`.

    The audio of `previous_directory` need not exist any longer. The result is None unless the two directories
    differ only in the location of their audio.
    """
    previous_sources_by_id = KaldiTextTable(previous_directory / "wav.scp").values
    sources_by_id = KaldiTextTable(directory / "wav.scp").values
    if previous_sources_by_id.keys() != sources_by_id.keys():
        return None
    with tempfile.TemporaryDirectory() as relocated_directory:
        for path in previous_directory.iterdir():
            if path.is_file() and path.name != "wav.scp":
                Path(relocated_directory, path.name).symlink_to(path.absolute())
        Path(relocated_directory, "wav.scp").symlink_to(directory.absolute() / "wav.scp")
        if read_data_dir(Path(relocated_directory)) != read_data_dir(directory):
            return None
    previous_sources = {}
    for recording_id, source in sources_by_id.items():
        previous_source = previous_sources_by_id[recording_id]
        if previous_source != source and not _is_same_audio(Path(previous_source), Path(source)):
            return None
        previous_sources[source] = previous_source
    return previous_sources


def _is_same_audio(previous_path: Path, path: Path) -> bool:
    """Return whether `path` is a copy of `previous_path` or, if that no longer exists, has its name."""
    if not path.is_file():
        return False
    if previous_path.is_file():
        return filecmp.cmp(previous_path, path, shallow=False)
    return previous_path.name == path.name
