"""Speaker adaptation of an LF-MMI network by self-training on pseudo-labels with strong SpecAugment."""

import copy

import torch

from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.options import ChunkingOptions, SelfTrainingOptions, TrainingOptions
from hybrid.nnet.train.default_hyperparameters import fill_defaults
from hybrid.nnet.train.fine_tuning import make_fine_tuning_criterion, with_network
from hybrid.nnet.train.task import TrainingTask
from hybrid.nnet.train.trainer import DataShard, Trainer

_BATCH_FRAMES = 1500
SELF_TRAINING_AUGMENTATION = {"warp": 0, "tempo": 0.2, "masked_bins": 15, "masked_frames": 30}
# VTLP and channel perturbation are disabled, because the speaker and the channel are what is adapted to.
_CHUNKING_OPTIONS = fill_defaults(
    ChunkingOptions(batch_frames=_BATCH_FRAMES, piece_frames=200, channel=0), **SELF_TRAINING_AUGMENTATION
)


def self_train_on_speaker(
    model: TorchAcousticModel,
    transition_model: TransitionModel,
    lang: Lang,
    speaker_data: SupervisedFeatures,
    feature_type: str,
    options: SelfTrainingOptions,
) -> TorchAcousticModel:
    """Return a copy of `model` trained on `speaker_data`: features with first-pass alignments.

    The output layer and the batch normalization statistics are frozen.
    """
    network = copy.deepcopy(model.network)
    network.freeze_batch_norm = True
    network.output.requires_grad_(False)
    criterion = make_fine_tuning_criterion(model, transition_model, lang, speaker_data)
    task = TrainingTask(network, criterion, model.torch_device, feature_type)
    training_options = TrainingOptions(
        epochs=options.adapt_epochs, muon=False, learning_rate=options.adapt_rate, warm_up=0.1, weight_decay=0
    )
    trainer = Trainer(torch.nn.ModuleList([network, criterion]), training_options, model.torch_device)
    make_batches = task.make_batch_factory(speaker_data, _CHUNKING_OPTIONS)
    trainer.train_without_checkpoints(
        DataShard(len(speaker_data.features.values), _BATCH_FRAMES, make_batches)
    )
    return with_network(model, network)
