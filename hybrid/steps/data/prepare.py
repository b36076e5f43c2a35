"""Commands that import, combine and subset datasets as Kaldi data directories."""

import logging
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.audio import iterate_audio_files
from hybrid.corpus.datadir import read_data_dir, read_transcribed_data_dir, write_data_dir
from hybrid.corpus.dataset_identity import find_previous_sources
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.overlap import find_overlapping_ids
from hybrid.corpus.split import shuffle_by_hash, split_train_dev
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.corpus.utterance import Utterance
from hybrid.execution.command_record import get_command_record
from hybrid.execution.step_cache import run_step

DatasetArgument = Annotated[
    Path,
    "a Kaldi data directory, a directory of audio and .txt files, a CSV or TSV file, or lhotse manifests",
]
OutputDataArgument = Annotated[Path, "the data directory to write"]
TrainingDataArgument = Annotated[
    Path | None, "the training data; warn about speakers and recordings that overlap with it"
]
VocabularyArgument = Annotated[
    Path | None, "a lexicon, lang directory or compiled LM; transcripts are normalized to its vocabulary"
]

_MAX_EXCERPT_LENGTH = 80

log = logging.getLogger(__name__)


def import_data(
    source_path: DatasetArgument,
    output_directory: OutputDataArgument,
    *,
    hold_out_to: Annotated[
        Path | None, "hold out about 10 percent of the data, by speaker if possible, in this directory"
    ] = None,
    apart_from: TrainingDataArgument = None,
    exclude: Annotated[
        Sequence[Path], "a dev or test set; utterances that share audio with it are left out; may be repeated"
    ] = (),
    words: VocabularyArgument = None,
    verbatim: Annotated[bool, "do not normalize the case and punctuation of transcripts"] = False,
) -> None:
    """Convert a transcribed dataset to a Kaldi data directory with normalized transcripts.

    Args:
        source_path: Dataset in any format that `load_dataset` reads.
        output_directory: Data directory to write.
        hold_out_to: Data directory that receives a dev split, which `output_directory` then excludes.
        apart_from: Training data directory to check for overlap. Without `words`, transcripts are
            normalized to match its transcripts.
        exclude: Data sets whose audio is left out of `output_directory`, as is that of `hold_out_to`.
        words: Vocabulary to which transcripts are normalized.
        verbatim: Whether to skip text normalization.
    """
    utterances = load_dataset(source_path)
    for utterance in utterances:
        if utterance.words is None:
            message = f"utterance '{utterance.id}' has no transcript. Add one, or remove the utterance."
            raise FileError(source_path, None, message)
    train_utterances = read_data_dir(apart_from) if apart_from else []
    if not verbatim:
        normalizer = make_text_normalizer(words, train_utterances or utterances)
        normalized_utterances = normalizer.normalize_transcripts(utterances)
        _log_normalized_transcripts(source_path, utterances, normalized_utterances)
        utterances = normalized_utterances
    if not any(utterance.words for utterance in utterances):
        raise FileError(source_path, None, "every transcript is empty. Write them as 'id words' lines.")
    for message in describe_train_overlap(utterances, train_utterances):
        log.warning("%s: %s", source_path, message)
    test_utterances = [utterance for path in exclude for utterance in load_dataset(path)]
    _record_dataset_inputs([source_path, *exclude], [*utterances, *test_utterances, *train_utterances])
    utterances = _exclude_shared_audio(source_path, utterances, test_utterances)
    if hold_out_to:
        utterances, dev_utterances = split_train_dev(utterances)
        utterances = _exclude_shared_audio(source_path, utterances, dev_utterances)
        write_dataset(hold_out_to, dev_utterances, source_path)
    write_dataset(output_directory, utterances, source_path)


def _exclude_shared_audio(
    source_path: Path, utterances: list[Utterance], test_utterances: Sequence[Utterance]
) -> list[Utterance]:
    """Return `utterances` without those that share audio with `test_utterances`, unless over half do.

    In that case the training set is being scored on purpose, and its results are marked instead.
    """
    shared_ids = find_overlapping_ids(utterances, test_utterances) if test_utterances else set()
    if not shared_ids or 2 * len(shared_ids) > len(utterances):
        return utterances
    log.warning(
        "%s: left out %d utterances, such as %s, whose audio is also in a dev or test set.",
        source_path,
        len(shared_ids),
        min(shared_ids),
    )
    return [utterance for utterance in utterances if utterance.id not in shared_ids]


