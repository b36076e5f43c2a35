"""Operations on alignments, which have one transition id per frame."""

from typing import NamedTuple

import numpy as np

from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.hmm.transition_model import TransitionModel, get_self_loop_id, is_state_entry


class SupervisedFeatures(NamedTuple):
    """Features with their training targets, one row per utterance in each.

    Attributes:
        features: Rows of shape (time, dim).
        alignments: Rows of transition ids. Losses that need no alignment keep their own targets here.
    """

    features: Ragged
    alignments: Ragged


class PhoneSegments(NamedTuple):
    """The phone segments of concatenated alignments, in time order.

    Attributes:
        start_frames: The first frame of each segment.
        phone_contexts: The left, center and right phone ids, of shape (segments, 3). The id is 0 beyond
            an utterance's boundaries.
        frame_to_segment: The segment index of each frame.
    """

    start_frames: np.ndarray
    phone_contexts: np.ndarray
    frame_to_segment: np.ndarray

    @property
    def last_frames(self) -> np.ndarray:
        """The last frame of each segment."""
        return np.append(self.start_frames[1:], len(self.frame_to_segment)) - 1


def split_to_phones(transition_model: TransitionModel, alignments: Ragged) -> PhoneSegments:
    """Split `alignments` into phone segments, whose frames index `alignments.values`."""
    transition_ids = alignments.values
    hmm_states = transition_model.transition_id_to_hmm_state[transition_ids]
    is_phone_start = is_state_entry(transition_ids) & (hmm_states == 0)
    start_frames = np.flatnonzero(is_phone_start)
    phones = transition_model.transition_id_to_phone[transition_ids[start_frames]]
    is_utterance_start = np.isin(start_frames, alignments.offsets)
    left_phones = np.where(is_utterance_start, 0, np.roll(phones, 1))
    right_phones = np.where(np.roll(is_utterance_start, -1), 0, np.roll(phones, -1))
    phone_contexts = np.column_stack([left_phones, phones, right_phones])
    return PhoneSegments(start_frames, phone_contexts, np.cumsum(is_phone_start) - 1)


def convert_alignment(
    alignments: Ragged, source_model: TransitionModel, target_model: TransitionModel
) -> Ragged:
    """Convert `alignments` from `source_model` to `target_model`, keeping each frame's phone and HMM state.

    The models may differ in their trees only. This is Kaldi's `convert-ali`.
    """
    transition_ids = alignments.values
    segments = split_to_phones(source_model, alignments)
    entry_ids_by_segment = target_model.get_entry_transition_ids(segments.phone_contexts)
    hmm_states = source_model.transition_id_to_hmm_state[transition_ids]
    entry_ids = entry_ids_by_segment[segments.frame_to_segment, hmm_states]
    converted_ids = np.where(is_state_entry(transition_ids), entry_ids, get_self_loop_id(entry_ids))
    return Ragged(converted_ids, alignments.offsets)


def upsample_alignment(transition_ids: np.ndarray, subsampling_factor: int) -> np.ndarray:
    """Extend each of `transition_ids` with self-loops to `subsampling_factor` input frames."""
    self_loop_ids = np.where(is_state_entry(transition_ids), get_self_loop_id(transition_ids), transition_ids)
    upsampled_ids = self_loop_ids.repeat(subsampling_factor)
    upsampled_ids[::subsampling_factor] = transition_ids
    return upsampled_ids


def durations_to_alignment(
    transition_model: TransitionModel, phones: np.ndarray, durations: np.ndarray
) -> np.ndarray:
    """Return the alignment of `phones` whose consecutive HMM states last `durations` frames.

    `durations` has `len(phones) * states_per_phone` elements, each at least 1.
    """
    padded_phones = np.pad(phones, 1)
    phone_contexts = np.column_stack([padded_phones[:-2], phones, padded_phones[2:]])
    entry_ids = transition_model.get_entry_transition_ids(phone_contexts).ravel()
    transition_ids = np.repeat(get_self_loop_id(entry_ids), durations)
    transition_ids[compute_row_splits(durations)[:-1]] = entry_ids
    return transition_ids


def join_with_silence(
    transition_model: TransitionModel,
    left: np.ndarray,
    silence_frame_count: int,
    right: np.ndarray,
    silence_phone: int,
) -> np.ndarray:
    """Return the alignments `left` and `right`, either of which may be empty, with silence between them.

    The `silence_frame_count` new frames merge with adjacent silence into one `silence_phone`, since decoding
    graphs do not allow consecutive silence phones. `transition_model` must have three states per phone.
    """
    phones = transition_model.transition_id_to_phone
    left_length = np.flatnonzero(phones[left] != silence_phone).max(initial=-1) + 1
    right_start = np.flatnonzero(phones[right] != silence_phone).min(initial=len(right))
    frame_count = len(left) - left_length + silence_frame_count + right_start
    durations = np.array([2, frame_count - 4, 2])
    silence = durations_to_alignment(transition_model, np.array([silence_phone]), durations)
    joined = Ragged.from_rows([np.concatenate([left[:left_length], silence, right[right_start:]])])
    return convert_alignment(joined, transition_model, transition_model).values  # updates the phone contexts


def align_equal(transition_model: TransitionModel, phones: np.ndarray, frame_count: int) -> np.ndarray:
    """Return the flat-start alignment, which divides `frame_count` evenly among the states of `phones`."""
    state_count = len(phones) * transition_model.states_per_phone
    assert frame_count >= state_count
    durations = np.diff(np.arange(state_count + 1) * frame_count // state_count)
    return durations_to_alignment(transition_model, phones, durations)
