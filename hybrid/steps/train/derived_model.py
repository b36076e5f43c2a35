"""The cached step shared by commands that derive a new model from a trained model and speech data."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from hybrid.corpus.audio import iterate_audio_files
from hybrid.corpus.dataset_identity import describe_utterances
from hybrid.corpus.utterance import Utterance
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.distributed_launch import run_training_step
from hybrid.execution.step_key import StepInputs, StepSettings
from hybrid.model.asr_model import AsrModel
from hybrid.model.model_directory import list_component_directories, save_derived_model
from hybrid.training.fine_tuning_context import FineTuningContext, FineTuningDirectories

SourceModelArgument = Annotated[Path, "a model directory with a decoding graph"]
OutputModelArgument = Annotated[Path, "the model directory to write"]


def run_derived_model_step(
    step_name: str,
    directories: FineTuningDirectories,
    utterances: Sequence[Utterance],
    derive_model: Callable[[FineTuningContext], AsrModel],
    settings: StepSettings,
    device_options: DeviceOptions,
    other_inputs: StepInputs | None = None,
) -> None:
    """Derive a model and save it with the source model's graph and LMs, unless it is up to date.

    Args:
        step_name: Name of the step in its manifest and log file.
        directories: Paths of the source model, the dataset and the output.
        utterances: The utterances of the dataset to use.
        derive_model: Returns the new model.
        settings: Options that affect the result.
        device_options: Devices to train on.
        other_inputs: Files that `derive_model` reads, besides the model and the dataset.
    """

    def write_outputs(staging_directory: Path) -> None:
        with tempfile.TemporaryDirectory(prefix=".inputs", dir=staging_directory) as scratch_directory:
            model = derive_model(
                FineTuningContext(
                    directories, utterances, device_options, staging_directory, Path(scratch_directory)
                )
            )
        save_derived_model(model, directories.model, staging_directory)

    step_settings = {**settings, "utterances": describe_utterances(utterances)}
    inputs = {
        "model": list_component_directories(directories.model),
        "data": directories.data,
        "audio": list(iterate_audio_files(utterances)),
        **(other_inputs or {}),
    }
    run_training_step(
        step_name,
        directories.output,
        write_outputs,
        inputs,
        step_settings,
        device_options,
        standalone=True,
    )