def combine_data(output_directory: OutputDataArgument, *sources: DatasetArgument) -> None:
    """Write the union of the datasets `sources` to `output_directory`.

    Raises:
        HybridError: An utterance or recording id is ambiguous, or only some datasets have transcripts.
    """
    utterances = [utterance for source_path in sources for utterance in load_dataset(source_path)]
    recordings = {utterance.recording for utterance in utterances}
    utterance_id_counts = Counter(utterance.id for utterance in utterances)
    recording_id_counts = Counter(recording.id for recording in recordings)
    for entry_id, occurrence_count in (utterance_id_counts | recording_id_counts).items():
        if occurrence_count > 1:
            raise HybridError(
                f"more than one dataset has the id '{entry_id}'. Add a distinct prefix to each dataset's ids."
            )
    transcribed_count = sum(utterance.words is not None for utterance in utterances)
    if 0 < transcribed_count < len(utterances):
        raise HybridError(
            f"only {transcribed_count} of {len(utterances)} utterances have transcripts. "
            "Combine only the transcribed datasets."
        )
    write_dataset(output_directory, sorted(utterances, key=lambda utterance: utterance.id), *sources)


def subset_data(
    data_directory: Path,
    utterance_count: Annotated[int, "number of utterances to keep"],
    output_directory: OutputDataArgument,
) -> None:
    """Write a deterministic sample of `utterance_count` utterances of `data_directory`."""
    if utterance_count < 1:
        raise HybridError(f"UTTERANCE_COUNT is {utterance_count}, but it must be at least 1.")
    utterances = shuffle_by_hash(read_transcribed_data_dir(data_directory))[:utterance_count]
    write_dataset(output_directory, sorted(utterances, key=lambda utterance: utterance.id), data_directory)


def write_dataset(output_directory: Path, utterances: Sequence[Utterance], *source_paths: Path) -> None:
    """Write `utterances` as a data directory in a cached step.

    Raises:
        FileError: `output_directory` is one of the `source_paths` that the utterances were read from.
    """
    if any(output_directory.resolve() == source_path.resolve() for source_path in source_paths):
        message = "this source would be overwritten by its copy. Use a different output directory."
        raise FileError(output_directory, None, message)

    def write_outputs(staging_directory: Path) -> None:
        write_data_dir(staging_directory, utterances)

    def accept_relocation(staging_directory: Path) -> bool:
        """Return whether only audio paths change, and if so keep the stored features valid."""
        try:
            previous_sources = find_previous_sources(output_directory, staging_directory)
        except HybridError:
            return False
        if previous_sources is None:
            return False
        from hybrid.features.relocation import update_feature_headers

        update_feature_headers(output_directory, read_data_dir(staging_directory), previous_sources)
        return True

    settings = {"utterances": utterances}
    run_step("prepare_data", output_directory, write_outputs, {}, settings, is_equivalent=accept_relocation)


def make_text_normalizer(
    vocabulary_path: Path | None, train_utterances: Sequence[Utterance]
) -> TextNormalizer:
    """Return a normalizer for the vocabulary at `vocabulary_path`, or else for `train_utterances`."""
    if not vocabulary_path:
        return TextNormalizer([], (word for utterance in train_utterances for word in utterance.words or ()))
    from hybrid.steps.lang.oov import read_vocabulary

    return TextNormalizer(read_vocabulary(vocabulary_path))


def describe_train_overlap(
    test_utterances: Sequence[Utterance], train_utterances: Sequence[Utterance]
) -> list[str]:
    """Return warnings about recordings and speakers in both `test_utterances` and `train_utterances`.

    Such overlap biases the test error rate downward.
    """
    # A speaker id equal to the utterance id means that the speaker is unknown.
    train_speakers = {
        utterance.speaker for utterance in train_utterances if utterance.speaker != utterance.id
    }
    shared_ids = find_overlapping_ids(test_utterances, train_utterances) if train_utterances else set()
    shared_recordings = {
        utterance.recording.id for utterance in test_utterances if utterance.id in shared_ids
    }
    shared_speakers = {utterance.speaker for utterance in test_utterances} & train_speakers
    return [
        f"{len(ids)} of its {entity_name}, such as {min(ids)}, are also in the training data."
        for entity_name, ids in (("recordings", shared_recordings), ("speakers", shared_speakers))
        if ids
    ]


def _record_dataset_inputs(source_paths: Sequence[Path], utterances: Sequence[Utterance]) -> None:
    """Declare the audio of `utterances` for the quick check, which covers only Kaldi data directories."""
    record = get_command_record()
    record.input_paths += iterate_audio_files(utterances)
    record.has_undeclared_inputs = not all((path / "wav.scp").is_file() for path in source_paths)


def _log_normalized_transcripts(
    source_path: Path, original_utterances: Sequence[Utterance], normalized_utterances: Sequence[Utterance]
) -> None:
    """Log how many transcripts text normalization changed, with the first as an example."""
    changes = [
        (original, normalized)
        for original, normalized in zip(original_utterances, normalized_utterances, strict=True)
        if original != normalized
    ]
    if not changes:
        return
    original, normalized = changes[0]
    log.warning(
        "%s: normalized %d transcripts, e.g. %s: '%s' -> '%s'",
        source_path,
        len(changes),
        original.id,
        _format_transcript_excerpt(original),
        _format_transcript_excerpt(normalized),
    )


def _format_transcript_excerpt(utterance: Utterance) -> str:
    return textwrap.shorten(" ".join(utterance.words or ()), _MAX_EXCERPT_LENGTH, placeholder=" ...")
