"""Fine-tuning on transcripts or pseudo-labels, in rounds of alignment and training.

This module imports torch.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from hybrid.core.errors import HybridError, report_failures
from hybrid.core.ragged import Ragged
from hybrid.decoding.lattice_decoder import LatticeDecoder
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.execution.progress import track_progress
from hybrid.features.extractor import FRAME_SHIFT_S
from hybrid.gmm.forced_alignment import ForcedAligner
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.hmm.alignment import SupervisedFeatures, upsample_alignment
from hybrid.lang.lang import Lang
from hybrid.lang.tokenizer import Tokenizer
from hybrid.lattice.forward_backward import find_best_words
from hybrid.model.asr_model import AsrModel, get_final_lm_directory
from hybrid.model.model_directory import get_torch_acoustic_model
from hybrid.model.pronunciation_lookup import PronunciationLookup
from hybrid.nnet.losses.base import TrainingDefaults
from hybrid.nnet.options import ChunkingOptions, FineTuningOptions, TrainingOptions
from hybrid.nnet.train.default_hyperparameters import (
    FINE_TUNING_AUGMENTATION,
    compute_default_batch_frames,
    fill_defaults,
    resolve_training_options,
)
from hybrid.nnet.train.fine_tuning import (
    LHUC,
    adapt_phone_lm,
    interpolate_weights,
    make_fine_tuning_criterion,
    parametrize_for_fine_tuning,
    with_network,
)
from hybrid.nnet.train.self_training import SELF_TRAINING_AUGMENTATION
from hybrid.nnet.train.task import TrainingTask
from hybrid.nnet.train.trainer import Trainer
from hybrid.search.beam_search import SearchOptions
from hybrid.training.alignment import ALIGNMENT_FAILURE_MESSAGE
from hybrid.training.dataset import is_within_end_to_end_limit
from hybrid.training.fine_tuning_context import FineTuningContext

Transcripts = Mapping[str, Sequence[str]]
"""The words of each utterance, by utterance id."""

_MIN_FRAMES = 1000
_SUPERVISED_DEFAULTS = TrainingDefaults(0.0015, one_hour_epochs=14, hours_exponent=0.5, max_epochs=30)
_SELF_TRAINING_DEFAULTS = TrainingDefaults(0.0002, one_hour_epochs=2, hours_exponent=0.5, max_epochs=4)
_LHUC_LEARNING_RATE = 0.03
_LABELING_SHARD_FRACTION = 0.05  # Fraction of a training shard that is decoded or aligned at a time.

log = logging.getLogger(__name__)


def fine_tune_model(
    context: FineTuningContext, options: FineTuningOptions, chunking_options: ChunkingOptions
) -> AsrModel:
    """Fine-tune the model of `context` on its utterances, and return the new model.

    Each round decodes the untranscribed utterances to pseudo-labels with the current model, computes the
    targets and trains. If more than half are untranscribed, `_SELF_TRAINING_DEFAULTS` apply.

    Args:
        context: Source model and adaptation data.
        options: Trainable layers, regularization, and the numbers of rounds and epochs.
        chunking_options: Batch size and feature augmentation. Unset fields get fine-tuning defaults.
    """
    source_network = context.acoustic_model.network  # Rejects a GMM before any feature extraction.
    frame_count = context.count_frames(context.utterance_ids)
    if frame_count < _MIN_FRAMES:
        raise HybridError(
            f"DATA has {frame_count * FRAME_SHIFT_S:.2f} s of speech, but adaptation needs at least "
            f"{_MIN_FRAMES * FRAME_SHIFT_S:.0f} s. Add utterances."
        )
    model = context.model
    pronunciation_lookup = PronunciationLookup(context.lang, context.directories.model)
    references = {
        utterance.id: pronunciation_lookup.text_normalizer(utterance.words)
        for utterance in context.utterances
        if options.use_text and utterance.words is not None and utterance.id in context.input_features
    }
    unlabeled_ids = [utterance_id for utterance_id in context.utterance_ids if utterance_id not in references]
    log.info("%d utterances have transcripts, and %d are pseudo-labeled", len(references), len(unlabeled_ids))
    is_self_training = len(unlabeled_ids) > len(references)
    chunking_options, training_options = _resolve_hyperparameters(
        options, chunking_options, context.hours, is_self_training
    )
    round_count = options.rounds or (2 if is_self_training else 1)
    for round_number in range(1, round_count + 1):
        transcripts = references | dict(_generate_pseudo_labels(context, model, unlabeled_ids))
        lang = pronunciation_lookup.make_lang(word for words in transcripts.values() for word in words)
        targets = _compute_targets(context, model, lang, transcripts)
        if round_number == 1 and not is_self_training:
            first_shard = context.split_into_shards(list(targets))[0]
            alignments = Ragged.from_rows([targets[utterance_id] for utterance_id in first_shard])
            acoustic_model = adapt_phone_lm(context.acoustic_model, model.transition_model, alignments)
            model = replace(model, acoustic_model=acoustic_model)
        model = _train_round(
            context, model, targets, options.layers, chunking_options, training_options, round_number
        )
    fine_tuned_network = get_torch_acoustic_model(model, context.directories.model).network
    interpolate_weights(fine_tuned_network, source_network, options.original_share)
    return model


def _resolve_hyperparameters(
    options: FineTuningOptions, chunking_options: ChunkingOptions, hours: float, is_self_training: bool
) -> tuple[ChunkingOptions, TrainingOptions]:
    """Return chunking and training options with the defaults for `hours` of adaptation data.

    A network overfits a small adaptation set quickly, so augmentation is stronger than in training.
    """
    defaults = _SELF_TRAINING_DEFAULTS if is_self_training else _SUPERVISED_DEFAULTS
    augmentation = SELF_TRAINING_AUGMENTATION if is_self_training else FINE_TUNING_AUGMENTATION
    learning_rate = options.learning_rate
    if learning_rate is None:
        learning_rate = _LHUC_LEARNING_RATE if options.layers == LHUC else defaults.learning_rate
    training_options = TrainingOptions(
        epochs=options.epochs or defaults.compute_epoch_count(hours),
        muon=not is_self_training,
        learning_rate=learning_rate,
        warm_up=0.1,
        weight_decay=options.hold,
        average=1,
    )
    batch_frames = compute_default_batch_frames(2 * hours)
    return fill_defaults(chunking_options, batch_frames=batch_frames, **augmentation), training_options


def _generate_pseudo_labels(
    context: FineTuningContext, model: AsrModel, utterance_ids: list[str]
) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the id and best-path words of each of `utterance_ids` that `model` decodes successfully."""
    if not utterance_ids:
        return
    model_directory = context.directories.model
    pipeline = DecodingPipeline.load(
        model, model_directory / GRAPH_DIRECTORY, get_final_lm_directory(model_directory), SearchOptions()
    )
    decoder = LatticeDecoder(model, pipeline.graph, pipeline.beams)
    shards = context.split_into_shards(utterance_ids, _LABELING_SHARD_FRACTION)
    for shard in track_progress(shards, "decoding"):
        hypotheses = decoder.decode_features(
            context.input_features.read(shard),
            lambda lattice: find_best_words(
                pipeline.make_word_lattice(lattice).lattice, pipeline.scoring_parameters.weights
            ),
        )
        for utterance_id, word_ids in zip(shard, hypotheses, strict=True):
            if word_ids is not None:
                yield utterance_id, [pipeline.lang.words[word_id] for word_id in word_ids]


