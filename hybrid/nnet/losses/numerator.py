"""The numerator of LF-MMI and phone CTC: all paths through the aligned phones, within a time tolerance.

The alignment determines which phones a chunk may contain, so an utterance can be split at any frame. The
forward-backward runs on the device of the scores, over tensors of shape (batch, output_frames, chunk_states).
"""

from typing import NamedTuple

import numpy as np
import torch

from hybrid.nnet.losses.cuda_graph import capture_cuda_graph

_TRANSITION_TYPE_COUNT = 3  # arcs into a state, in this order: skip, forward and self-loop


class NumeratorStates(NamedTuple):
    """The concatenated left-to-right HMM states of a data shard's transcripts, with one entry per state.

    Attributes:
        first_frames: The first input frame that the alignment allows for the state. Non-decreasing.
        last_frames: The last such frame. Non-decreasing.
        has_skip_arc: Whether the state has an arc from the state two positions earlier.
        entry_costs: The negative log probability of entering the state.
        start_costs: The negative log probability of the state at the first frame of a chunk.
    """

    pdf_ids: np.ndarray
    first_frames: np.ndarray
    last_frames: np.ndarray
    has_self_loop: np.ndarray
    has_skip_arc: np.ndarray
    entry_costs: np.ndarray
    start_costs: np.ndarray


class ChunkLayout(NamedTuple):
    """The position of each chunk of a minibatch among the concatenated input frames of the utterances.

    Attributes:
        frame_indices: Shape (batch, output_frames). The input frame at the center of each output frame.
        utterance_bounds: Shape (batch, 2). The first and last frame index of each chunk's utterance.
        is_at_utterance_bounds: Shape (batch, 2). Whether the chunk starts, and ends, with its utterance.
        is_padding: Shape (batch, output_frames), or None. Marks the output frames after an utterance's
            end, in which every path stays in the utterance's final state.
    """

    frame_indices: np.ndarray
    utterance_bounds: np.ndarray
    is_at_utterance_bounds: np.ndarray
    is_padding: np.ndarray | None = None


class Numerator:
    """The numerator forward-backward for LF-MMI and phone CTC.

    `scores` has shape (batch, output_frames, pdf_count). `tolerance` is in input frames. A chunk with no
    valid path contributes zero loss and zero gradient.

    Attributes:
        posteriors: State occupation probabilities, of shape (batch, output_frames, chunk_states).
        has_valid_path: A boolean for each chunk.
    """

    def __init__(
        self, states: NumeratorStates, layout: ChunkLayout, tolerance: int, scores: torch.Tensor
    ) -> None:
        range_starts, range_stops = _compute_allowed_state_ranges(states, layout, tolerance)
        chunk_state_count = max((range_stops[:, -1] - range_starts[:, 0]).max(), 1)
        state_indices = range_starts[:, :1] + np.arange(chunk_state_count)
        chunk_states = NumeratorStates(*(field.take(state_indices, mode="clip") for field in states))

        frame_states = state_indices[:, None]
        is_allowed = (range_starts[..., None] <= frame_states) & (frame_states < range_stops[..., None])
        state_biases = np.where(is_allowed, 0, -np.inf)
        state_biases[:, 0] -= chunk_states.start_costs
        skip_scores = np.where(chunk_states.has_skip_arc, -chunk_states.entry_costs, -np.inf)
        self_loop_scores = np.where(chunk_states.has_self_loop, 0, -np.inf)
        transition_scores = np.stack([skip_scores, -chunk_states.entry_costs, self_loop_scores])

        pdf_ids = torch.from_numpy(chunk_states.pdf_ids).to(scores.device, torch.long)
        self._pdf_ids = pdf_ids[:, None].expand(state_biases.shape)
        self._state_scores = self.gather_state_scores(scores)
        with torch.no_grad():
            emission_scores = self._state_scores + torch.from_numpy(state_biases).to(self._state_scores)
            self.posteriors, self._log_probs = _run_forward_backward(
                emission_scores, torch.from_numpy(transition_scores).to(emission_scores)
            )
        self.has_valid_path = self._log_probs.isfinite()

    def gather_state_scores(self, scores: torch.Tensor) -> torch.Tensor:
        """Map `scores` (batch, output_frames, pdf_count) to (batch, output_frames, chunk_states)."""
        return scores.gather(2, self._pdf_ids).float()

    def compute_log_prob(self) -> torch.Tensor:
        """Return the differentiable total log probability of the valid paths, summed over chunks."""
        log_prob = self._log_probs.where(self.has_valid_path, 0).sum()
        return attach_gradient(log_prob, self._state_scores, self.posteriors)


