"""Word alignment: word boundaries and posteriors from a lattice or a sequence of transition ids."""

from typing import NamedTuple

import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import align_equal, split_to_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER
from hybrid.lang.phones import OPTIONAL_SILENCE, WORD_BEGIN, WORD_END, WORD_SINGLETON, PhoneSet
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.concat_split import split_lattice
from hybrid.lattice.mbr import decode_mbr
from hybrid.lattice.oracle import find_oracle_path
from hybrid.model.scoring_parameters import LatticeScoringParameters
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice

_SUBLATTICE_FRAMES = 3000  # the time and memory of word decoding are quadratic in the lattice's length
_MIN_SILENCE_BLANKS = 20  # a run of this many CTC blanks is silence, and no part of the preceding token
_TOKEN_TAIL_BLANKS = 3  # the blanks of such a run that stay with the token


class TimedWords(NamedTuple):
    """A word sequence with its output frames and posteriors.

    Attributes:
        word_ids: Shape (word_count,).
        frame_ranges: Each word's start frame and exclusive end frame, shape (word_count, 2).
        posteriors: Uncalibrated word posteriors, shape (word_count,).
    """

    word_ids: np.ndarray
    frame_ranges: np.ndarray
    posteriors: np.ndarray


class WordSegmentation(NamedTuple):
    """The phone and word boundaries of an alignment.

    Attributes:
        phones: Position-dependent phone ids, shape (phone_count,).
        phone_boundaries: Each phone's start frame, then the frame count, shape (phone_count + 1,).
        word_phone_ranges: Each word's start and exclusive end index in `phones`, shape (word_count, 2).
    """

    phones: np.ndarray
    phone_boundaries: np.ndarray
    word_phone_ranges: np.ndarray

    @property
    def word_frame_ranges(self) -> np.ndarray:
        """Each word's start frame and exclusive end frame, shape (word_count, 2)."""
        return self.phone_boundaries[self.word_phone_ranges]


def split_to_words(transition_ids: np.ndarray, transition_model: TransitionModel) -> WordSegmentation:
    """Segment `transition_ids`, of shape (time,), into words by the word positions of their phones.

    If the alignment ends inside a word, that word ends with its last phone.
    """
    phone_segments = split_to_phones(transition_model, Ragged.from_rows([transition_ids]))
    phones = phone_segments.phone_contexts[:, CENTER]
    start_frames = phone_segments.start_frames
    if transition_model.topology == "ctc":
        is_blank = transition_model.is_silence(transition_ids, OPTIONAL_SILENCE)
        phones, start_frames = _split_off_long_blanks(phones, start_frames, is_blank)
    positions = PhoneSet(transition_model.phones).positions[phones]
    is_singleton = positions == WORD_SINGLETON
    start_indices = np.flatnonzero((positions == WORD_BEGIN) | is_singleton)
    last_indices = np.flatnonzero((positions == WORD_END) | is_singleton)
    last_speech_index = np.flatnonzero(phones != OPTIONAL_SILENCE).max(initial=-1)
    end_indices = np.append(last_indices + 1, last_speech_index + 1)[: len(start_indices)]
    phone_boundaries = np.append(start_frames, len(transition_ids))
    return WordSegmentation(phones, phone_boundaries, np.column_stack([start_indices, end_indices]))


def _split_off_long_blanks(
    phones: np.ndarray, start_frames: np.ndarray, is_blank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `phones` and `start_frames` with a silence phone inserted for runs of blanks after a token.

    A run needs at least `_MIN_SILENCE_BLANKS` frames for which `is_blank` is true. In the CTC topology the
    blanks after a token are a state of its phone, which would span a whole pause.
    """
    end_frames = np.append(start_frames, len(is_blank))[1:]
    blank_totals = np.append(0, np.cumsum(is_blank))
    blank_counts = blank_totals[end_frames] - blank_totals[start_frames]
    indices = np.flatnonzero((blank_counts >= _MIN_SILENCE_BLANKS) & (phones != OPTIONAL_SILENCE))
    silence_starts = end_frames[indices] - blank_counts[indices] + _TOKEN_TAIL_BLANKS
    return np.insert(phones, indices + 1, OPTIONAL_SILENCE), np.insert(
        start_frames, indices + 1, silence_starts
    )


def decode_timed_words(
    word_lattice: CompactLattice, parameters: LatticeScoringParameters, transition_model: TransitionModel
) -> TimedWords:
    """Return the MBR or best-path words of `word_lattice`, as `parameters` select, with their frames.

    The MBR hypothesis may not be a path of the lattice, so the frames come from the path with the
    smallest edit distance to it. A word that matches no arc of that path spans the gap between its
    neighbors.
    """
    lattice = word_lattice.lattice
    sublattice_results = []
    for arc_offset, sublattice in split_lattice(lattice, _SUBLATTICE_FRAMES):
        word_ids, posteriors = decode_mbr(sublattice, parameters.weights, parameters.mbr)
        _, path, matched_arcs = find_oracle_path(sublattice, word_ids, parameters.weights)
        matched_arcs = np.where(matched_arcs >= 0, arc_offset + matched_arcs, matched_arcs)
        sublattice_results.append((word_ids, posteriors, arc_offset + path, matched_arcs))
    word_ids, posteriors, path, matched_arcs = map(np.concatenate, zip(*sublattice_results, strict=True))

    _, transition_ids = word_lattice.arc_tids.gather_rows(path)
    path_frame_ranges = split_to_words(transition_ids, transition_model).word_frame_ranges
    word_arcs = path[lattice.arcs["word"][path] > 0]
    arc_to_frame_range = dict(zip(word_arcs.tolist(), path_frame_ranges.tolist(), strict=False))

    frame_ranges = np.empty((len(word_ids), 2), np.int64)
    previous_end_frame = 0
    for word_index, arc_index in enumerate(matched_arcs.tolist()):
        if arc_index in arc_to_frame_range:
            frame_ranges[word_index] = arc_to_frame_range[arc_index]
        else:
            later_start_frames = (
                arc_to_frame_range[arc][0] for arc in matched_arcs[word_index:] if arc in arc_to_frame_range
            )
            frame_ranges[word_index] = previous_end_frame, next(later_start_frames, word_lattice.frame_count)
        previous_end_frame = frame_ranges[word_index, 1]
    return TimedWords(word_ids, frame_ranges, posteriors)


def make_silence_lattice(frame_count: int, transition_model: TransitionModel) -> CompactLattice:
    """Return a lattice with one epsilon arc, aligned to `frame_count` output frames of optional silence."""
    aligned_frame_count = max(frame_count, transition_model.states_per_phone)
    transition_ids = align_equal(transition_model, np.array([OPTIONAL_SILENCE]), aligned_frame_count)
    arcs = np.array([(0, 1, 0, 0, 0, 0)], LATTICE_ARC_DTYPE)
    state_frames = np.array([0, frame_count], np.int32)
    return CompactLattice(Lattice(arcs, state_frames), transition_ids[:frame_count])
