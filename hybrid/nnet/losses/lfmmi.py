"""Lattice-free MMI (Povey et al., 2016): its tree, phone LM and numerator, and the trainer's criterion."""

import numpy as np
import torch
from torch import nn

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import PhoneSegments, SupervisedFeatures, split_to_phones
from hybrid.hmm.transition_model import TransitionModel, get_self_loop_id
from hybrid.lang.phones import PhoneSet
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import Criterion, CriterionContext, LossFunction, NetworkOutput, TrainingDefaults
from hybrid.nnet.losses.biphone_tree import build_chain_transition_model, map_phones_to_leaves
from hybrid.nnet.losses.denominator import Denominator, estimate_phone_lm
from hybrid.nnet.losses.numerator import NumeratorStates

DEFAULT_TOLERANCE_FRAMES = 5
_HALF_LEAK_VOCABULARY_SIZE = 700  # the vocabulary size at which the default leak is 0.5


def compute_default_leak(vocabulary_size: int) -> float:
    """Return the unigram weight of the phone LM, which is higher for a smaller `vocabulary_size`.

    The bigram of a small vocabulary memorizes the words, so the network would not learn to discriminate them.
    """
    return 1 / (1 + vocabulary_size / _HALF_LEAK_VOCABULARY_SIZE)


def build_tree_and_phone_lm(
    alignment_model: TransitionModel, sample: SupervisedFeatures, leaf_count: int | None, leak: float
) -> tuple[TransitionModel, np.ndarray]:
    """Return a chain transition model and its denominator phone LM, both estimated from `sample`.

    Args:
        alignment_model: The model that defines the transition ids in `sample`.
        leaf_count: The maximum number of tree leaves. None depends on the size of `sample`.
        leak: The interpolation weight of the unigram in the phone LM.
    """
    phones = PhoneSet(alignment_model.phones)
    features, alignments = sample
    chain_model = build_chain_transition_model(
        alignment_model, alignments, features.values, phones, leaf_count
    )
    leaf_ids = map_phones_to_leaves(alignments, alignment_model, chain_model)
    return chain_model, estimate_phone_lm(leaf_ids, chain_model.tree.pdf_count, leak)


def make_chain_numerator_states(
    segments: PhoneSegments, chain_model: TransitionModel, phone_lm: np.ndarray
) -> NumeratorStates:
    """Return two states for each phone in `segments`: its first output frame, and an optional self-loop.

    `chain_model` gives their pdfs, and `phone_lm` their costs.
    """
    bigram = phone_lm[:-1]
    unigram = phone_lm[-1]
    entry_ids = chain_model.get_entry_transition_ids(segments.phone_contexts)[:, 0]
    transition_ids = np.column_stack([entry_ids, get_self_loop_id(entry_ids)]).ravel()
    leaf_ids = chain_model.transition_id_to_pdf[entry_ids]
    is_entry_state = np.tile([True, False], len(entry_ids))
    return NumeratorStates(
        pdf_ids=chain_model.transition_id_to_pdf[transition_ids],
        first_frames=segments.start_frames.repeat(2),
        last_frames=segments.last_frames.repeat(2),
        has_self_loop=~is_entry_state,
        has_skip_arc=is_entry_state,
        entry_costs=-np.log(bigram[np.roll(leaf_ids, 1), leaf_ids]).repeat(2) * is_entry_state,
        start_costs=-np.log(unigram[leaf_ids]).repeat(2),
    )


class LfMmiCriterion(Criterion):
    """LF-MMI on chunks, denominator minus numerator log probability, with cross-entropy regularization.

    The tree and the phone LM are estimated from `sample`, unless `context` has a phone LM. The submodule
    `output` is the cross-entropy head, whose targets are the numerator posteriors.
    """

    training_defaults = TrainingDefaults(0.003, one_hour_epochs=125, hours_exponent=0.8, max_epochs=60)
    phone_lm: np.ndarray

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures) -> None:
        super().__init__(context, sample)
        if context.phone_lm is None:
            leak = context.options.leak
            if leak is None:
                vocabulary = {word for transcript in context.transcripts for word in transcript}
                leak = compute_default_leak(len(vocabulary))
            self.transition_model, self.phone_lm = build_tree_and_phone_lm(
                context.transition_model, sample, context.options.leaves, leak
            )
        else:
            self.transition_model = context.transition_model
            self.phone_lm = context.phone_lm
        self.denominator = Denominator(self.phone_lm)

    def add_auxiliary_layers(self, hidden_dim: int) -> None:
        self.output = nn.Linear(hidden_dim, self.transition_model.pdf_count)

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        segments = split_to_phones(self.context.transition_model, alignments)
        states = make_chain_numerator_states(segments, self.transition_model, self.phone_lm)
        cross_entropy_weight = self.context.options.cross_entropy

        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            numerator = self.make_numerator(states, batch, DEFAULT_TOLERANCE_FRAMES, output.logits)
            denominator_log_prob = self.denominator.compute_log_prob(output.logits, numerator.has_valid_path)
            mmi_loss = denominator_log_prob - numerator.compute_log_prob()
            if not cross_entropy_weight:
                return mmi_loss
            state_log_probs = numerator.gather_state_scores(self.output(output.hidden).log_softmax(dim=2))
            return mmi_loss - cross_entropy_weight * (state_log_probs * numerator.posteriors).sum()

        return compute_loss
