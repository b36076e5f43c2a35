"""Connectionist temporal classification (Graves et al., 2006) over tied left biphones. Silence is blank."""

import numpy as np
import torch

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import SupervisedFeatures, split_to_phones
from hybrid.hmm.transition_model import BLANK_PDF, TransitionModel
from hybrid.hmm.tree import CENTER, LEAF, DecisionTree
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.nnet.acoustic_model import compute_log_priors
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import Criterion, CriterionContext, LossFunction, NetworkOutput, TrainingDefaults
from hybrid.nnet.losses.biphone_tree import build_chain_transition_model, map_phones_to_leaves
from hybrid.nnet.losses.numerator import NumeratorStates

_DEFAULT_TOLERANCE_FRAMES = 10
_PRIOR_SCALE = 0.7


def estimate_ctc_log_priors(
    labels: np.ndarray, frame_count: int, transition_model: TransitionModel
) -> np.ndarray:
    """Return scaled log priors, assuming that each of `labels` takes one output frame and blank the rest.

    `frame_count` is the number of input frames. Without priors, decoding deletes low-confidence words.
    """
    pdf_counts = np.bincount(labels, minlength=transition_model.pdf_count)
    pdf_counts[BLANK_PDF] += max(frame_count // transition_model.subsampling_factor - len(labels), 1)
    return _PRIOR_SCALE * compute_log_priors(pdf_counts)


def _add_blank_leaf(tree: DecisionTree, is_silence: np.ndarray) -> DecisionTree:
    """Return `tree` with a blank leaf at index 0, for every phone's second state and for silence phones."""
    first_state_roots = np.where(is_silence, BLANK_PDF, tree.roots[:, 0] + 1)
    second_state_roots = np.full(len(tree.roots), BLANK_PDF)
    return DecisionTree(
        np.column_stack([first_state_roots, second_state_roots]),
        np.append(LEAF, tree.columns),
        np.pad(tree.sets, ((1, 0), (0, 0))),
        np.append(0, tree.children + 1),
    )


class PhoneCtcLoss(Criterion):
    """CTC over the aligned phones, within a time tolerance.

    The tree is built from `sample`, unless the transition model of `context` has the CTC topology.
    """

    training_defaults = TrainingDefaults(0.003, one_hour_epochs=27, hours_exponent=0.45, max_epochs=30)

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures) -> None:
        super().__init__(context, sample)
        features, alignments = sample
        alignment_model = context.transition_model
        if alignment_model.topology == "ctc":
            self.transition_model = alignment_model
        else:
            phones = context.lang.phones
            chain_model = build_chain_transition_model(
                alignment_model, alignments, features.values, phones, context.options.leaves
            )
            tree = _add_blank_leaf(chain_model.tree, phones.base_indices == BLANK_PDF)
            self.transition_model = TransitionModel.from_tree(phones.names, tree, "ctc")
        labels = map_phones_to_leaves(alignments, alignment_model, self.transition_model)
        self.log_priors = estimate_ctc_log_priors(labels, len(features.values), self.transition_model)

    def make_numerator_states(self, alignments: Ragged) -> NumeratorStates:
        """Return the CTC states of `alignments`: a blank before each phone and at each utterance's end."""
        segments = split_to_phones(self.context.transition_model, alignments)
        is_label = self.context.lang.phones.base_indices[segments.phone_contexts[:, CENTER]] != BLANK_PDF
        label_ids = self.transition_model.get_entry_transition_ids(segments.phone_contexts[is_label])[:, 0]
        label_first_frames = segments.start_frames[is_label]
        label_last_frames = segments.last_frames[is_label]

        blank_id = self.transition_model.get_entry_transition_ids(np.array([[0, OPTIONAL_SILENCE, 0]]))[0, 0]
        # A blank may extend from the start of the previous phone to the end of the next one.
        blank_first_frames = np.sort(np.append(alignments.offsets[:-1], label_first_frames))
        blank_last_frames = np.sort(np.append(alignments.offsets[1:] - 1, label_last_frames))

        utterance_indices = np.searchsorted(alignments.offsets, label_first_frames, "right") - 1
        next_blank_indices = np.arange(len(label_ids)) + utterance_indices + 1
        transition_ids = np.insert(np.full(len(blank_first_frames), blank_id), next_blank_indices, label_ids)
        pdf_ids = self.transition_model.transition_id_to_pdf[transition_ids]
        zero_costs = np.zeros(len(pdf_ids), np.float32)
        return NumeratorStates(
            pdf_ids=pdf_ids,
            first_frames=np.insert(blank_first_frames, next_blank_indices, label_first_frames),
            last_frames=np.insert(blank_last_frames, next_blank_indices, label_last_frames),
            has_self_loop=np.ones(len(pdf_ids), bool),
            has_skip_arc=(pdf_ids != BLANK_PDF) & (pdf_ids != np.roll(pdf_ids, 2)),
            entry_costs=zero_costs,
            start_costs=zero_costs,
        )

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        states = self.make_numerator_states(alignments)

        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            log_posteriors = output.logits.float().log_softmax(dim=2)
            numerator = self.make_numerator(states, batch, _DEFAULT_TOLERANCE_FRAMES, log_posteriors)
            return -numerator.compute_log_prob()

        return compute_loss
