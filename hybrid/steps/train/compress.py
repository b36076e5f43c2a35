"""Commands that compress a model by distillation, pruning or INT8 quantization."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import require_extra
from hybrid.core.options import define_option
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.split import shuffle_by_hash
from hybrid.execution.device_options import DeviceOptions
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.options import ChunkingOptions, EncoderOptions, TrainingOptions
from hybrid.steps.train.derived_model import OutputModelArgument, SourceModelArgument, run_derived_model_step
from hybrid.training.fine_tuning_context import FineTuningContext, FineTuningDirectories

UnlabeledDataArgument = Annotated[Path, "a dataset of in-domain speech; transcripts are not required"]

_CALIBRATION_UTTERANCE_COUNT = 100


@dataclass(frozen=True)
class PruningOptions:
    """Options of structured channel pruning."""

    keep: float = define_option(0.5, "fraction of each layer's channels to keep", minimum=0.01, less_than=1)


@dataclass(frozen=True)
class QuantizationOptions:
    """Options of INT8 quantization."""

    aware_epochs: int = define_option(
        0, "epochs of quantization-aware training; 0 selects post-training quantization", minimum=0
    )


def write_distilled_model(
    teacher_directory: SourceModelArgument,
    data_path: UnlabeledDataArgument,
    output_directory: OutputModelArgument,
    *,
    encoder_options: EncoderOptions = EncoderOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Distill the model in `teacher_directory` on `data_path`, and write the student to `output_directory`.

    `encoder_options` defines the student's architecture.
    """

    def derive_model(context: FineTuningContext) -> AsrModel:
        from hybrid.training.compression import distill_model

        return distill_model(context, encoder_options, chunking_options, training_options)

    directories = FineTuningDirectories(teacher_directory, data_path, output_directory)
    utterances = load_dataset(data_path, with_text=False)
    settings = {"encoder": encoder_options, "chunking": chunking_options, "training": training_options}
    run_derived_model_step("distil", directories, utterances, derive_model, settings, device_options)


def write_pruned_model(
    model_directory: SourceModelArgument,
    data_path: UnlabeledDataArgument,
    output_directory: OutputModelArgument,
    *,
    pruning_options: PruningOptions = PruningOptions(),
    chunking_options: ChunkingOptions = ChunkingOptions(),
    training_options: TrainingOptions = TrainingOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Prune the model in `model_directory`, fine-tune it on `data_path`, and write `output_directory`."""

    def derive_model(context: FineTuningContext) -> AsrModel:
        from hybrid.training.compression import prune_model

        return prune_model(context, pruning_options.keep, chunking_options, training_options)

    directories = FineTuningDirectories(model_directory, data_path, output_directory)
    utterances = load_dataset(data_path, with_text=False)
    settings = {"pruning": pruning_options, "chunking": chunking_options, "training": training_options}
    run_derived_model_step("prune", directories, utterances, derive_model, settings, device_options)


def write_quantized_model(
    model_directory: SourceModelArgument,
    data_path: UnlabeledDataArgument,
    output_directory: OutputModelArgument,
    *,
    options: QuantizationOptions = QuantizationOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Write the model in `model_directory` to `output_directory` with an INT8 ONNX network.

    Activation ranges are calibrated on a sample of `data_path`. If `options.aware_epochs` is positive,
    quantization-aware training on all of `data_path` runs first.
    """

    def derive_model(context: FineTuningContext) -> AsrModel:
        from hybrid.training.compression import read_calibration_chunks, train_quantization_aware

        with require_extra("onnx"):
            from hybrid.nnet.export.quantization import FakeQuantizationMode, quantize_onnx_model
            from hybrid.nnet.export.torch_onnx import export_to_onnx

        if options.aware_epochs:
            float_model = train_quantization_aware(context, FakeQuantizationMode, options.aware_epochs)
        else:
            float_model = context.acoustic_model
        int8_model = quantize_onnx_model(export_to_onnx(float_model), read_calibration_chunks(context))
        return replace(context.model, acoustic_model=int8_model)

    utterances = load_dataset(data_path, with_text=False)
    if not options.aware_epochs:
        # Calibration alone needs only a sample of the data and one device.
        utterances = shuffle_by_hash(utterances)[:_CALIBRATION_UTTERANCE_COUNT]
        device_options = replace(device_options, device=device_options.local_device_name)
    directories = FineTuningDirectories(model_directory, data_path, output_directory)
    settings = {"options": options}
    run_derived_model_step("quantize", directories, utterances, derive_model, settings, device_options)
