"""Commands that validate a dataset, and write a copy without its invalid entries."""

import logging
from pathlib import Path

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.audio import AudioError, read_duration_s
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.utterance import Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.extractor import FRAME_LENGTH_S
from hybrid.steps.data.prepare import (
    DatasetArgument,
    OutputDataArgument,
    TrainingDataArgument,
    VocabularyArgument,
    describe_train_overlap,
    make_text_normalizer,
    write_dataset,
)

log = logging.getLogger(__name__)


def check_data(
    data_path: DatasetArgument, *, apart_from: TrainingDataArgument = None, words: VocabularyArgument = None
) -> None:
    """Validate a dataset and print its statistics.

    Args:
        data_path: Dataset to validate.
        apart_from: Training data to check for overlapping speakers and recordings.
        words: Vocabulary against which the OOV rate is checked.

    Raises:
        HybridError: The dataset has errors. The message lists all of them.
    """
    durations_s, errors = _validate_dataset(data_path)
    utterances = list(durations_s)
    train_utterances = load_dataset(apart_from) if apart_from else []
    for message in describe_train_overlap(utterances, train_utterances):
        log.warning("%s: %s", data_path, message)
    empty_ids = [utterance.id for utterance in utterances if utterance.words == ()]
    if empty_ids:
        log.warning(
            "%d transcripts, such as that of %s, are empty and are treated as silence.",
            len(empty_ids),
            empty_ids[0],
        )
    if words:
        from hybrid.steps.lang.oov import MAX_OOV_RATE, OovStatistics, read_vocabulary

        normalized_utterances = make_text_normalizer(words, []).normalize_transcripts(utterances)
        oov_statistics = OovStatistics(normalized_utterances, set(read_vocabulary(words)))
        if oov_statistics.oov_rate > MAX_OOV_RATE:
            errors.append(HybridError(f"{oov_statistics} Add them."))
        elif oov_statistics.oov_counts:
            log.warning("%s", oov_statistics)
    if errors:
        raise HybridError(_format_errors(data_path, errors))
    speaker_count = len({utterance.speaker for utterance in utterances})
    hours = sum(durations_s.values()) / 3600
    word_count = sum(len(utterance.words or ()) for utterance in utterances)
    print(
        f"{data_path}: {len(utterances)} utterances, {speaker_count} speakers, {hours:.2f} h, "
        f"{word_count} words; no errors"
    )


def repair_data(data_path: DatasetArgument, output_directory: OutputDataArgument) -> None:
    """Write the valid utterances of `data_path` to `output_directory`, and print the errors.

    All entries with a duplicate id are removed, because the correct one cannot be identified.
    """
    durations_s, errors = _validate_dataset(data_path)
    invalid_ids = {error.key for error in errors if isinstance(error, FileError)}
    valid_utterances = [
        utterance
        for utterance in durations_s
        if utterance.id not in invalid_ids and utterance.recording.id not in invalid_ids
    ]
    if not valid_utterances:
        raise HybridError(_format_errors(data_path, errors))
    write_dataset(output_directory, valid_utterances, data_path)
    if errors:
        print(_format_errors(data_path, errors))
    print(f"{output_directory} has the {len(valid_utterances)} valid utterances.")


def _validate_dataset(data_path: Path) -> tuple[dict[Utterance, float], list[HybridError]]:
    """Return the duration in seconds of each readable utterance, and all errors in the dataset."""
    errors: list[HybridError] = []
    try:
        utterances = load_dataset(data_path, errors.append)
    except FileError as error:
        return {}, [*errors, error]
    durations_s = {}
    for utterance, result in zip(utterances, map_in_threads(_measure_duration_s, utterances), strict=True):
        if isinstance(result, HybridError):
            errors.append(result)
        else:
            durations_s[utterance] = result
    return durations_s, errors


def _measure_duration_s(utterance: Utterance) -> float | HybridError:
    """Return the duration of `utterance` in seconds, or an error if unreadable or below `FRAME_LENGTH_S`."""
    try:
        duration_s = read_duration_s(utterance, require_complete=True)
    except AudioError as error:
        return HybridError(f"{utterance.id}: {error}")
    if duration_s < FRAME_LENGTH_S:
        return HybridError(
            f"{utterance.id}: its duration of {duration_s:.3f} s is shorter than one frame "
            f"({FRAME_LENGTH_S} s). Remove it."
        )
    return duration_s


def _format_errors(data_path: Path, errors: list[HybridError]) -> str:
    return "\n".join([f"{data_path} has {len(errors)} error(s):", *map(str, errors)])
