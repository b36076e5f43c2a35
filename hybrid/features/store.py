"""Batch feature extraction, and the feature archives of a data directory."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.errors import FileError, HybridError
from hybrid.core.hashing import hash_values
from hybrid.core.serialization import load_header, save_header
from hybrid.corpus.audio import AudioError, read_samples, stat_audio_files
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.utterance import Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.step_manifest import hash_contents
from hybrid.features.endpointer import SpeechRuns, detect_pauses, extract_speech_runs
from hybrid.features.extractor import FRAME_LENGTH_S, FRAME_SHIFT_S, FeatureExtractor
from hybrid.features.registry import (
    FEATURE_TYPES,
    PRETRAINED,
    FeatureOptions,
    get_feature_type,
    parse_feature_options,
    serialize_feature_options,
)

FRAMES_PER_HOUR = round(3600 / FRAME_SHIFT_S)
_HEADER_FILE_NAME = "extractor.json"
_ARCHIVE_NAME = "features"


def extract_features(
    extractor: FeatureExtractor,
    utterances: Sequence[Utterance],
    failures: dict[str, str],
    cached_features: ArrayArchive | None = None,
) -> dict[str, np.ndarray]:
    """Extract features in parallel, and return the (time, dim) arrays by utterance id.

    Args:
        extractor: The extractor. Audio is resampled to its rate.
        utterances: The utterances to read.
        failures: Receives an error message for each utterance id that is unreadable or shorter than a frame.
        cached_features: Features to read instead of computing them, for the utterances that it contains.
    """

    def extract_utterance(utterance_id: str, samples: np.ndarray) -> np.ndarray | None:
        if cached_features is not None and utterance_id in cached_features:
            features = cached_features[utterance_id]
        else:
            features = extractor(samples)
        return features if len(features) else None

    return _map_utterances(extract_utterance, utterances, extractor.rate_hz, failures)


def extract_speech_features(
    extractor: FeatureExtractor,
    utterances: Sequence[Utterance],
    failures: dict[str, str],
    cached_features: ArrayArchive | None = None,
) -> dict[str, SpeechRuns]:
    """Extract the features of the speech runs of `utterances` in parallel, and return them by utterance id.

    The arguments are as in `extract_features`. `cached_features` is read only for utterances without pauses.
    """

    def extract_utterance(utterance_id: str, samples: np.ndarray) -> SpeechRuns | None:
        is_pause = detect_pauses(samples, extractor.rate_hz)
        if cached_features is not None and utterance_id in cached_features and not is_pause.any():
            features = cached_features[utterance_id]
            return SpeechRuns([features], [0], len(features))
        runs = extract_speech_runs(extractor, samples, is_pause)
        return runs if runs.frame_count else None

    return _map_utterances(extract_utterance, utterances, extractor.rate_hz, failures)


def _map_utterances[Result](
    extract: Callable[[str, np.ndarray], Result | None],
    utterances: Sequence[Utterance],
    rate_hz: int,
    failures: dict[str, str],
) -> dict[str, Result]:
    """Apply `extract` in parallel to the id and the samples, at `rate_hz`, of each of `utterances`.

    Returns the results by utterance id. If the audio is unreadable, or `extract` returns None because there
    are no frames, an error message is added to `failures` instead.
    """

    def process_utterance(utterance: Utterance) -> Result | str:
        """Return the result, or an error message."""
        try:
            samples = read_samples(utterance, rate_hz)
        except AudioError as error:
            return str(error)
        result = extract(utterance.id, samples)
        return f"it is shorter than one frame ({FRAME_LENGTH_S} s). Remove it." if result is None else result

    results = {}
    for utterance, result in zip(utterances, map_in_threads(process_utterance, utterances), strict=True):
        if isinstance(result, str):
            failures[utterance.id] = result
        else:
            results[utterance.id] = result
    return results


def hash_audio_segments(utterances: Sequence[Utterance]) -> str:
    """Hash the ids, audio sources, channels and time ranges of `utterances`, without reading audio."""
    segments = []
    for utterance in utterances:
        recording = utterance.recording
        segments.append(
            (utterance.id, recording.source, recording.channel, utterance.start_s, utterance.end_s)
        )
    return hash_values(segments)


def _make_header(options: FeatureOptions, utterances: Sequence[Utterance]) -> dict[str, object]:
    return {
        "audio": hash_audio_segments(utterances),
        "audio_versions": hash_values(stat_audio_files(utterances)),
        **serialize_feature_options(options),
    }


def save_feature_header(directory: Path, options: FeatureOptions, utterances: Sequence[Utterance]) -> None:
    """Write `extractor.json` into `directory`, with `options` and hashes of the audio of `utterances`."""
    save_header(directory / _HEADER_FILE_NAME, **_make_header(options, utterances))


def open_cached_features(
    data_directory: Path, options: FeatureOptions, utterances: Sequence[Utterance]
) -> ArrayArchive | None:
    """Return the pretrained features in `data_directory` if they match `options` and `utterances`, or None.

    Only pretrained features are cached, because of their compute cost. Other feature types give None.
    """
    directory = data_directory / PRETRAINED
    if get_feature_type(options) != PRETRAINED or not (directory / _HEADER_FILE_NAME).exists():
        return None
    header = load_header(directory / _HEADER_FILE_NAME)
    expected_header = _make_header(options, utterances)
    for key in ("audio", "audio_versions"):
        if header.pop(key) != expected_header[key]:
            return None
    if parse_feature_options(**header) != options:  # parsed, because a header may lack newer options
        return None
    return ArrayArchive(directory, _ARCHIVE_NAME)


def hash_cached_features(data_directory: Path, options: FeatureOptions) -> str | None:
    """Hash the files that `open_cached_features` may read, for a step's fingerprint. None if none exist."""
    directory = data_directory / PRETRAINED
    if get_feature_type(options) != PRETRAINED or not directory.is_dir():
        return None
    return hash_contents(directory)


