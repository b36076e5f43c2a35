"""Default epoch counts, learning rates, minibatch sizes and augmentation strengths of acoustic training."""

import math
import sys
from dataclasses import replace
from typing import Any

from hybrid.features.registry import PRETRAINED
from hybrid.nnet.options import ChunkingOptions, TrainingOptions
from hybrid.nnet.train.task import TrainingTask

_MAX_MILD_AUGMENTATION_EPOCHS = 20
_MILD_AUGMENTATION = {"warp": 0.12, "tempo": 0.15, "masked_bins": 6, "masked_frames": 6}
_STRONG_AUGMENTATION = {"warp": 0.17, "tempo": 0.2, "masked_bins": 11, "masked_frames": 18}
FINE_TUNING_AUGMENTATION = {"warp": 0.2, "tempo": 0.25, "masked_bins": 15, "masked_frames": 32}
MIN_FINE_TUNING_DROPOUT = 0.2


def resolve_training_options(
    chunking: ChunkingOptions,
    training: TrainingOptions,
    task: TrainingTask,
    hours: float,
    is_transferred: bool = False,
) -> tuple[ChunkingOptions, TrainingOptions]:
    """Return `chunking` and `training` with their `auto` fields set to the defaults for `task`.

    More `hours` of training data give fewer epochs and larger minibatches. `is_transferred` is true if the
    network was initialized from a model pretrained on other data.
    """
    criterion = task.criterion
    learning_rate = criterion.training_defaults.learning_rate
    default_epoch_count = criterion.training_defaults.compute_epoch_count(hours)
    if task.feature_type == PRETRAINED:
        # Training converges quickly on these features, and augmentation does not prevent overfitting.
        default_epoch_count = math.ceil(default_epoch_count / 4)
    elif is_transferred and not criterion.needs_trained_outputs:
        # Smaller updates limit catastrophic forgetting of the pretrained weights.
        learning_rate = learning_rate / 3
        chunking = fill_defaults(chunking, **FINE_TUNING_AUGMENTATION)
        if criterion.is_framewise:
            default_epoch_count = math.ceil(default_epoch_count / 8)

    if task.network.receptive_field_radius == 0 and criterion.is_framewise:
        # Independent frames train best with fine shuffling, in minibatches too small to amortize Muon's cost.
        chunking = fill_defaults(chunking, batch_frames=1024, piece_frames=4)
        training = fill_defaults(training, epochs=2 * default_epoch_count, muon=False)
    if criterion.needs_whole_utterances:
        chunking = replace(chunking, piece_frames=sys.maxsize)
    chunking = fill_defaults(chunking, batch_frames=compute_default_batch_frames(hours), piece_frames=200)

    epoch_count = training.epochs or default_epoch_count
    would_overfit = epoch_count > _MAX_MILD_AUGMENTATION_EPOCHS and not criterion.is_framewise
    chunking = fill_defaults(chunking, **(_STRONG_AUGMENTATION if would_overfit else _MILD_AUGMENTATION))
    training = fill_defaults(
        training,
        epochs=epoch_count,
        muon=True,
        learning_rate=learning_rate,
        patience=max(epoch_count // 2, 5),
    )
    return chunking, training


def compute_default_batch_frames(hours: float) -> int:
    """Return the default minibatch size, in frames, for `hours` of training data."""
    return round(min(max(3000 * hours**0.5, 1500), 40_000))


def fill_defaults[Options: (ChunkingOptions, TrainingOptions)](options: Options, **defaults: Any) -> Options:
    """Return `options` with each of `defaults` applied to its field if that field is None."""
    return replace(
        options, **{name: value for name, value in defaults.items() if getattr(options, name) is None}
    )
