"""The command that fine-tunes a model to a speaker or a domain."""

from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_values
from hybrid.core.serialization import load_header, save_header
from hybrid.corpus.loader import load_dataset
from hybrid.execution.device_options import DeviceOptions
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.options import ChunkingOptions, FineTuningOptions
from hybrid.steps.train.derived_model import SourceModelArgument, run_derived_model_step
from hybrid.training.fine_tuning_context import FineTuningContext, FineTuningDirectories

_ADAPTATION_HEADER = "adapted.json"


def adapt_model(
    model_directory: SourceModelArgument,
    data_path: Annotated[Path, "adaptation data in any dataset format, with or without transcripts"],
    output_directory: Annotated[
        Path | None, "the model directory to write; by default MODEL_DATA, next to MODEL"
    ] = None,
    *,
    options: FineTuningOptions = FineTuningOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Fine-tune the model in `model_directory` on `data_path`, and write it to `output_directory`.

    The output records a hash of `data_path`, so that two datasets with the same base name do not overwrite
    each other's default output directory.
    """
    header = {"data": hash_values(str(data_path.resolve()))}

    def derive_model(context: FineTuningContext) -> AsrModel:
        from hybrid.training.fine_tuning import fine_tune_model

        save_header(context.staging_directory / _ADAPTATION_HEADER, **header)
        return fine_tune_model(context, options, chunking_options)

    if not output_directory:
        output_directory = _get_default_output_directory(model_directory, data_path)
        header_path = output_directory / _ADAPTATION_HEADER
        if header_path.exists() and load_header(header_path) != header:
            message = f"this model was adapted to other data than {data_path}. Pass a different OUT."
            raise FileError(output_directory, None, message)
    directories = FineTuningDirectories(model_directory, data_path, output_directory)
    utterances = load_dataset(data_path, with_text=options.use_text)
    settings = {"options": options, "chunking": chunking_options}
    run_derived_model_step("adapt", directories, utterances, derive_model, settings, device_options)
    print(f"The adapted model is in {output_directory}.")


def _get_default_output_directory(model_directory: Path, data_path: Path) -> Path:
    """Return the sibling of `model_directory` whose name has the dataset's base name appended."""
    data_name = data_path.resolve().name if data_path.is_dir() else data_path.name.partition(".")[0]
    model_directory = model_directory.resolve()
    return model_directory.with_name(f"{model_directory.name}_{data_name}")