class FeatureArchive(ArrayArchive):
    """The stored features of type `feature_type` in `data_directory`, as (time, dim) arrays by utterance id.

    Attributes:
        directory: The subdirectory that holds the archive.
        feature_options: The options that the features were computed with.

    Raises:
        FileError: The features are missing, or were computed from other audio segments.
    """

    def __init__(self, data_directory: Path, feature_type: str) -> None:
        self.directory = data_directory / feature_type
        script = f"steps/make_{feature_type}.sh"
        if not (self.directory / _HEADER_FILE_NAME).exists():
            raise FileError(data_directory, None, f"it has no {feature_type} features. Run {script} on it.")
        super().__init__(self.directory, _ARCHIVE_NAME)
        header = load_header(self.directory / _HEADER_FILE_NAME)
        if header.pop("audio") != hash_audio_segments(read_data_dir(data_directory)):
            raise FileError(
                self.directory, None, f"the data has changed since feature extraction. Run {script} again."
            )
        del header["audio_versions"]
        self.feature_options = parse_feature_options(**header)

    def require_options(self, expected_options: FeatureOptions) -> None:
        """Raise FileError unless the features were computed with a model's `expected_options`."""
        if expected_options != self.feature_options:
            raise FileError(
                self.directory,
                None,
                f"the features have {self.feature_options}, but the model expects {expected_options}. "
                "Extract them again with the model's options.",
            )


def load_features(data_directory: str | Path, feature_type: str = "fbank") -> FeatureArchive:
    """Open the stored features of `data_directory` as a mapping from utterance id to a (frames, dim) array.

    The features are not normalized: see `Cmvn` and `FeaturePipeline`. Each array is read when it is accessed.

    Args:
        data_directory: A Kaldi data directory, such as `data/train`.
        feature_type: "fbank", "mfcc", "spectrogram" or "pretrained".

    Raises:
        HybridError: `feature_type` is unknown, or the features are missing or older than the data.
    """
    if feature_type not in FEATURE_TYPES:
        raise HybridError(f"feature_type is {feature_type!r}. Use one of: {', '.join(FEATURE_TYPES)}.")
    return FeatureArchive(Path(data_directory), feature_type)
