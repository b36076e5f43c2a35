"""Input directories and configurations of acoustic network training. This module does not import torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from hybrid.features.pipeline import FeaturePipeline
from hybrid.nnet.encoder_plugin import find_encoder_source_file
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.options import (
    AttentionDecoderOptions,
    ChunkingOptions,
    EncoderOptions,
    InputOptions,
    NonspeechOptions,
    TrainingOptions,
)


@dataclass(frozen=True, kw_only=True)
class TrainingDirectories:
    """The input directories of one training run.

    Attributes:
        data: Training data directory, with stored features.
        lang: Lang directory, with phones for a hybrid model or tokens for an end-to-end model.
        alignments: Alignments of `data`, or None for an end-to-end model.
        dev: Data directory on which the validation loss is computed.
        augmented: Augmented copies of `data`, written by `hybrid augment`.
        transfer: Pretrained model whose hidden layers initialize the network.
    """

    data: Path
    lang: Path
    alignments: Path | None = None
    dev: Path | None = None
    augmented: Path | None = None
    transfer: Path | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(ABC):
    """Options of one training run. The subclass selects the initialization and the loss.

    The fields that differ from their defaults are part of the step key, except those with `repr=False`.
    """

    chunking_options: ChunkingOptions
    nonspeech_options: NonspeechOptions
    training_options: TrainingOptions

    @abstractmethod
    def get_feature_type(self) -> str:
        """Return the type of the stored features that the network reads, such as "fbank"."""

    @abstractmethod
    def list_input_paths(self) -> list[Path]:
        """Return the paths, other than `TrainingDirectories`, whose contents determine the network."""


@dataclass(frozen=True, kw_only=True)
class NewNetworkConfig(TrainingConfig):
    """Base class of configs that build a new network and estimate a new feature pipeline."""

    encoder_options: EncoderOptions
    input_options: InputOptions

    def get_feature_type(self) -> str:
        """Return the feature type that `input_options` selects."""
        return self.input_options.features

    def list_input_paths(self) -> list[Path]:
        """Return the source file of a plugin encoder, or an empty list for a built-in encoder."""
        source_file = find_encoder_source_file(self.encoder_options.encoder)
        return [source_file] if source_file else []


@dataclass(frozen=True, kw_only=True)
class CrossEntropyTrainingConfig(NewNetworkConfig):
    """Frame-level cross-entropy training on the pdfs of an alignment."""


@dataclass(frozen=True, kw_only=True)
class CtcTrainingConfig(NewNetworkConfig):
    """End-to-end CTC training on tokenized transcripts."""


@dataclass(frozen=True, kw_only=True)
class AttentionTrainingConfig(NewNetworkConfig):
    """End-to-end joint CTC and attention training on tokenized transcripts."""

    decoder_options: AttentionDecoderOptions


@dataclass(frozen=True, kw_only=True)
class SequenceTrainingConfig(TrainingConfig):
    """Continued training of an existing network with the loss that `criterion_options` selects."""

    # The step key covers the model's contents and not its path, so a work directory can be moved.
    initial_model_directory: Path = field(repr=False)
    criterion_options: CriterionOptions

    def get_feature_type(self) -> str:
        """Return the feature type of the initial model."""
        return FeaturePipeline.load(self.initial_model_directory).feature_type

    def list_input_paths(self) -> list[Path]:
        """Return the directory of the initial model."""
        return [self.initial_model_directory]
