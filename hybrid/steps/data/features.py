"""Commands that extract features and store them in a subdirectory of the data directory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybrid.core.array_archive import UTTERANCES_PER_SHARD, write_archive
from hybrid.core.batching import split_into_batches
from hybrid.core.errors import report_failures
from hybrid.core.hashing import hash_file, hash_values
from hybrid.core.serialization import load_header
from hybrid.corpus.audio import infer_sample_rate, iterate_audio_files, stat_audio_files
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.text_normalization import is_mostly_han
from hybrid.corpus.utterance import Utterance
from hybrid.execution.command_record import get_command_record
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import PerProcessLazyValue, map_batches
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions, SpectrogramOptions
from hybrid.features.pretrained_extractor import PretrainedOptions
from hybrid.features.registry import (
    FeatureOptions,
    get_feature_type,
    make_extractor,
    parse_feature_options,
)
from hybrid.features.store import extract_features, hash_audio_segments, save_feature_header
from hybrid.kaldi.feature_config import FeatureConfigFlag, apply_feature_config


def make_mfcc(
    data_directory: Path, *, mfcc_config: FeatureConfigFlag = None, options: MfccOptions = MfccOptions()
) -> None:
    """Extract MFCCs into the subdirectory `mfcc` of `data_directory`.

    `mfcc_config` is a Kaldi config file with further options.
    """
    _make_spectral_features(data_directory, apply_feature_config(options, mfcc_config))


def make_fbank(
    data_directory: Path, *, fbank_config: FeatureConfigFlag = None, options: FbankOptions = FbankOptions()
) -> None:
    """Extract log mel filterbank features into the subdirectory `fbank` of `data_directory`.

    `fbank_config` is a Kaldi config file with further options.
    """
    _make_spectral_features(data_directory, apply_feature_config(options, fbank_config))


def make_spectrogram(data_directory: Path, *, options: SpectrogramOptions = SpectrogramOptions()) -> None:
    """Extract log spectrograms into the subdirectory `spectrogram` of `data_directory`."""
    _make_spectral_features(data_directory, options)


def make_pretrained(
    data_directory: Path,
    *,
    options: PretrainedOptions = PretrainedOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Extract a pretrained encoder's outputs into the subdirectory `pretrained` of `data_directory`."""
    pinned_options = options.with_pinned_revision()
    utterances = read_data_dir(data_directory)
    _run_feature_step(data_directory, utterances, pinned_options, lambda: pinned_options, device_options)


def _make_spectral_features(data_directory: Path, options: FbankOptions) -> None:
    """Extract the spectral features that `options` defines for `data_directory`.

    If `options.pitch` is None, pitch is added if more than half of the transcript tokens are Han characters.
    """
    utterances = read_data_dir(data_directory)
    if options.pitch is None:
        options = replace(options, pitch=is_mostly_han(utterance.words or () for utterance in utterances))

    def resolve_options() -> FbankOptions:
        return replace(options, sample_rate=options.sample_rate or infer_sample_rate(utterances))

    _run_feature_step(data_directory, utterances, options, resolve_options, DeviceOptions("cpu"))


def _run_feature_step(
    data_directory: Path,
    utterances: list[Utterance],
    requested_options: FeatureOptions,
    resolve_options: Callable[[], FeatureOptions],
    device_options: DeviceOptions,
) -> None:
    """Extract and store the features of `utterances`, unless they are up to date.

    `requested_options` is part of the step key. `resolve_options` returns them with defaults
    resolved, which may open audio files, so it is called only if the step runs.
    """
    feature_type = get_feature_type(requested_options)

    def write_outputs(staging_directory: Path) -> None:
        options = resolve_options()
        extractor = PerProcessLazyValue(lambda: make_extractor(options, device_options))
        extractor.get()  # Invalid options raise an error in this process, and not on a worker.
        failures: dict[str, str] = {}

        def extract_batch(batch: list[Utterance]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
            batch_failures: dict[str, str] = {}
            features = extract_features(extractor.get(), batch, batch_failures)
            return features, batch_failures

        def iterate_shards() -> Iterator[dict[str, np.ndarray]]:
            batches = split_into_batches(utterances, UTTERANCES_PER_SHARD)
            results = map_batches(extract_batch, batches)
            for features, batch_failures in track_progress(results, feature_type, len(batches)):
                failures.update(batch_failures)
                yield features

        write_archive(staging_directory, "features", iterate_shards())
        report_failures(failures, len(utterances), "read")
        save_feature_header(staging_directory, options, utterances)

    output_directory = data_directory / feature_type

    def has_same_features(staging_directory: Path) -> bool:
        """Return whether `staging_directory` and `output_directory` have the same features and options.

        The header's hashes of the audio paths and times are ignored, because no later step depends on them.
        """
        return _hash_features(staging_directory) == _hash_features(output_directory)

    # The key has only the audio's metadata, so the audio is no input, but a quick check must cover it.
    get_command_record().input_paths += iterate_audio_files(utterances)
    settings = {
        "options": requested_options,
        "audio": hash_audio_segments(utterances),
        "audio_versions": hash_values(stat_audio_files(utterances)),
        "precision": device_options.precision,
    }
    run_step(
        f"make_{feature_type}",
        output_directory,
        write_outputs,
        {},
        settings,
        is_equivalent=has_same_features,
    )


def _hash_features(directory: Path) -> tuple[FeatureOptions, dict[str, str]]:
    """Return the options of the features in `directory`, and the hash of each file of their archive."""
    header = load_header(directory / "extractor.json")
    options = parse_feature_options(
        **{key: value for key, value in header.items() if not key.startswith("audio")}
    )
    return options, {path.name: hash_file(path) for path in directory.glob("features.*")}
