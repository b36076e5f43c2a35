"""Acoustic network training: builds the dataset, network and criterion, and runs the trainer.

This module imports torch.
"""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import torch

from hybrid.core.batching import split_by_size
from hybrid.core.errors import FileError, HybridError
from hybrid.core.serialization import save_header
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.torch_device import TorchDevice, configure_torch_threads
from hybrid.features.cmvn import Cmvn
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.pitch import PITCH_DIM
from hybrid.features.registry import PRETRAINED, serialize_feature_options
from hybrid.features.transforms import estimate_pca_whitening
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.model.asr_model import CURVES_FILE, AsrModel
from hybrid.model.model_directory import load_torch_model
from hybrid.nnet.losses.base import Criterion, CriterionContext
from hybrid.nnet.losses.cross_entropy import CrossEntropyLoss
from hybrid.nnet.losses.ctc_attention import ATTENTION_LABEL_SMOOTHING, CtcLoss, JointCtcAttentionLoss
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.losses.registry import find_criterion
from hybrid.nnet.models.acoustic_network import AcousticNetwork, NetworkDimensions
from hybrid.nnet.models.encoders import resolve_encoder_options
from hybrid.nnet.options import EncoderOptions, InputOptions
from hybrid.nnet.train.default_hyperparameters import MIN_FINE_TUNING_DROPOUT, resolve_training_options
from hybrid.nnet.train.task import TrainingTask
from hybrid.nnet.train.trainer import DataShard, Trainer, TrainerPaths
from hybrid.training.config import (
    AttentionTrainingConfig,
    CrossEntropyTrainingConfig,
    CtcTrainingConfig,
    NewNetworkConfig,
    SequenceTrainingConfig,
    TrainingConfig,
    TrainingDirectories,
)
from hybrid.training.dataset import AcousticDataset

_PCA_FRAMES = 100_000

log = logging.getLogger(__name__)


class TrainingComponents(NamedTuple):
    """The dataset, feature pipeline, initialized network and criterion of one training run."""

    dataset: AcousticDataset
    feature_pipeline: FeaturePipeline
    network: AcousticNetwork
    criterion: Criterion


def train_acoustic_model(
    directories: TrainingDirectories,
    config: TrainingConfig,
    device_options: DeviceOptions,
    output_directory: Path,
    tensorboard_directory: Path,
) -> None:
    """Train an acoustic network and save it as a model directory.

    Args:
        directories: Training data and the other inputs.
        config: Initialization, loss and hyperparameters.
        device_options: Device and precision to train with.
        output_directory: Receives the model and its loss curves. Training resumes from the checkpoint
            in this directory, if there is one.
        tensorboard_directory: Receives TensorBoard event files.
    """
    configure_torch_threads()
    if isinstance(config, SequenceTrainingConfig):
        components = _init_from_trained_model(directories, config, device_options)
    else:
        assert isinstance(config, NewNetworkConfig)
        components = _init_from_scratch(directories, config, device_options)
    dataset, feature_pipeline, network, criterion = components
    torch_device = TorchDevice.from_options(device_options)
    task = TrainingTask(network, criterion, torch_device, feature_pipeline.feature_type)
    chunking_options, training_options = resolve_training_options(
        config.chunking_options, config.training_options, task, dataset.hours, dataset.provenance.transferred
    )
    log.info("%s, %s, %s, %s", network.options, network.dimensions, chunking_options, training_options)
    nonspeech_fraction = config.nonspeech_options.nonspeech
    inserter = None
    if nonspeech_fraction:
        inserter = dataset.make_nonspeech_inserter(feature_pipeline, nonspeech_fraction)
        configure_torch_threads()  # a pretrained extractor has limited them
    is_augmented = bool(dataset.augmented_archives or inserter)

    def read_shard(shard_index: int) -> SupervisedFeatures:
        if not is_augmented:
            return dataset.read_shard(dataset.shards[shard_index], feature_pipeline)
        seed = int(torch.randint(1 << 31, ()))
        return dataset.sample_shard(dataset.shards[shard_index], feature_pipeline, inserter, seed)

    assert chunking_options.batch_frames
    shard_frame_counts = [
        round((1 + nonspeech_fraction) * dataset.count_frames(shard)) for shard in dataset.shards
    ]
    train_shards = task.make_data_shards(
        shard_frame_counts, read_shard, chunking_options, reload_each_epoch=is_augmented
    )
    dev_shard = None
    if directories.dev:
        dev_sample = dataset.read_dev_sample(directories.dev, feature_pipeline)
        batch_factory = task.make_batch_factory(dev_sample, chunking_options.without_augmentation)
        dev_shard = DataShard(len(dev_sample.features.values), chunking_options.batch_frames, batch_factory)

    trainer = Trainer(torch.nn.ModuleList([network, criterion]), training_options, torch_device)
    trainer_paths = TrainerPaths(output_directory / ".checkpoint", tensorboard_directory)
    trainer.train(train_shards, dev_shard, trainer_paths)

    acoustic_model = criterion.build_acoustic_model(network, torch_device)
    model = AsrModel(
        feature_pipeline, criterion.transition_model, acoustic_model, provenance=dataset.provenance
    )
    model.save(output_directory)
    save_header(output_directory / CURVES_FILE, **trainer.loss_curves)


