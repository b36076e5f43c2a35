"""Resolving NIST's marks in a reference in favor of a hypothesis."""

from collections.abc import Sequence

import numpy as np

from hybrid.corpus.nist_marks import (
    Alternatives,
    has_nist_marks,
    is_optional_word,
    parse_alternatives,
)
from hybrid.corpus.unspaced_scripts import split_unspaced_characters


def resolve_reference(reference: Sequence[str], hypothesis: Sequence[str]) -> Sequence[str]:
    """Return the expansion of `reference` that has the fewest word errors against `hypothesis`.

    Ties go to the first alternative, and to omitting an optional word.
    """
    if not has_nist_marks(reference):
        return reference
    positions = [_expand_optional_words(alternatives) for alternatives in parse_alternatives(reference)]
    tokens = np.array(split_unspaced_characters(hypothesis), dtype=object)
    initial_distances = np.arange(len(tokens) + 1)

    # Entry n has the minimum edit distance between the last n positions and each suffix of the hypothesis.
    suffix_distances = [initial_distances]
    for alternatives in reversed(positions[1:]):
        rows = [
            _extend_distances(suffix_distances[-1], split_unspaced_characters(words)[::-1], tokens[::-1])
            for words in alternatives
        ]
        suffix_distances.append(np.min(rows, axis=0))

    chosen_words: list[str] = []
    distances = initial_distances
    for alternatives, remaining_distances in zip(positions, reversed(suffix_distances), strict=True):
        rows = [
            _extend_distances(distances, split_unspaced_characters(words), tokens) for words in alternatives
        ]
        best_index = int(np.argmin([(row + remaining_distances[::-1]).min() for row in rows]))
        chosen_words += alternatives[best_index]
        distances = rows[best_index]
    return chosen_words


def _expand_optional_words(alternatives: Alternatives) -> Alternatives:
    """Return `alternatives` with each optional word both omitted and without its parentheses."""
    expanded: Alternatives = []
    for words in alternatives:
        readings: Alternatives = [()]
        for word in words:
            choices = [(), (word.strip("()"),)] if is_optional_word(word) else [(word,)]
            readings = [reading + choice for reading in readings for choice in choices]
        expanded += readings
    return expanded


def _extend_distances(distances: np.ndarray, reference: Sequence[str], hypothesis: np.ndarray) -> np.ndarray:
    """Advance `distances`, a row of the Levenshtein table over `hypothesis`, by the tokens `reference`."""
    indices = np.arange(len(distances))
    for token in reference:
        row = distances + 1
        row[1:] = np.minimum(row[1:], distances[:-1] + (hypothesis != token))
        distances = np.minimum.accumulate(row - indices) + indices
    return distances
