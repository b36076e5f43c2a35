import numpy as np
import torch

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lang.tokenizer import Tokenizer
from hybrid.nnet.losses.base import CriterionContext
from hybrid.nnet.losses.ctc_attention import CtcLoss
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.options import ChunkingOptions
from hybrid.nnet.train.task import TrainingTask
from tests.nnet.devices import CPU
from tests.nnet.small_models import make_token_network

UTTERANCE_LENGTHS = [90, 9, 300, 30, 170, 55]  # 9 frames are too few for the tokens


def make_ctc_batch_factory():
    """Return a token CTC criterion and its batch factory, with one utterance per minibatch."""
    lang = Tokenizer.from_words(["ab"]).make_token_lang(Lang.build([Pronunciation("ab", ("x",))], {}))
    transition_model = TransitionModel.from_ctc_topology(lang.phones.names, lang.phones.base_indices)
    features = Ragged.from_rows([np.ones((length, 4), np.float32) for length in UTTERANCE_LENGTHS])
    data = SupervisedFeatures(features, Ragged.from_rows([np.array([4, 2, 2])] * len(UTTERANCE_LENGTHS)))
    context = CriterionContext(lang, [], transition_model, CriterionOptions(), label_smoothing=0.0)
    criterion = CtcLoss(context, data)
    task = TrainingTask(make_token_network(token_count=5), criterion, CPU)
    options = ChunkingOptions(batch_frames=16, piece_frames=10**9).without_augmentation
    return criterion, task.make_batch_factory(data, options)


def test_whole_utterances_are_sorted_by_length_in_first_epoch_only():
    _, make_batches = make_ctc_batch_factory()
    torch.manual_seed(0)
    assert [batch.size for batch in make_batches(1)] == sorted(UTTERANCE_LENGTHS)
    assert [batch.size for batch in make_batches(2)] != sorted(UTTERANCE_LENGTHS)


def test_ctc_skips_utterance_too_short_for_its_tokens():
    criterion, make_batches = make_ctc_batch_factory()
    shortest_loss, *other_losses = [batch.compute_loss().item() for batch in make_batches(1)]
    assert shortest_loss == 0
    assert criterion.skipped_chunk_count == 1
    assert all(0 < loss < np.inf for loss in other_losses)
