"""The output directory of `hybrid transcribe --out`, in which an interrupted command resumes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hybrid.core.atomic_write import write_atomically
from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_values

_JOURNAL_NAME = ".transcribed.jsonl"


class _JournalEntry(NamedTuple):
    """A file that was written. It is incomplete if some utterances of its recording were unreadable."""

    file_name: str
    input_hash: str
    content_hash: str
    is_complete: bool


class TranscriptDirectory:
    """One file per recording, and a journal of the inputs from which each file was written.

    Args:
        input_hashes: For each recording id, a hash of its audio, the model and the options.
        suffix: The suffix of the files, without a dot.

    Attributes:
        pending_ids: The recordings that have no complete file yet.

    Raises:
        FileError: A recording's file exists, but was not written from the same inputs.
    """

    def __init__(self, directory: Path, input_hashes: Mapping[str, str], suffix: str) -> None:
        self._directory = directory
        self._input_hashes = input_hashes
        self._suffix = suffix
        journal = self._read_journal()
        self.pending_ids = set()
        for recording_id, input_hash in input_hashes.items():
            path = self._get_path(recording_id)
            if not path.exists():
                self.pending_ids.add(recording_id)
                continue
            entry = journal.get(path.name)
            if entry and entry.input_hash == input_hash and entry.is_complete:
                continue  # the user may have edited it since
            if entry is None or entry.is_complete or entry.content_hash != hash_values(path.read_bytes()):
                message = "the file exists and would be overwritten. Remove it, or specify another --out."
                raise FileError(path, None, message)
            self.pending_ids.add(recording_id)
        directory.mkdir(parents=True, exist_ok=True)

    def write_transcript(self, recording_id: str, text: str, is_complete: bool) -> None:
        """Write `text` as the file of `recording_id`. Unless `is_complete`, a rerun replaces it."""
        path = self._get_path(recording_id)
        content = text.encode()
        entry = _JournalEntry(path.name, self._input_hashes[recording_id], hash_values(content), is_complete)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
            with (self._directory / _JOURNAL_NAME).open("a", encoding="utf-8") as journal:
                journal.write("\n" + json.dumps(entry))

    def _get_path(self, recording_id: str) -> Path:
        escaped_id = recording_id.replace("%", "%25").replace("/", "%2F")
        return self._directory / f"{escaped_id}.{self._suffix}"

    def _read_journal(self) -> dict[str, _JournalEntry]:
        """Return the latest entry of each file name. Truncated lines are skipped."""
        path = self._directory / _JOURNAL_NAME
        if not path.exists():
            return {}
        entries = {}
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                entry = _JournalEntry(*json.loads(line))
                entries[entry.file_name] = entry
        return entries
