"""Beam search for the most probable graphone sequences of a word."""

from typing import NamedTuple

import numpy as np

from hybrid.core.jit import jit_inline, jit_kernel
from hybrid.lm.trie import Trie, score_word

_BEAM = 12.0
_NODE, _GRAPHONE, _PREVIOUS_POSITION, _PREVIOUS_RANK = range(4)  # the fields of a backpointer


class GraphoneLm(NamedTuple):
    """An n-gram model over graphones, in a form that can be passed to a kernel."""

    trie: Trie
    start_node: int  # the history before the first graphone
    end_id: int  # the id of the end-of-sequence symbol


class _Hypotheses(NamedTuple):
    """The best partial hypotheses after each number of letters, sorted by descending score."""

    scores: np.ndarray  # (letter_count + 1, beam_size) log probabilities; -inf marks an empty slot
    backpointers: np.ndarray  # (letter_count + 1, beam_size, 4)


@jit_inline
def _insert_score(scores: np.ndarray, backpointers: np.ndarray, score: float) -> int:
    """Insert `score` into the descending `scores`, dropping the last one, and return its rank.

    The rows of `backpointers` shift with their scores. The caller fills the row at the returned rank.
    """
    rank = len(scores) - 1
    while rank and scores[rank - 1] < score:
        scores[rank] = scores[rank - 1]
        for column in range(backpointers.shape[1]):
            backpointers[rank, column] = backpointers[rank - 1, column]
        rank -= 1
    scores[rank] = score
    return rank


@jit_inline
def _extend_hypothesis(
    lm: GraphoneLm,
    hypotheses: _Hypotheses,
    position: int,
    rank: int,
    next_position: int,
    graphone_range: np.ndarray,
) -> None:
    """Extend hypothesis `rank` at `position` to `next_position` by each graphone id in `graphone_range`."""
    scores, backpointers = hypotheses
    if scores[position, rank] <= scores[next_position, -1]:  # extending can only lower the score
        return
    for graphone in range(graphone_range[0], graphone_range[1]):
        log_prob, node = score_word(lm.trie, backpointers[position, rank, _NODE], graphone)
        score = scores[position, rank] + log_prob
        if next_position == len(scores) - 1 and score > scores[next_position, -1]:
            score += score_word(lm.trie, node, lm.end_id)[0]
        if score > scores[next_position, -1]:
            new_rank = _insert_score(scores[next_position], backpointers[next_position], score)
            backpointer = backpointers[next_position, new_rank]
            backpointer[_NODE] = node
            backpointer[_GRAPHONE] = graphone
            backpointer[_PREVIOUS_POSITION] = position
            backpointer[_PREVIOUS_RANK] = rank


@jit_kernel
def search_graphones(
    lm: GraphoneLm, graphone_ranges: np.ndarray, beam_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `beam_size` best graphone sequences of a word under `lm`, best first.

    `graphone_ranges` has shape (letter_count, max_letters, 2). Entry `[position, n]` is the (start, stop)
    range of the ids of the graphones that match the n + 1 letters from `position` onward.

    Returns:
        The log probabilities, with shape (beam_size,) and -inf for a missing path, and the graphone ids,
        with shape (beam_size, letter_count), in reverse search order and padded with 0.
    """
    letter_count = len(graphone_ranges)
    scores = np.full((letter_count + 1, beam_size), -np.inf)
    backpointers = np.zeros((letter_count + 1, beam_size, 4), np.int64)
    hypotheses = _Hypotheses(scores, backpointers)
    scores[0, 0] = 0
    backpointers[0, 0, _NODE] = lm.start_node
    for position in range(letter_count):
        for rank in range(beam_size):
            if scores[position, rank] <= scores[position, 0] - _BEAM:
                break
            for length in range(1, min(graphone_ranges.shape[1], letter_count - position) + 1):
                graphone_range = graphone_ranges[position, length - 1]
                _extend_hypothesis(lm, hypotheses, position, rank, position + length, graphone_range)

    paths = np.zeros((beam_size, letter_count), np.int64)
    for rank in range(beam_size):
        backpointer = backpointers[letter_count, rank]
        for index in range(letter_count):
            paths[rank, index] = backpointer[_GRAPHONE]
            backpointer = backpointers[backpointer[_PREVIOUS_POSITION], backpointer[_PREVIOUS_RANK]]
    return scores[letter_count], paths
