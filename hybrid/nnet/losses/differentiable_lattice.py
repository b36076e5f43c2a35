"""Lattice objectives as differentiable functions of network scores. Only arc scores are copied to the CPU."""

import numpy as np
import torch

from hybrid.lattice.forward_backward import (
    LatticeScales,
    compute_arc_posteriors,
    compute_expected_rewards,
    compute_forward_log_probs,
)
from hybrid.nnet.losses.numerator import attach_gradient
from hybrid.search.raw_lattice import Lattice

_UNIT_SCALES = LatticeScales(1.0)


class DifferentiableLattice:
    """A lattice whose acoustic costs are overwritten, in place, by the negated `scores`.

    `scores` are scaled log-likelihoods of shape (frame_count, pdf_count).

    Attributes:
        arc_frames: The frame index of each emitting arc.
        transition_ids: The transition id of each emitting arc.
        arc_posteriors: The posterior probability of each emitting arc.
    """

    def __init__(self, lattice: Lattice, transition_id_to_pdf: np.ndarray, scores: torch.Tensor) -> None:
        self._lattice = lattice
        self._device = scores.device
        self._is_emitting = lattice.arcs["tid"] > 0
        emitting_arcs = lattice.arcs[self._is_emitting]
        self.arc_frames = lattice.state_frames[emitting_arcs["source"]]
        self.transition_ids = emitting_arcs["tid"]
        pdf_ids = transition_id_to_pdf[self.transition_ids]
        score_indices = torch.from_numpy(self.arc_frames.astype(np.int64) * scores.shape[1] + pdf_ids)
        self._arc_scores = scores.flatten().index_select(0, score_indices.to(self._device)).float()
        lattice.arcs["acoustic"][self._is_emitting] = -self._arc_scores.detach().cpu().numpy()
        self.arc_posteriors = compute_arc_posteriors(lattice, _UNIT_SCALES)[self._is_emitting]

    def to_tensor(self, values: np.ndarray) -> torch.Tensor:
        """Return `values` as a float32 tensor on the device of the scores."""
        return torch.from_numpy(values).to(self._device, torch.float32)

    def compute_log_prob(self, gradient_weights: np.ndarray | float = 1.0) -> torch.Tensor:
        """Return the total log probability of all paths.

        `gradient_weights` scales the gradient of each emitting arc, and does not affect the value.
        """
        log_prob = compute_forward_log_probs(self._lattice, _UNIT_SCALES)[-1]
        gradient = self.to_tensor(self.arc_posteriors * gradient_weights)
        return attach_gradient(log_prob, self._arc_scores, gradient)

    def compute_expected_accuracy(self, arc_accuracies: np.ndarray) -> torch.Tensor:
        """Return the expected sum along a path of `arc_accuracies`, which has one entry per emitting arc."""
        rewards = np.zeros(len(self._is_emitting))
        rewards[self._is_emitting] = arc_accuracies
        expected_accuracy = self.arc_posteriors @ arc_accuracies
        accuracy_given_arc = compute_expected_rewards(self._lattice, _UNIT_SCALES, rewards)[self._is_emitting]
        gradient = self.to_tensor(self.arc_posteriors * (accuracy_given_arc - expected_accuracy))
        return attach_gradient(expected_accuracy, self._arc_scores, gradient)
