"""Network compression on untranscribed speech: distillation, pruning and quantization-aware training.

This module imports torch.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.errors import HybridError
from hybrid.core.ragged import Ragged
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.cmvn import Cmvn
from hybrid.features.fbank_mfcc import FbankOptions, SpectralExtractor
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.registry import PRETRAINED
from hybrid.features.store import extract_features
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.export.pruning import prune_network
from hybrid.nnet.losses.base import CriterionContext
from hybrid.nnet.losses.distillation import DistillationLoss, PrecomputedDistillationLoss
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.models.encoders import resolve_encoder_options
from hybrid.nnet.models.encoders.layers import TimeSharedDropout
from hybrid.nnet.options import ChunkingOptions, EncoderOptions, TrainingOptions
from hybrid.nnet.train.default_hyperparameters import resolve_training_options
from hybrid.nnet.train.task import TrainingTask
from hybrid.nnet.train.trainer import Trainer
from hybrid.training.fine_tuning_context import FineTuningContext

_MAX_CALIBRATION_CHUNKS = 100
_MAX_CALIBRATION_CHUNK_FRAMES = 1000
_MAX_CMVN_UTTERANCES = 1000
_NONSPEECH_FRACTION = 0.15  # so that the student learns what its teacher does in noise
_QAT_LEARNING_RATE = 1e-4


def read_calibration_chunks(context: FineTuningContext) -> list[np.ndarray]:
    """Return input features from the start of up to 100 utterances of `context`.

    Each chunk has shape (time, dim), and is padded at both ends with the context frames that the network
    reads.
    """
    receptive_field = context.acoustic_model.geometry
    padding = receptive_field.context + receptive_field.stride
    utterance_features = context.input_features.read(context.utterance_ids[:_MAX_CALIBRATION_CHUNKS])
    return [
        np.pad(features[:_MAX_CALIBRATION_CHUNK_FRAMES], ((padding, padding), (0, 0)), "edge")
        for features in utterance_features
    ]


def distill_model(
    context: FineTuningContext,
    encoder_options: EncoderOptions,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
) -> AsrModel:
    """Train a new student network on the posteriors of the model in `context`, and return its model.

    The student has the teacher's input context and, unless `encoder_options.width` is set, half its
    width. The student of a teacher with pretrained features reads Fbank features instead.
    """
    torch.manual_seed(training_options.seed)
    context = replace(context, nonspeech_fraction=_NONSPEECH_FRACTION)
    if context.model.front_end.feature_type == PRETRAINED:
        return _distill_to_fbank_student(context, encoder_options, chunking_options, training_options)
    teacher = context.acoustic_model.network
    if encoder_options.context not in (None, teacher.options.context):
        raise HybridError(
            f"--context is {encoder_options.context}, but a student must have its teacher's context. "
            f"Use --context {teacher.options.context}."
        )
    assert teacher.options.width
    width = encoder_options.width or max(teacher.options.width // 2, 8)
    encoder_options = replace(encoder_options, context=teacher.options.context, width=width)
    student = AcousticNetwork(teacher.dimensions, resolve_encoder_options(encoder_options, context.hours))
    acoustic_model = _distill_network(context, student, chunking_options, training_options)
    return replace(context.model, acoustic_model=acoustic_model)


def prune_model(
    context: FineTuningContext,
    keep_fraction: float,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
) -> AsrModel:
    """Prune each layer to `keep_fraction` of its channels, and return the model after fine-tuning.

    The pruned network is distilled from the unpruned one, by default for a third of distillation's epochs.
    """
    torch.manual_seed(training_options.seed)
    context = replace(context, nonspeech_fraction=_NONSPEECH_FRACTION)
    device = context.acoustic_model.torch_device.device
    batches = (torch.from_numpy(chunk)[None].to(device) for chunk in read_calibration_chunks(context))
    default_epoch_count = max(DistillationLoss.training_defaults.compute_epoch_count(context.hours) // 3, 1)
    training_options = replace(training_options, epochs=training_options.epochs or default_epoch_count)
    student = prune_network(context.acoustic_model.network, keep_fraction, batches)
    acoustic_model = _distill_network(context, student, chunking_options, training_options)
    return replace(context.model, acoustic_model=acoustic_model)


def train_quantization_aware(
    context: FineTuningContext, fake_quantization: Callable[[], AbstractContextManager], epoch_count: int
) -> TorchAcousticModel:
    """Distill the network of `context` into a copy of itself for `epoch_count` epochs, and return the copy.

    The copy's forward pass runs inside `fake_quantization()`, with frozen batch normalization statistics.
    """
    student = copy.deepcopy(context.acoustic_model.network)
    student.freeze_batch_norm = True
    training_options = TrainingOptions(
        epochs=epoch_count, muon=False, learning_rate=_QAT_LEARNING_RATE, weight_decay=0
    )
    return _distill_network(context, student, ChunkingOptions(), training_options, fake_quantization)


def _distill_to_fbank_student(
    context: FineTuningContext,
    encoder_options: EncoderOptions,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
) -> AsrModel:
    """Distill a teacher that reads pretrained features into a student that reads Fbank features.

    The pretrained encoder dominates the teacher's run time, so the student omits it. The teacher's last
    hidden layer is computed once and stored as the targets.
    """
    teacher = context.acoustic_model
    fbank_options = FbankOptions(context.model.front_end.extractor.rate_hz, pitch=False)
    cmvn_utterances = context.utterances[:: 1 + len(context.utterances) // _MAX_CMVN_UTTERANCES]
    cmvn_features = extract_features(SpectralExtractor(fbank_options), cmvn_utterances, {})
    feature_pipeline = FeaturePipeline(fbank_options, Cmvn.estimate("running", cmvn_features.values()))

    def compute_teacher_hidden(utterance_id: str) -> tuple[str, np.ndarray]:
        """Return the id and the teacher's hidden activations, upsampled to the input frame rate."""
        (features,) = context.input_features.read([utterance_id])
        hidden = teacher.encode(features)[0].half().cpu().numpy()
        return utterance_id, hidden.repeat(teacher.geometry.output_stride, axis=0)[: len(features)]

    input_archive = context.compute_input_features(feature_pipeline, "fbank")
    target_archive = context.store_arrays(
        "hidden", map_in_threads(compute_teacher_hidden, context.utterance_ids)
    )
    dimensions = teacher.network.dimensions._replace(bins=feature_pipeline.dim)
    student = AcousticNetwork(dimensions, resolve_encoder_options(encoder_options, context.hours))
    criterion = PrecomputedDistillationLoss(_make_criterion_context(context), teacher)
    task = TrainingTask(student, criterion, teacher.torch_device)
    acoustic_model = _train_student(
        context, task, chunking_options, training_options, input_archive, target_archive
    )
    return replace(context.model, front_end=feature_pipeline, acoustic_model=acoustic_model)


