"""Many-to-many alignment of letters and phones into graphones: pairs of a letter and a phone substring.

Each lexicon entry has a lattice of all its segmentations. EM estimates one unigram distribution over
graphones from all lattices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_kernel
from hybrid.core.ragged import compute_row_splits
from hybrid.lm.tokenized_text import TokenizedText

MAX_LETTERS = 2  # per graphone

_EM_ITERATIONS = 10
_PHONE_RATIO_QUANTILE = 0.99  # entries with more phones per letter than this are mostly abbreviations
_MULTI_LETTER_EXPONENT = 1.3  # a two-letter graphone replaces two factors, so unpenalized EM would favor it
_PROBABILITY_FLOOR = 1e-30  # keeps a path of nonzero probability in every lattice


class _SymbolSequences(NamedTuple):
    """The concatenated letter sequences, or phone sequences, of all entries."""

    offsets: np.ndarray  # (entry_count + 1,) row splits
    substring_ids: np.ndarray  # [length, position] is equal for equal substrings


class _AlignmentLattices(NamedTuple):
    """The segmentation lattices of all entries, as arcs sorted by entry and source state.

    The states of an entry range from 0 to the target of its last arc, which is the final state.
    """

    offsets: np.ndarray  # (entry_count + 1,) row splits over the arcs
    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray  # graphone ids


def align_graphones(entries: Sequence[tuple[str, Sequence[str]]]) -> TokenizedText:
    """Return the best graphone segmentation of each (word, phones) pair in `entries`, last graphone first.

    Entries whose phones per letter exceed both 2 and the `_PHONE_RATIO_QUANTILE` quantile, rounded up, are
    omitted. A graphone's symbol is its letters, a space, and its space-separated phones. The vocabulary
    includes the most probable single-letter graphone of every letter, even if no segmentation uses it.
    """
    if not entries:
        return TokenizedText.from_sentences([])
    letters = TokenizedText.from_sentences(tuple(word) for word, _ in entries)
    phones = TokenizedText.from_sentences(pronunciation for _, pronunciation in entries)
    phones_per_letter = np.ceil(phones.lengths / letters.lengths)
    max_phones = max(2, int(np.quantile(phones_per_letter, _PHONE_RATIO_QUANTILE, method="higher")))
    # The permitted (letter count, phone count) pairs of a graphone.
    shapes = np.array([*((1, phone_count) for phone_count in range(max_phones + 1)), (MAX_LETTERS, 1)])
    lattices, occurrences = _build_lattices(
        _index_substrings(letters, MAX_LETTERS), _index_substrings(phones, max_phones), shapes
    )
    letter_starts, phone_starts, shape_indices = np.array(occurrences).reshape(-1, 3).T
    letter_counts, phone_counts = shapes[shape_indices].T

    weights = np.ones(len(occurrences))
    exponents = np.where(letter_counts > 1, _MULTI_LETTER_EXPONENT, 1)
    for _ in range(_EM_ITERATIONS):
        expected_counts = _compute_expected_counts(lattices, weights)
        weights = np.maximum(expected_counts / expected_counts.sum(), _PROBABILITY_FLOOR) ** exponents
    path_labels, path_lengths = _find_best_paths(lattices, np.log(weights))

    single_letter_labels = np.flatnonzero(letter_counts == 1)
    ranked_labels = single_letter_labels[np.argsort(-weights[single_letter_labels], kind="stable")]
    _, best_indices = np.unique(letters.tokens[letter_starts[ranked_labels]], return_index=True)
    vocabulary_labels = np.union1d(path_labels, ranked_labels[best_indices])
    symbols = []
    for label in vocabulary_labels:
        graphone_letters = _get_substring(letters, letter_starts[label], letter_counts[label])
        graphone_phones = _get_substring(phones, phone_starts[label], phone_counts[label])
        symbols.append(f"{''.join(graphone_letters)} {' '.join(graphone_phones)}")
    tokens = np.searchsorted(vocabulary_labels, path_labels)
    return TokenizedText(symbols, tokens, path_lengths[path_lengths > 0])


def _get_substring(sequences: TokenizedText, start: int, length: int) -> tuple[str, ...]:
    """Return the `length` symbols from position `start` of the concatenated `sequences`."""
    return tuple(sequences.words[token] for token in sequences.tokens[start : start + length])


def _index_substrings(sequences: TokenizedText, max_length: int) -> _SymbolSequences:
    """Assign an id to every substring of `sequences` with up to `max_length` symbols."""
    tokens = np.append(sequences.tokens, 0)  # an empty substring may start after the last symbol
    substring_ids = np.zeros((max_length + 1, len(tokens)), np.int64)
    for length in range(1, max_length + 1):
        keys = substring_ids[length - 1] * len(sequences.words) + np.roll(tokens, 1 - length)
        substring_ids[length] = substring_ids.max() + 1 + np.searchsorted(np.unique(keys), keys)
    return _SymbolSequences(compute_row_splits(sequences.lengths), substring_ids)


@jit_kernel
def _build_lattices(
    letters: _SymbolSequences, phones: _SymbolSequences, shapes: np.ndarray
) -> tuple[_AlignmentLattices, list[tuple[int, int, int]]]:
    """Return the segmentation lattices, and the first occurrence of each graphone label.

    An occurrence is (letter position, phone position, row of `shapes`). The state after i letters and
    j phones of an entry is `i * (phone_count + 1) + j`.
    """
    max_phones = len(phones.substring_ids) - 1
    key_stride = phones.substring_ids.max() + 1
    entry_count = len(letters.offsets) - 1
    capacity = 0
    for entry in range(entry_count):
        letter_count = letters.offsets[entry + 1] - letters.offsets[entry]
        phone_count = phones.offsets[entry + 1] - phones.offsets[entry]
        capacity += letter_count * (phone_count + 1) * len(shapes)
    offsets = np.zeros(entry_count + 1, np.int64)
    sources = np.empty(capacity, np.int32)
    targets = np.empty(capacity, np.int32)
    labels = np.empty(capacity, np.int32)
    arc_count = 0
    key_to_label = {-1: -1}  # the dummy item lets Numba infer the types
    occurrences: list[tuple[int, int, int]] = []
    for entry in range(entry_count):
        first_letter = letters.offsets[entry]
        first_phone = phones.offsets[entry]
        letter_count = letters.offsets[entry + 1] - first_letter
        phone_count = phones.offsets[entry + 1] - first_phone
        for letter_index in range(letter_count):
            for phone_index in range(min(phone_count, letter_index * max_phones) + 1):
                for shape_index in range(len(shapes)):
                    letter_span = shapes[shape_index, 0]
                    phone_span = shapes[shape_index, 1]
                    next_letter = letter_index + letter_span
                    next_phone = phone_index + phone_span
                    if not 0 <= phone_count - next_phone <= (letter_count - next_letter) * max_phones:
                        continue  # the final state is unreachable from the target
                    letter_position = first_letter + letter_index
                    phone_position = first_phone + phone_index
                    key = letters.substring_ids[letter_span, letter_position] * key_stride
                    key += phones.substring_ids[phone_span, phone_position]
                    label = key_to_label.get(key, -1)
                    if label < 0:
                        label = len(occurrences)
                        key_to_label[key] = label
                        occurrences.append((letter_position, phone_position, shape_index))
                    sources[arc_count] = letter_index * (phone_count + 1) + phone_index
                    targets[arc_count] = next_letter * (phone_count + 1) + next_phone
                    labels[arc_count] = label
                    arc_count += 1
        offsets[entry + 1] = arc_count
    lattices = _AlignmentLattices(offsets, sources[:arc_count], targets[:arc_count], labels[:arc_count])
    return lattices, occurrences


@jit_kernel
def _compute_expected_counts(lattices: _AlignmentLattices, weights: np.ndarray) -> np.ndarray:
    """Return the expected count of each label under the label `weights`, by forward-backward."""
    offsets, sources, targets, labels = lattices
    expected_counts = np.zeros(len(weights))
    alpha = np.empty(targets.max() + 1)
    beta = np.empty(targets.max() + 1)
    for entry in range(len(offsets) - 1):
        start = offsets[entry]
        stop = offsets[entry + 1]
        if start == stop:
            continue
        final_state = targets[stop - 1]
        alpha[: final_state + 1] = 0
        beta[: final_state + 1] = 0
        alpha[0] = 1
        for arc in range(start, stop):
            alpha[targets[arc]] += alpha[sources[arc]] * weights[labels[arc]]
        if not 1e-250 < alpha[final_state] < 1e250:  # skip very long entries, which underflow or overflow
            continue
        beta[final_state] = 1 / alpha[final_state]
        for arc in range(stop - 1, start - 1, -1):
            arc_beta = weights[labels[arc]] * beta[targets[arc]]
            beta[sources[arc]] += arc_beta
            expected_counts[labels[arc]] += alpha[sources[arc]] * arc_beta
    return expected_counts


@jit_kernel
def _find_best_paths(lattices: _AlignmentLattices, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated labels of the Viterbi paths, each reversed, and each entry's path length."""
    offsets, sources, targets, labels = lattices
    scores = np.empty(targets.max() + 1)
    best_incoming_arcs = np.empty(targets.max() + 1, np.int64)
    path_labels = np.empty(len(labels), np.int32)
    path_lengths = np.zeros(len(offsets) - 1, np.int64)
    label_count = 0
    for entry in range(len(path_lengths)):
        start = offsets[entry]
        stop = offsets[entry + 1]
        state = targets[stop - 1] if start < stop else 0
        scores[: state + 1] = -np.inf
        scores[0] = 0
        for arc in range(start, stop):
            score = scores[sources[arc]] + log_weights[labels[arc]]
            if score > scores[targets[arc]]:
                scores[targets[arc]] = score
                best_incoming_arcs[targets[arc]] = arc
        while state != 0:
            best_arc = best_incoming_arcs[state]
            path_labels[label_count] = labels[best_arc]
            state = sources[best_arc]
            label_count += 1
            path_lengths[entry] += 1
    return path_labels[:label_count], path_lengths
