"""Conversion of Kaldi alignments to the transition ids of a `TransitionModel`."""

import numpy as np

from hybrid.hmm.alignment import durations_to_alignment
from hybrid.hmm.transition_model import TransitionModel
from hybrid.kaldi.transition_model_reader import KaldiTransitionModel


def convert_kaldi_alignment(
    transition_ids: np.ndarray,
    kaldi_model: KaldiTransitionModel,
    phone_map: np.ndarray,
    target_model: TransitionModel,
) -> np.ndarray | None:
    """Convert one utterance's alignment, keeping the phone boundaries.

    A phone that visits `target_model.states_per_phone` states also keeps its state boundaries. The frames
    of any other phone, such as Kaldi's five-state silence, are divided evenly among the states.

    Args:
        transition_ids: The Kaldi alignment.
        kaldi_model: The model that defines `transition_ids`.
        phone_map: The target phone id for each Kaldi phone id, or 0 if there is none.
        target_model: The model that defines the resulting transition ids.

    Returns:
        The converted alignment, or None if the input is invalid, has an unmapped phone, or has a phone
        with fewer frames than states.
    """
    frame_count = len(transition_ids)
    id_count = len(kaldi_model.transition_id_to_pdf)
    if not frame_count or transition_ids.min() < 1 or transition_ids.max() >= id_count:
        return None
    if kaldi_model.is_self_loop[transition_ids[0]]:
        return None

    # With its default `--reorder=true`, Kaldi also puts a state's self-loops after its forward transition.
    entry_frames = np.flatnonzero(~kaldi_model.is_self_loop[transition_ids])
    is_phone_start = np.append(True, kaldi_model.is_final[transition_ids[entry_frames[:-1]]])
    first_entries = np.flatnonzero(is_phone_start)  # for each phone, an index into `entry_frames`
    phone_starts = entry_frames[first_entries]
    phone_durations = np.diff(phone_starts, append=frame_count)
    phones = phone_map[kaldi_model.transition_id_to_phone[transition_ids[phone_starts]]]
    states_per_phone = target_model.states_per_phone
    if phone_durations.min() < states_per_phone or not phones.all():
        return None

    hmm_states = np.arange(states_per_phone)
    uniform_starts = phone_starts[:, None] + phone_durations[:, None] * hmm_states // states_per_phone
    original_starts = entry_frames[np.minimum(first_entries[:, None] + hmm_states, len(entry_frames) - 1)]
    has_same_state_count = np.diff(first_entries, append=len(entry_frames)) == states_per_phone
    state_starts = np.where(has_same_state_count[:, None], original_starts, uniform_starts)
    return durations_to_alignment(target_model, phones, np.diff(state_starts.ravel(), append=frame_count))
