"""Levenshtein alignment of token sequences of any length."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import kaldialign

# kaldialign breaks ties as Kaldi does, but fills a whole table. Longer pairs get a bit-parallel banded
# search, which finds the same total.
_MAX_TABLE_CELLS = 1_000_000
_INITIAL_BAND = 256


class EditCounts(NamedTuple):
    """The operations of a minimum edit distance alignment."""

    insertions: int
    deletions: int
    substitutions: int


def count_token_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> EditCounts:
    """Return the edits that turn the tokens of `reference` into those of `hypothesis`."""
    if not reference:  # kaldialign divides by its length
        return EditCounts(len(hypothesis), 0, 0)
    if len(reference) * len(hypothesis) <= _MAX_TABLE_CELLS:
        edits = kaldialign.edit_distance(reference, hypothesis)
        return EditCounts(edits["ins"], edits["del"], edits["sub"])
    counts = Counter(operation for operation, _, _ in _find_edit_operations(reference, hypothesis))
    return EditCounts(counts["insert"], counts["delete"], counts["replace"])


def align_tokens(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Return the aligned (reference, hypothesis) token pairs, with "" for a missing token."""
    if len(reference) * len(hypothesis) <= _MAX_TABLE_CELLS:
        return kaldialign.align(reference, hypothesis, "")
    pairs: list[tuple[str, str]] = []
    next_index = 0
    for operation, reference_index, hypothesis_index in _find_edit_operations(reference, hypothesis):
        pairs += [(token, token) for token in reference[next_index:reference_index]]
        reference_token = "" if operation == "insert" else reference[reference_index]
        hypothesis_token = "" if operation == "delete" else hypothesis[hypothesis_index]
        pairs.append((reference_token, hypothesis_token))
        next_index = reference_index + (operation != "insert")
    return pairs + [(token, token) for token in reference[next_index:]]


def _find_edit_operations(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return each edit as its operation, its index in `reference` and its index in `hypothesis`."""
    from rapidfuzz.distance import Levenshtein

    # rapidfuzz compares hashes, which may collide, and is fastest for the smallest integers.
    token_to_id = {
        token: index for index, (token, _) in enumerate(Counter([*reference, *hypothesis]).most_common())
    }
    reference_ids = [token_to_id[token] for token in reference]
    hypothesis_ids = [token_to_id[token] for token in hypothesis]
    operations = Levenshtein.editops(reference_ids, hypothesis_ids, score_hint=_INITIAL_BAND)
    return [(operation.tag, operation.src_pos, operation.dest_pos) for operation in operations]