def _init_from_scratch(
    directories: TrainingDirectories, config: NewNetworkConfig, device_options: DeviceOptions
) -> TrainingComponents:
    """Build a new network. With `directories.transfer`, copy that model's hidden layers into it."""
    dataset = AcousticDataset(directories, config.input_options.features, device_options)
    feature_pipeline = _estimate_feature_pipeline(dataset, config.input_options, device_options)
    if not directories.transfer:
        has_pretrained_features = feature_pipeline.feature_type == PRETRAINED
        encoder_options = resolve_encoder_options(
            config.encoder_options, dataset.hours, has_pretrained_features
        )
        network, criterion = _build_network_and_criterion(dataset, feature_pipeline, encoder_options, config)
        return TrainingComponents(dataset, feature_pipeline, network, criterion)

    pretrained_model, pretrained_acoustic_model = load_torch_model(directories.transfer, device_options)
    pretrained_network = pretrained_acoustic_model.network
    _require_same_feature_options(pretrained_model.front_end, feature_pipeline, directories.transfer)
    encoder_options = _inherit_encoder_options(
        pretrained_network.options, config.encoder_options, directories.transfer
    )
    network, criterion = _build_network_and_criterion(dataset, feature_pipeline, encoder_options, config)
    network.load_pretrained_weights(pretrained_network, has_same_pdfs=False)
    dataset.provenance = dataset.provenance.merge(pretrained_model.provenance)._replace(transferred=True)
    return TrainingComponents(dataset, feature_pipeline, network, criterion)


def _init_from_trained_model(
    directories: TrainingDirectories, config: SequenceTrainingConfig, device_options: DeviceOptions
) -> TrainingComponents:
    """Build a network with the feature pipeline, architecture and weights of the initial model.

    The output layer is copied only if the criterion uses the same pdfs as the initial model.
    """
    initial_model, initial_acoustic_model = load_torch_model(config.initial_model_directory, device_options)
    initial_network = initial_acoustic_model.network
    feature_pipeline = initial_model.front_end
    dataset = AcousticDataset(directories, feature_pipeline.feature_type, device_options)
    dataset.feature_archive.require_options(feature_pipeline.feature_options)
    network, criterion = _build_network_and_criterion(
        dataset, feature_pipeline, initial_network.options, config
    )
    has_same_pdfs = initial_model.transition_model.signature == criterion.transition_model.signature
    if criterion.needs_trained_outputs and not has_same_pdfs:
        message = (
            f"--criterion {config.criterion_options.criterion} needs a network that was trained on the tree "
            f"of {directories.alignments}. Use a cross-entropy model such as exp/dnn."
        )
        raise FileError(config.initial_model_directory, None, message)
    network.load_pretrained_weights(initial_network, has_same_pdfs)
    dataset.provenance = dataset.provenance.merge(initial_model.provenance)
    return TrainingComponents(dataset, feature_pipeline, network, criterion)


def _inherit_encoder_options(
    pretrained_options: EncoderOptions, requested_options: EncoderOptions, pretrained_directory: Path
) -> EncoderOptions:
    """Return `pretrained_options` with the requested dropout, or with the fine-tuning default.

    Raises:
        FileError: Another non-default field of `requested_options` conflicts with the pretrained model.
    """
    defaults = asdict(type(requested_options)())
    overrides = {name: value for name, value in asdict(requested_options).items() if value != defaults[name]}
    options = replace(pretrained_options, dropout=overrides.get("dropout", MIN_FINE_TUNING_DROPOUT))
    for name, requested_value in overrides.items():
        pretrained_value = getattr(options, name)
        if pretrained_value != requested_value:
            flag = "--" + name.replace("_", "-")
            message = (
                f"the pretrained model's {name} is {pretrained_value}, but {flag} is {requested_value}. "
                f"Omit {flag} or --transfer."
            )
            raise FileError(pretrained_directory, None, message)
    return options