def _distill_network(
    context: FineTuningContext,
    student: AcousticNetwork,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
    forward_context: Callable[[], AbstractContextManager] = nullcontext,
) -> TorchAcousticModel:
    """Train `student` in place on the posteriors that the teacher computes from the same batches."""
    # The teacher's soft targets already prevent overfitting, so dropout is disabled.
    for module in student.modules():
        if isinstance(module, TimeSharedDropout):
            module.probability = 0.0
    teacher = context.acoustic_model
    criterion = DistillationLoss(_make_criterion_context(context), teacher)
    feature_type = context.model.front_end.feature_type
    task = TrainingTask(student, criterion, teacher.torch_device, feature_type, forward_context)
    acoustic_model = _train_student(context, task, chunking_options, training_options, context.input_features)
    return replace(acoustic_model, warp_count=teacher.warp_count)


def _make_criterion_context(context: FineTuningContext) -> CriterionContext:
    """Return a criterion context without transcripts or label smoothing."""
    return CriterionContext(context.lang, [], context.model.transition_model, CriterionOptions(), 0.0)


def _train_student(
    context: FineTuningContext,
    task: TrainingTask,
    chunking_options: ChunkingOptions,
    training_options: TrainingOptions,
    input_archive: ArrayArchive,
    target_archive: ArrayArchive | None = None,
) -> TorchAcousticModel:
    """Train the network of `task` on `input_archive`, and return it as an acoustic model.

    `target_archive` is None if the criterion runs the teacher itself and reads no stored targets.
    """
    shards = context.split_into_shards(context.utterance_ids)
    chunking_options, training_options = resolve_training_options(
        chunking_options, training_options, task, context.hours
    )

    def read_shard(shard_index: int) -> SupervisedFeatures:
        features = Ragged.from_rows(input_archive.read(shards[shard_index]))
        if target_archive is None:
            return SupervisedFeatures(features, features)
        return SupervisedFeatures(features, Ragged.from_rows(target_archive.read(shards[shard_index])))

    shard_frame_counts = [context.count_frames(shard) for shard in shards]
    train_shards = task.make_data_shards(shard_frame_counts, read_shard, chunking_options)
    trainer = Trainer(task.network, training_options, task.torch_device)
    trainer.train(train_shards, None, context.make_trainer_paths())
    return task.criterion.build_acoustic_model(task.network, task.torch_device)
