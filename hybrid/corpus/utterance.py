"""The records of recordings, utterances and alignment items, and grouping of utterances by speaker."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from hybrid.core.batching import split_by_size
from hybrid.core.errors import HybridError
from hybrid.core.text_io import split_words

_ARCHIVE_LOCATION_PATTERN = re.compile(r"(?P<path>.+):(?P<offset>[0-9]+)")


@dataclass(frozen=True, slots=True)
class Recording:
    """An audio source: one entry of Kaldi's wav.scp.

    Attributes:
        id: The recording id.
        source: A file path, `archive:offset` for an entry of a Kaldi archive, or a shell command that writes
            audio to standard output and ends in `|`.
        channel: The 0-based index of the channel to read, or None to downmix all channels.
        ctm_location: The file and channel names for CTM lines, as in Kaldi's reco2file_and_channel. The
            default is `id` and the 1-based channel.
    """

    id: str
    source: str
    channel: int | None = None
    ctm_location: tuple[str, str] | None = None

    @classmethod
    def from_file(cls, recording_id: str, path: str | Path, channel: int | None = None) -> Self:
        """Return the recording of the audio file `path`, with an absolute `source`.

        Raises:
            HybridError: If wav.scp would interpret `path` as a command, or as more than one line.
        """
        source = str(Path(path).absolute())
        if source.endswith("|") or source.splitlines() != [source.strip()]:
            raise HybridError(f"the path {source!r} has a line break, or ends in a space or '|'. Rename it.")
        return cls(recording_id, source, channel)

    @property
    def is_command(self) -> bool:
        """Whether `source` is a shell command."""
        return self.source.endswith("|")


@dataclass(frozen=True, slots=True)
class Utterance:
    """A segment of a recording, with its speaker and transcript.

    Attributes:
        id: The utterance id.
        recording: The recording that contains the segment.
        speaker: The speaker id.
        words: The transcript, or None if the utterance is untranscribed.
        start_s: The start time in the recording, in seconds.
        end_s: The end time in the recording, in seconds, or None for the end of the recording.
    """

    id: str
    recording: Recording
    speaker: str
    words: tuple[str, ...] | None = None
    start_s: float = 0.0
    end_s: float | None = None


class AlignmentItem(NamedTuple):
    """A word or phone with its start time in the recording and its duration, in seconds."""

    symbol: str
    start_s: float
    duration_s: float


def split_archive_location(source: str) -> tuple[Path, int] | None:
    """Return the archive and the byte offset if `source` is `archive:offset`, and otherwise None."""
    location_match = _ARCHIVE_LOCATION_PATTERN.fullmatch(source)
    if location_match is None or Path(source).is_file() or not Path(location_match["path"]).is_file():
        return None
    return Path(location_match["path"]), int(location_match["offset"])


def normalize_id(name: str) -> str:
    """Return `name` in NFC with `_` in place of whitespace, so that it is one field of a Kaldi table."""
    return "_".join(split_words(name))


def group_by_speaker(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    """Return one list of `utterances` for each speaker, sorted by speaker id and then by utterance id."""
    sorted_utterances = sorted(utterances, key=lambda utterance: (utterance.speaker, utterance.id))
    groups = itertools.groupby(sorted_utterances, key=lambda utterance: utterance.speaker)
    return [list(group) for _, group in groups]


def batch_by_speaker(
    utterances: Iterable[Utterance], get_size: Callable[[Utterance], float], target_size: float
) -> list[list[Utterance]]:
    """Split `utterances` into batches that never divide a speaker, as speaker adaptation requires.

    A batch ends once the sum of `get_size` over its utterances reaches `target_size`.
    """
    speaker_groups = group_by_speaker(utterances)
    speaker_sizes = (sum(map(get_size, group)) for group in speaker_groups)
    return [
        [utterance for speaker_index in speaker_indices for utterance in speaker_groups[speaker_index]]
        for speaker_indices in split_by_size(speaker_sizes, target_size)
    ]
