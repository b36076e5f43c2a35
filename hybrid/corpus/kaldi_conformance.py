"""Adjusting utterances to the rules of Kaldi's validate_data_dir.sh, which this package does not need."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from hybrid.corpus.audio import read_duration_s
from hybrid.corpus.audio_file import AudioError
from hybrid.corpus.utterance import Utterance

# A separator must sort before every character that can follow a speaker id in a longer one.
_SEPARATORS = ("-", "!")


def sort_ids_by_speaker(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return `utterances`, in the same order, with ids that sort as their speakers do.

    If they do not already, each id that does not start with its speaker id gets that prefix.
    """
    if _has_speaker_sorted_ids(utterances):
        return list(utterances)
    for separator, keeps_prefixed_ids in itertools.product(_SEPARATORS, (True, False)):
        renamed_utterances = []
        for utterance in utterances:
            prefix = utterance.speaker + separator
            has_prefix = keeps_prefixed_ids and utterance.id.startswith(prefix)
            renamed_utterances.append(
                replace(utterance, id=utterance.id if has_prefix else prefix + utterance.id)
            )
        is_unique = len({utterance.id for utterance in renamed_utterances}) == len(set(utterances))
        if is_unique and _has_speaker_sorted_ids(renamed_utterances):
            return renamed_utterances
    return list(utterances)


def _has_speaker_sorted_ids(utterances: Sequence[Utterance]) -> bool:
    speakers = [utterance.speaker for utterance in sorted(utterances, key=lambda utterance: utterance.id)]
    return speakers == sorted(speakers)


def resolve_end_time(utterance: Utterance) -> float:
    """Return the end time of `utterance` in seconds, reading the audio's duration if `end_s` is None.

    Returns -1, the end-of-recording sentinel of `segments` files, if the audio is unreadable.
    """
    if utterance.end_s is not None:
        return utterance.end_s
    try:
        # Seven decimals identify a sample at every supported rate.
        return round(utterance.start_s + read_duration_s(utterance), 7)
    except AudioError:
        return -1
