"""Two aligned utterances of four phones each, short enough to enumerate all paths, and loss utilities."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import SupervisedFeatures, durations_to_alignment
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import DecisionTree
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import CriterionContext, NetworkOutput
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.losses.registry import find_criterion

LANG = Lang.build([Pronunciation("ab", ("a", "b")), Pronunciation("ba", ("b", "a"))], {})
TRANSITION_MODEL = TransitionModel.from_tree(
    LANG.phones.names, DecisionTree.from_monophones(LANG.phones.base_indices, 3)
)
TRANSCRIPTS = [["ab", "ba"], ["ba"]]
SILENCE_ID = 1
PHONE_SEQUENCES = [
    LANG.phones.pronunciations_to_ids([("a", "b"), ("b", "a")]),
    np.concatenate([[SILENCE_ID], LANG.phones.pronunciations_to_ids([("b", "a")]), [SILENCE_ID]]),
]
STATE_DURATIONS = np.array([2, 3, 1, 1, 2, 1, 1, 2, 1, 1, 2, 1])
PHONE_BOUNDARIES = [0, 6, 10, 14, 18]
ALIGNMENTS = Ragged.from_rows(
    [durations_to_alignment(TRANSITION_MODEL, phone_ids, STATE_DURATIONS) for phone_ids in PHONE_SEQUENCES]
)
UTTERANCE_FRAMES = 18
OUTPUT_FRAMES = 6
FEATURES = np.random.default_rng(0).standard_normal((2 * UTTERANCE_FRAMES, 5)).astype(np.float32)
TRAINING_DATA = SupervisedFeatures(Ragged(FEATURES, ALIGNMENTS.offsets), ALIGNMENTS)
HIDDEN_DIM = 2


def make_criterion(name, device="cpu", **option_overrides):
    options = replace(CriterionOptions(cross_entropy=0.0), **option_overrides)
    context = CriterionContext(LANG, TRANSCRIPTS, TRANSITION_MODEL, options, label_smoothing=0.0)
    criterion = find_criterion(name)(context, TRAINING_DATA)
    criterion.add_auxiliary_layers(HIDDEN_DIM)
    return criterion.to(device)


def make_batch(output_frame_count, start_frame=0, stop_frame=UTTERANCE_FRAMES):
    """Return a batch, without features, of the frames `start_frame:stop_frame` of both utterances."""
    frame_offsets = (np.arange(output_frame_count) + 0.5) * (stop_frame - start_frame) / output_frame_count
    return ChunkBatch(
        features=None,
        frame_indices=start_frame + frame_offsets.astype(int) + [[0], [UTTERANCE_FRAMES]],
        utterance_bounds=np.array([[0, UTTERANCE_FRAMES - 1], [UTTERANCE_FRAMES, 2 * UTTERANCE_FRAMES - 1]]),
        is_at_utterance_bounds=np.array([[start_frame == 0, stop_frame == UTTERANCE_FRAMES]] * 2),
        utterance_indices=np.arange(2),
    )


def make_random_logits(criterion, output_frame_count, device="cpu"):
    torch.manual_seed(0)
    logits = 2 * torch.randn(2, output_frame_count, criterion.transition_model.pdf_count)
    return logits.to(device).requires_grad_()


def compute_loss(criterion, logits, batch):
    """Return the loss of `logits`, whose first `HIDDEN_DIM` columns also serve as the hidden layer."""
    output = NetworkOutput(logits[..., :HIDDEN_DIM].detach(), logits)
    return criterion.make_loss_function(ALIGNMENTS)(output, batch)


def assert_gradient_matches_finite_differences(loss_function, scores):
    (gradient,) = torch.autograd.grad(loss_function(scores), scores)
    assert gradient.abs().max() > 0.01
    for _ in range(8):
        perturbation = 0.01 * torch.randn_like(scores)
        difference = (loss_function(scores + perturbation) - loss_function(scores - perturbation)).item() / 2
        assert difference == pytest.approx((gradient * perturbation).sum().item(), rel=0.02, abs=5e-5)


def is_within_tolerance(phone_index, frame, tolerance):
    """Return whether `frame` is within `tolerance` frames of the aligned phone at `phone_index`."""
    return PHONE_BOUNDARIES[phone_index] - tolerance <= frame < PHONE_BOUNDARIES[phone_index + 1] + tolerance
