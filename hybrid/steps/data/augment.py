"""The command that stores Fbank features of noisy, reverberated and speed-perturbed copies of a dataset."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np

from hybrid.core.array_archive import split_into_shards, write_archive
from hybrid.core.serialization import save_header
from hybrid.corpus.audio import read_samples
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.utterance import Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_key import StepInputs
from hybrid.features.augmentation.noise_reverb import list_audio_files
from hybrid.features.augmentation.waveform import AugmentationOptions, WaveformAugmenter, make_seeded_rng
from hybrid.features.registry import make_extractor, serialize_feature_options
from hybrid.features.store import FeatureArchive
from hybrid.model.provenance import record_augmentation_sources
from hybrid.training.dataset import AUGMENTATION_HEADER

NoiseDirectoryArgument = Annotated[Path | None, "a directory of noise recordings"]
RirDirectoryArgument = Annotated[Path | None, "a directory of room impulse responses (RIRs)"]


def augment_data(
    data_directory: Annotated[Path, "a data directory with Fbank features"],
    output_directory: Path,
    *,
    noise: NoiseDirectoryArgument = None,
    rooms: RirDirectoryArgument = None,
    options: AugmentationOptions = AugmentationOptions(),
) -> None:
    """Write the features of `options.copies` augmented copies of `data_directory` to `output_directory`.

    `noise` and `rooms` are directories of noise and RIR files. The features of each copy are resampled to
    the original's frame count, so that the original's alignment is valid for all copies.
    """
    feature_archive = FeatureArchive(data_directory, "fbank")
    noise_paths = list_audio_files(noise)
    rir_paths = list_audio_files(rooms)

    def write_outputs(staging_directory: Path) -> None:
        extractor = make_extractor(feature_archive.feature_options)
        utterances = [
            utterance for utterance in read_data_dir(data_directory) if utterance.id in feature_archive
        ]
        augmenter = WaveformAugmenter(noise_paths, rir_paths, utterances, extractor.rate_hz, options)

        def extract_augmented_features(copy_index: int, utterance: Utterance) -> tuple[str, np.ndarray]:
            rng = make_seeded_rng(options.seed, copy_index, utterance.id)
            features = extractor(augmenter(read_samples(utterance, extractor.rate_hz), rng))
            if len(features):
                features = _resample_frames(features, feature_archive.lengths[utterance.id])
            return utterance.id, features

        def iterate_augmented_features(copy_index: int) -> Iterator[tuple[str, np.ndarray]]:
            results = map_in_threads(functools.partial(extract_augmented_features, copy_index), utterances)
            for utterance_id, features in track_progress(results, "augmenting", len(utterances)):
                if len(features):
                    yield utterance_id, features

        for copy_index in range(options.copies):
            shards = split_into_shards(iterate_augmented_features(copy_index))
            write_archive(staging_directory, f"version{copy_index}", shards)
        save_header(
            staging_directory / AUGMENTATION_HEADER,
            copies=options.copies,
            features=serialize_feature_options(feature_archive.feature_options),
            sounds=record_augmentation_sources(noise_paths + rir_paths).sounds,
        )

    inputs: StepInputs = {"features": feature_archive.directory, "noise": noise_paths, "rooms": rir_paths}
    run_step("augment", output_directory, write_outputs, inputs, {"options": options})


def _resample_frames(features: np.ndarray, frame_count: int) -> np.ndarray:
    """Resample `features` of shape (time, dim) to (frame_count, dim) by nearest-neighbor interpolation."""
    positions = (np.arange(frame_count) + 0.5) * len(features) / max(frame_count, 1)
    return features[positions.astype(int)]