def attach_gradient(
    value: float | torch.Tensor, scores: torch.Tensor, gradient: torch.Tensor
) -> torch.Tensor:
    """Return a scalar that equals `value` and whose gradient with respect to `scores` is `gradient`."""
    linear_term = (scores * gradient).sum()
    return linear_term - linear_term.detach() + value


def _compute_allowed_state_ranges(
    states: NumeratorStates, layout: ChunkLayout, tolerance: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and exclusive stop of the allowed state indices, each (batch, output_frames)."""
    first_frames, last_frames = layout.utterance_bounds.T
    starts_utterance, ends_utterance = layout.is_at_utterance_bounds.T
    earliest_frames = np.maximum(layout.frame_indices - tolerance, first_frames[:, None])
    latest_frames = np.minimum(layout.frame_indices + tolerance, last_frames[:, None])
    range_starts = np.searchsorted(states.last_frames, earliest_frames)
    range_stops = np.searchsorted(states.first_frames, latest_frames, "right")

    # An utterance starts in its first state, or in its second if the first may be skipped.
    second_states = np.searchsorted(states.last_frames, first_frames[starts_utterance]) + 1
    initial_stops = second_states + states.has_skip_arc.take(second_states, mode="clip")
    range_stops[starts_utterance, 0] = np.minimum(range_stops[starts_utterance, 0], initial_stops)
    # It ends in one of its last two states.
    final_starts = np.searchsorted(states.first_frames, last_frames[ends_utterance], "right") - 2
    range_starts[ends_utterance, -1] = np.maximum(range_starts[ends_utterance, -1], final_starts)

    if layout.is_padding is not None:
        final_states = np.searchsorted(states.first_frames, last_frames[:, None], "right") - 1
        range_starts = np.where(layout.is_padding, final_states, range_starts)
        range_stops = np.where(layout.is_padding, final_states + 1, range_stops)
    return range_starts, range_stops


def _run_forward_backward(
    emission_scores: torch.Tensor, transition_scores: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the state posteriors and each chunk's total log probability.

    `emission_scores` has shape (batch, output_frames, chunk_states), and `transition_scores`
    (3, batch, chunk_states). The backward pass is a forward pass over the reversed frames and states, so
    both run in one batch.
    """
    reversed_transitions = torch.stack(
        [
            scores.flip(1).roll(_TRANSITION_TYPE_COUNT - 1 - transition_type, 1)
            for transition_type, scores in enumerate(transition_scores)
        ]
    )
    stacked_emissions = torch.cat([emission_scores, emission_scores.flip(1, 2)]).transpose(0, 1)
    stacked_transitions = torch.cat([transition_scores, reversed_transitions], dim=1)
    (stacked_alpha,) = _compute_forward_scores(stacked_emissions, stacked_transitions)
    alpha, reversed_beta = stacked_alpha.transpose(0, 1).chunk(2)
    log_probs = alpha[:, -1].logsumexp(dim=1)
    log_posteriors = alpha + reversed_beta.flip(1, 2) - emission_scores - log_probs[:, None, None]
    return log_posteriors.exp().nan_to_num(0), log_probs


@capture_cuda_graph(1, 2)
def _compute_forward_scores(
    emission_scores: torch.Tensor, transition_scores: torch.Tensor
) -> tuple[torch.Tensor]:
    """Return the log-domain forward scores for `emission_scores` (output_frames, batch, chunk_states)."""
    frame_count, batch_size, state_count = emission_scores.shape
    padding = _TRANSITION_TYPE_COUNT - 1
    padded_alpha = emission_scores.new_full((frame_count, batch_size, padding + state_count), -torch.inf)
    alpha = padded_alpha[..., padding:]
    source_alpha = padded_alpha.unfold(2, state_count, 1).transpose(1, 2)  # a view for each transition type
    alpha[0] = emission_scores[0]
    for frame in range(1, frame_count):
        skip_scores, forward_scores, self_loop_scores = source_alpha[frame - 1] + transition_scores
        incoming_scores = skip_scores.logaddexp(forward_scores).logaddexp(self_loop_scores)
        torch.add(incoming_scores, emission_scores[frame], out=alpha[frame])
    return (alpha,)
