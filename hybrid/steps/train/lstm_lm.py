"""The command that trains an LSTM language model."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_lines, split_words
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.distributed_launch import run_training_step
from hybrid.nnet.options import LstmLmOptions, TrainingOptions

_DEFAULT_EPOCHS = 6
_DEFAULT_LEARNING_RATE = 0.003


def train_lstm_lm(
    text_path: Annotated[Path, "a data directory, or a text file with one sentence per line"],
    output_directory: Path,
    *,
    lm_options: LstmLmOptions = LstmLmOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Train an LSTM LM on the sentences in `text_path`, and write it to `output_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        import torch

        from hybrid.execution.torch_device import TorchDevice
        from hybrid.nnet.lm.lstm_lm import LstmLm
        from hybrid.nnet.train.trainer import Trainer, TrainerPaths

        sentences = _read_sentences(text_path)
        torch_device = TorchDevice.from_options(device_options)
        torch.manual_seed(training_options.seed)
        model = LstmLm.from_sentences(sentences, lm_options, torch_device)
        trainer = Trainer(model, _resolve_training_options(training_options), torch_device)
        shard = model.make_data_shard(sentences, training_options.label_smoothing or 0.0)
        trainer_paths = TrainerPaths(staging_directory / ".checkpoint", output_directory / "log/tensorboard")
        trainer.train([shard], None, trainer_paths)
        model.save(staging_directory)

    inputs = {"text": text_path}
    settings = {"lm": lm_options, "training": training_options}
    run_training_step("train_lstm_lm", output_directory, write_outputs, inputs, settings, device_options)


def _read_sentences(text_path: Path) -> list[list[str]]:
    """Return the words of each transcript of a data directory, or of each line of a text file."""
    if text_path.is_dir():
        utterances = read_transcribed_data_dir(text_path)
        sentences = [list(utterance.words) for utterance in utterances if utterance.words]
    else:
        sentences = [split_words(line) for _, line in read_lines(text_path)]
    if not sentences:
        raise FileError(text_path, None, "the training text is empty. Write one sentence per line.")
    return sentences


def _resolve_training_options(options: TrainingOptions) -> TrainingOptions:
    """Return `options` with the LSTM LM's defaults for an unset epoch count and learning rate."""
    learning_rate = _DEFAULT_LEARNING_RATE if options.learning_rate is None else options.learning_rate
    return replace(options, epochs=options.epochs or _DEFAULT_EPOCHS, learning_rate=learning_rate)
