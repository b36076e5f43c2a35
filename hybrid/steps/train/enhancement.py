"""Commands that add speech enhancement to the feature pipeline of a trained model."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.loader import load_dataset
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_cache import run_step
from hybrid.features.augmentation.noise_reverb import list_audio_files
from hybrid.features.augmentation.waveform import NoiseOptions
from hybrid.features.fbank_mfcc import FbankOptions, SpectralExtractor
from hybrid.features.pipeline import FeaturePipeline
from hybrid.model.asr_model import AsrModel
from hybrid.model.model_directory import list_component_directories, save_derived_model
from hybrid.nnet.options import DenoiserOptions
from hybrid.steps.data.augment import NoiseDirectoryArgument, RirDirectoryArgument
from hybrid.steps.train.derived_model import OutputModelArgument, SourceModelArgument, run_derived_model_step
from hybrid.training.fine_tuning_context import FineTuningContext, FineTuningDirectories


def add_wiener_filter(model_directory: SourceModelArgument, output_directory: OutputModelArgument) -> None:
    """Copy the model in `model_directory` to `output_directory` with Wiener filtering enabled."""

    def write_outputs(staging_directory: Path) -> None:
        feature_options = replace(_load_spectral_feature_options(model_directory), wiener=True)
        SpectralExtractor(feature_options)  # The constructor rejects incompatible options.
        model = AsrModel.load(model_directory, DeviceOptions("cpu"))
        model = model.with_front_end(feature_options=feature_options)
        save_derived_model(model, model_directory, staging_directory)

    inputs = {"model": list_component_directories(model_directory)}
    run_step("add_wiener", output_directory, write_outputs, inputs, standalone=True)


def add_denoiser(
    model_directory: SourceModelArgument,
    data_path: Annotated[Path, "clean speech, such as the training data; transcripts are not required"],
    output_directory: OutputModelArgument,
    *,
    noise: NoiseDirectoryArgument = None,
    rooms: RirDirectoryArgument = None,
    noise_options: NoiseOptions = NoiseOptions(),
    denoiser_options: DenoiserOptions = DenoiserOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Copy the model in `model_directory` to `output_directory` with a trained denoising autoencoder.

    The training pairs are the clean speech in `data_path` and the same speech augmented with the noise
    files in `noise` and the RIR files in `rooms`. At least one of the two directories is required.
    """
    if not (noise or rooms):
        raise HybridError("denoiser training needs noise or RIRs. Pass --noise DIR, --rooms DIR or both.")
    noise_paths = list_audio_files(noise)
    rir_paths = list_audio_files(rooms)

    def derive_model(context: FineTuningContext) -> AsrModel:
        from hybrid.training.denoiser_training import train_denoiser

        _load_spectral_feature_options(model_directory)  # Rejects a model with pretrained features.
        return train_denoiser(context, noise_paths, rir_paths, noise_options, denoiser_options)

    settings = {"noise": noise_options, "denoiser": denoiser_options}
    other_inputs = {"noise": noise_paths, "rooms": rir_paths}
    directories = FineTuningDirectories(model_directory, data_path, output_directory)
    utterances = load_dataset(data_path, with_text=False)
    run_derived_model_step(
        "add_denoiser", directories, utterances, derive_model, settings, device_options, other_inputs
    )


def _load_spectral_feature_options(model_directory: Path) -> FbankOptions:
    """Return the feature options of `model_directory`, or raise `FileError` for pretrained features."""
    feature_options = FeaturePipeline.load(model_directory).feature_options
    if not isinstance(feature_options, FbankOptions):
        message = "this model's pretrained encoder reads the waveform. Use a model with Fbank features."
        raise FileError(model_directory, None, message)
    return feature_options