def _require_same_feature_options(
    pretrained_pipeline: FeaturePipeline, feature_pipeline: FeaturePipeline, pretrained_directory: Path
) -> None:
    """Raise unless a model with `pretrained_pipeline` can be transferred to `feature_pipeline`.

    The pitch option may differ, because one language may need pitch features and the other not.
    """
    if feature_pipeline.feature_type == PRETRAINED:
        raise HybridError("--transfer cannot be combined with --features pretrained. Omit --transfer.")
    expected_options = serialize_feature_options(pretrained_pipeline.feature_options)
    for name, actual_value in serialize_feature_options(feature_pipeline.feature_options).items():
        if name != "pitch" and expected_options.get(name) != actual_value:
            message = (
                f"the pretrained model's features have {name} {expected_options[name]}, not {actual_value}. "
                "Extract the features again with the pretrained model's options."
            )
            raise FileError(pretrained_directory, None, message)


def _estimate_feature_pipeline(
    dataset: AcousticDataset, input_options: InputOptions, device_options: DeviceOptions
) -> FeaturePipeline:
    """Estimate CMVN on the first shard and, for pretrained features, a PCA whitening projection."""
    archive = dataset.feature_archive
    first_shard_features = (archive.read([utterance.id])[0] for utterance in dataset.shards[0])
    cmvn = Cmvn.estimate(input_options.cmvn, first_shard_features)
    feature_pipeline = FeaturePipeline(archive.feature_options, cmvn, device=device_options)
    if feature_pipeline.feature_type != PRETRAINED:
        return feature_pipeline
    pca_utterance_count = split_by_size(dataset.frame_counts, _PCA_FRAMES)[0].stop
    pca_sample = dataset.read_shard(dataset.utterances[:pca_utterance_count], feature_pipeline)
    projection = estimate_pca_whitening(pca_sample.features.values, input_options.components)
    return replace(feature_pipeline, projection=projection)


def _build_network_and_criterion(
    dataset: AcousticDataset,
    feature_pipeline: FeaturePipeline,
    encoder_options: EncoderOptions,
    config: TrainingConfig,
) -> tuple[AcousticNetwork, Criterion]:
    """Build the criterion, then a randomly initialized network with one output for each of its pdfs."""
    criterion = _build_criterion(dataset, feature_pipeline, config)
    torch.manual_seed(config.training_options.seed)
    transition_model = criterion.transition_model
    pitch_dim = PITCH_DIM if feature_pipeline.feature_options.pitch else 0
    dimensions = NetworkDimensions(
        feature_pipeline.dim - pitch_dim,
        transition_model.pdf_count,
        transition_model.subsampling_factor,
        pitch_dim,
    )
    network = AcousticNetwork(dimensions, encoder_options)
    criterion.add_auxiliary_layers(network.hidden_dim)
    return network, criterion


def _build_criterion(
    dataset: AcousticDataset, feature_pipeline: FeaturePipeline, config: TrainingConfig
) -> Criterion:
    """Build the criterion that `config` selects. It estimates its statistics on the first shard."""

    def make_context(criterion_options: CriterionOptions, default_smoothing: float = 0.0) -> CriterionContext:
        label_smoothing = config.training_options.label_smoothing
        if label_smoothing is None:
            label_smoothing = default_smoothing
        transcripts = [utterance.words or () for utterance in dataset.utterances]
        transition_model = dataset.targets.transition_model
        return CriterionContext(
            dataset.lang, transcripts, transition_model, criterion_options, label_smoothing
        )

    first_shard = dataset.read_shard(dataset.shards[0], feature_pipeline)
    match config:
        case CrossEntropyTrainingConfig():
            return CrossEntropyLoss(make_context(CriterionOptions()), first_shard)
        case CtcTrainingConfig():
            return CtcLoss(make_context(CriterionOptions()), first_shard)
        case AttentionTrainingConfig():
            context = make_context(CriterionOptions(), ATTENTION_LABEL_SMOOTHING)
            return JointCtcAttentionLoss(context, first_shard, config.decoder_options)
        case SequenceTrainingConfig():
            criterion_class = find_criterion(config.criterion_options.criterion)
            return criterion_class(make_context(config.criterion_options), first_shard)
    raise TypeError(f"config has the unsupported type {type(config).__name__}")
