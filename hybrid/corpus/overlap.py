"""Finding the utterances of one data set whose audio is also in another, by any path or as a copy."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path

from hybrid.core.hashing import hash_file
from hybrid.corpus.utterance import Recording, Utterance

_MAX_BOUNDARY_OVERLAP_S = 0.5  # adjacent segments often share their padding


def find_overlapping_ids(utterances: Sequence[Utterance], others: Sequence[Utterance]) -> set[str]:
    """Return the ids of those `utterances` that share audio with any of `others`.

    Two recordings are the same if their files have equal bytes, or if their commands are equal. Utterances
    of one recording overlap if their channels and their times do.
    """
    get_audio_key = _make_audio_key_function(utterances, others)
    others_by_key = defaultdict(list)
    for other in others:
        others_by_key[get_audio_key(other.recording)].append(other)
    return {
        utterance.id
        for utterance in utterances
        if any(
            _has_shared_span(utterance, other)
            for other in others_by_key.get(get_audio_key(utterance.recording), ())
        )
    }


def _make_audio_key_function(
    utterances: Sequence[Utterance], other_utterances: Sequence[Utterance]
) -> Callable[[Recording], str]:
    """Return a function that maps a recording to its content hash, or else to its source.

    Only files whose size occurs in both `utterances` and `other_utterances` are hashed.
    """
    get_size = functools.cache(_get_file_size)
    sizes = {get_size(utterance.recording.source) for utterance in utterances}
    other_sizes = {get_size(utterance.recording.source) for utterance in other_utterances}
    shared_sizes = (sizes & other_sizes) - {None}

    @functools.cache
    def get_source_key(source: str) -> str:
        return hash_file(Path(source)) if get_size(source) in shared_sizes else source

    return lambda recording: get_source_key(recording.source)


def _get_file_size(source: str) -> int | None:
    """Return the size of the regular file `source`, or None for a command or a missing file."""
    path = Path(source)
    return path.stat().st_size if path.is_file() else None


def _has_shared_span(first: Utterance, second: Utterance) -> bool:
    """Return whether the utterances `first` and `second` of one recording overlap in channel and time.

    The overlap must exceed the smaller of `_MAX_BOUNDARY_OVERLAP_S` and half the shorter duration.
    """
    channels = {first.recording.channel, second.recording.channel}
    if len(channels) == 2 and None not in channels:
        return False
    first_end_s = inf if first.end_s is None else first.end_s
    second_end_s = inf if second.end_s is None else second.end_s
    shared_s = min(first_end_s, second_end_s) - max(first.start_s, second.start_s)
    shorter_s = min(first_end_s - first.start_s, second_end_s - second.start_s)
    return shared_s > min(_MAX_BOUNDARY_OVERLAP_S, shorter_s / 2)
