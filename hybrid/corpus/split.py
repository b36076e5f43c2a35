"""Deterministic shuffling and train/dev splitting of utterances, by hashing their ids."""

from collections.abc import Sequence

from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_values
from hybrid.corpus.utterance import Utterance, group_by_speaker

DEV_FRACTION = 0.1
MAX_DEV_UTTERANCES = 2000
MIN_SPEAKERS_TO_HOLD_OUT = 8


def shuffle_by_hash(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return `utterances` in a pseudorandom order. Adding utterances keeps the others' relative order."""
    return sorted(utterances, key=lambda utterance: hash_values(utterance.id))


def split_train_dev(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Split `utterances` into a training set and a dev set, each in the original order.

    The dev set's target size is `DEV_FRACTION` of the utterances, up to `MAX_DEV_UTTERANCES`. It consists of
    whole speakers if at least `MIN_SPEAKERS_TO_HOLD_OUT` speakers have at most twice that many utterances.

    Raises:
        HybridError: If there are fewer than two utterances.
    """
    if len(utterances) < 2:
        raise HybridError(
            f"holding out a dev set needs at least 2 utterances, not {len(utterances)}. Give more data."
        )
    target_count = max(1, min(round(DEV_FRACTION * len(utterances)), MAX_DEV_UTTERANCES))
    candidate_groups = [group for group in group_by_speaker(utterances) if len(group) <= 2 * target_count]
    if len(candidate_groups) < MIN_SPEAKERS_TO_HOLD_OUT:
        candidate_groups = [[utterance] for utterance in shuffle_by_hash(utterances)]
    else:
        candidate_groups.sort(key=lambda group: hash_values(group[0].speaker))
    dev_ids: set[str] = set()
    for group in candidate_groups:
        if len(dev_ids) >= target_count:
            break
        dev_ids.update(utterance.id for utterance in group)
    train_set = [utterance for utterance in utterances if utterance.id not in dev_ids]
    dev_set = [utterance for utterance in utterances if utterance.id in dev_ids]
    return train_set, dev_set
