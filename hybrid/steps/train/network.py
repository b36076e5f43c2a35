"""Commands that train acoustic networks: cross-entropy, sequence training, CTC and attention."""

from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.corpus.audio import iterate_audio_files
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.distributed_launch import run_training_step
from hybrid.execution.step_manifest import hash_contents
from hybrid.features.store import FeatureArchive, hash_cached_features
from hybrid.model.asr_model import load_model_header
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.options import (
    AttentionDecoderOptions,
    AttentionEncoderOptions,
    ChunkingOptions,
    EncoderOptions,
    InputOptions,
    NonspeechOptions,
    TrainingOptions,
)
from hybrid.steps.align.align import AlignmentsArgument
from hybrid.training.config import (
    AttentionTrainingConfig,
    CrossEntropyTrainingConfig,
    CtcTrainingConfig,
    SequenceTrainingConfig,
    TrainingConfig,
    TrainingDirectories,
)

DevDataArgument = Annotated[Path | None, "a data directory for the validation loss and early stopping"]
AugmentedDataArgument = Annotated[Path | None, "augmented copies of DATA, written by 'hybrid augment'"]
TransferModelArgument = Annotated[
    Path | None, "a pretrained model of any language, whose architecture and hidden layers are transferred"
]
TokenLangArgument = Annotated[Path, "a lang directory with tokens, written by 'hybrid prepare-units'"]


def train_dnn(
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: AlignmentsArgument,
    output_directory: Path,
    *,
    dev: DevDataArgument = None,
    augmented: AugmentedDataArgument = None,
    transfer: TransferModelArgument = None,
    encoder_options: EncoderOptions = EncoderOptions(),
    input_options: InputOptions = InputOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    nonspeech_options: NonspeechOptions = NonspeechOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Train a new network with frame-level cross-entropy, and write it to `output_directory`.

    The targets are the pdfs of the alignments in `alignment_directory`. `TrainingDirectories` describes
    the other input directories.
    """
    directories = TrainingDirectories(
        data=data_directory,
        lang=lang_directory,
        alignments=alignment_directory,
        dev=dev,
        augmented=augmented,
        transfer=transfer,
    )
    config = CrossEntropyTrainingConfig(
        encoder_options=encoder_options,
        input_options=input_options,
        chunking_options=chunking_options,
        nonspeech_options=nonspeech_options,
        training_options=training_options,
    )
    _run_network_training_step("train_dnn", directories, output_directory, config, device_options)


def train_sequence(
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: AlignmentsArgument,
    init_directory: Annotated[Path, "the model whose network initializes training"],
    output_directory: Path,
    *,
    dev: DevDataArgument = None,
    augmented: AugmentedDataArgument = None,
    criterion_options: CriterionOptions = CriterionOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    nonspeech_options: NonspeechOptions = NonspeechOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Continue training the network in `init_directory`, and write the result to `output_directory`.

    `criterion_options` selects the loss, such as LF-MMI or sMBR. `TrainingDirectories` describes the other
    input directories.
    """
    if load_model_header(init_directory)["family"] == "gmm":
        raise FileError(init_directory, None, "this is a GMM, but INIT must be a network such as exp/dnn.")
    directories = TrainingDirectories(
        data=data_directory, lang=lang_directory, alignments=alignment_directory, dev=dev, augmented=augmented
    )
    config = SequenceTrainingConfig(
        initial_model_directory=init_directory,
        criterion_options=criterion_options,
        chunking_options=chunking_options,
        nonspeech_options=nonspeech_options,
        training_options=training_options,
    )
    _run_network_training_step("train_sequence", directories, output_directory, config, device_options)


def train_ctc(
    data_directory: Path,
    lang_directory: TokenLangArgument,
    output_directory: Path,
    *,
    dev: DevDataArgument = None,
    augmented: AugmentedDataArgument = None,
    transfer: TransferModelArgument = None,
    encoder_options: EncoderOptions = EncoderOptions(),
    input_options: InputOptions = InputOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    nonspeech_options: NonspeechOptions = NonspeechOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Train a new network end to end with CTC, and write it to `output_directory`.

    The targets are the transcripts of `data_directory`, tokenized by `lang_directory`.
    `TrainingDirectories` describes the other input directories.
    """
    directories = TrainingDirectories(
        data=data_directory, lang=lang_directory, dev=dev, augmented=augmented, transfer=transfer
    )
    config = CtcTrainingConfig(
        encoder_options=encoder_options,
        input_options=input_options,
        chunking_options=chunking_options,
        nonspeech_options=nonspeech_options,
        training_options=training_options,
    )
    _run_network_training_step("train_ctc", directories, output_directory, config, device_options)


def train_attention(
    data_directory: Path,
    lang_directory: TokenLangArgument,
    output_directory: Path,
    *,
    dev: DevDataArgument = None,
    augmented: AugmentedDataArgument = None,
    transfer: TransferModelArgument = None,
    encoder_options: AttentionEncoderOptions = AttentionEncoderOptions(),
    decoder_options: AttentionDecoderOptions = AttentionDecoderOptions(),
    input_options: InputOptions = InputOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    nonspeech_options: NonspeechOptions = NonspeechOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Train an encoder-decoder with a joint CTC and attention loss, and write it to `output_directory`.

    The targets are the transcripts of `data_directory`, tokenized by `lang_directory`.
    `TrainingDirectories` describes the other input directories.
    """
    directories = TrainingDirectories(
        data=data_directory, lang=lang_directory, dev=dev, augmented=augmented, transfer=transfer
    )
    config = AttentionTrainingConfig(
        encoder_options=encoder_options,
        decoder_options=decoder_options,
        input_options=input_options,
        chunking_options=chunking_options,
        nonspeech_options=nonspeech_options,
        training_options=training_options,
    )
    _run_network_training_step("train_attention", directories, output_directory, config, device_options)


def _run_network_training_step(
    step_name: str,
    directories: TrainingDirectories,
    output_directory: Path,
    config: TrainingConfig,
    device_options: DeviceOptions,
) -> None:
    """Train the network that `config` describes, unless `output_directory` is up to date.

    torch is imported only if training runs.
    """

    def write_outputs(staging_directory: Path) -> None:
        from hybrid.training.acoustic_training import train_acoustic_model

        tensorboard_directory = output_directory / "log/tensorboard"
        train_acoustic_model(directories, config, device_options, staging_directory, tensorboard_directory)

    config_paths = config.list_input_paths()
    feature_archive = FeatureArchive(directories.data, config.get_feature_type())
    dev_utterances = []
    dev_feature_hash = None
    if directories.dev:
        dev_utterances = read_transcribed_data_dir(directories.dev)
        dev_feature_hash = hash_cached_features(directories.dev, feature_archive.feature_options)
    inputs = {
        "data": directories.data,
        "features": feature_archive.directory,
        "lang": directories.lang,
        "alignments": directories.alignments,
        "augmented": directories.augmented,
        "dev": directories.dev,
        "dev_audio": list(iterate_audio_files(dev_utterances)),
        "network": config_paths,
    }
    # The pretrained model is hashed as a setting and not listed as an input. It is not an upstream step of
    # this experiment, whose results must stay valid when that model changes.
    transfer_hash = hash_contents(directories.transfer) if directories.transfer else None
    settings = {"config": config, "dev_features": dev_feature_hash, "transfer": transfer_hash}
    run_training_step(step_name, output_directory, write_outputs, inputs, settings, device_options)