def _compute_targets(
    context: FineTuningContext, model: AsrModel, lang: Lang, transcripts: Transcripts
) -> dict[str, np.ndarray]:
    """Return training targets by utterance id, and report the utterances that have none.

    The targets are token ids for an end-to-end model, and otherwise transition ids at the input frame rate.
    """
    labeled_ids = [utterance_id for utterance_id in context.utterance_ids if utterance_id in transcripts]
    frame_counts = context.input_features.lengths
    targets: dict[str, np.ndarray] = {}
    if model.family == "end_to_end":
        failure_message = "its duration exceeds the limit of an end-to-end model. Segment it."
        tokenizer = Tokenizer(lang.phones)
        for utterance_id in labeled_ids:
            if is_within_end_to_end_limit(frame_counts[utterance_id]):
                targets[utterance_id] = np.array(tokenizer.encode(transcripts[utterance_id]), np.int64)
    else:
        failure_message = ALIGNMENT_FAILURE_MESSAGE
        shards = context.split_into_shards(labeled_ids, _LABELING_SHARD_FRACTION)
        for shard in track_progress(shards, "aligning"):
            word_ids = [lang.words_to_ids(transcripts[utterance_id]) for utterance_id in shard]
            aligner = ForcedAligner(word_ids, lang, model.transition_model)
            alignments = aligner(model.acoustic_model, Ragged.from_rows(context.input_features.read(shard)))
            for utterance_id, alignment in zip(shard, alignments, strict=True):
                if alignment is not None:
                    upsampled = upsample_alignment(alignment, model.transition_model.subsampling_factor)
                    targets[utterance_id] = upsampled[: frame_counts[utterance_id]]
    failures = {
        utterance_id: failure_message for utterance_id in context.utterance_ids if utterance_id not in targets
    }
    report_failures(failures, len(context.utterance_ids), "adapt to")
    return targets


def _train_round(
    context: FineTuningContext,
    model: AsrModel,
    targets: dict[str, np.ndarray],
    trainable_layers: str,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
    round_number: int,
) -> AsrModel:
    """Train `trainable_layers` of `model` on `targets`, and return the model with the new network."""
    shards = context.split_into_shards(list(targets))
    acoustic_model = get_torch_acoustic_model(model, context.directories.model)

    def read_shard(shard_index: int) -> SupervisedFeatures:
        utterance_ids = shards[shard_index]
        return SupervisedFeatures(
            Ragged.from_rows(context.input_features.read(utterance_ids)),
            Ragged.from_rows([targets[utterance_id] for utterance_id in utterance_ids]),
        )

    criterion = make_fine_tuning_criterion(
        acoustic_model, model.transition_model, context.lang, read_shard(0)
    )
    with parametrize_for_fine_tuning(context.acoustic_model, acoustic_model, trainable_layers) as network:
        task = TrainingTask(network, criterion, acoustic_model.torch_device, model.front_end.feature_type)
        chunking_options, training_options = resolve_training_options(
            chunking_options, training_options, task, context.hours
        )
        shard_frame_counts = [context.count_frames(shard) for shard in shards]
        train_shards = task.make_data_shards(shard_frame_counts, read_shard, chunking_options)
        trainer = Trainer(torch.nn.ModuleList([network, criterion]), training_options, task.torch_device)
        trainer.train(train_shards, None, context.make_trainer_paths(f"round{round_number}"))
    return replace(model, acoustic_model=with_network(acoustic_model, network))
