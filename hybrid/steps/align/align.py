"""The forced alignment command, and helpers for steps that read its output."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np

from hybrid.core.array_archive import write_archive
from hybrid.core.errors import FileError, report_failures
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.corpus.utterance import Utterance, batch_by_speaker
from hybrid.decoding.engine import open_engine
from hybrid.decoding.word_alignment import WordSegmentation, split_to_words
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import PerProcessLazyValue, map_batches
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.store import FRAMES_PER_HOUR, FeatureArchive
from hybrid.graph.hclg_graph import require_same_phones
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE, load_alignments
from hybrid.lang.lang import Lang
from hybrid.model.asr_model import AsrModel, require_three_state_topology
from hybrid.search.k2_engine import EngineOptions
from hybrid.training.alignment import ALIGNMENT_FAILURE_MESSAGE, BatchAlignments, align_utterances

_BATCH_FRAMES = FRAMES_PER_HOUR // 2

AlignmentsArgument = Annotated[Path, "a directory with alignments of DATA"]


def align_data(
    data_directory: Path,
    lang_directory: Path,
    model_directory: Path,
    output_directory: Path,
    *,
    engine_options: EngineOptions = EngineOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Align the stored features of `data_directory` with the model in `model_directory`.

    `output_directory` receives one transition id per frame for each utterance that aligns, and a copy of
    the model.
    """
    feature_archive = FeatureArchive(data_directory, FeaturePipeline.load(model_directory).feature_type)

    def write_outputs(staging_directory: Path) -> None:
        lang = PerProcessLazyValue(lambda: Lang.load(lang_directory))
        model = PerProcessLazyValue(lambda: AsrModel.load(model_directory, device_options))
        feature_archive.require_options(model.get().front_end.feature_options)
        require_same_phones(model.get().transition_model, lang.get())
        require_three_state_topology(model.get().transition_model, model_directory)
        batches = make_speaker_batches(data_directory, feature_archive)
        failures: dict[str, str] = {}

        def align_batch(batch: list[Utterance]) -> BatchAlignments:
            raw_features = feature_archive.read(utterance.id for utterance in batch)
            return align_utterances(model.get(), lang.get(), batch, raw_features, k2_engine)

        def collect_alignments(batch: list[Utterance], alignments: BatchAlignments) -> dict[str, np.ndarray]:
            """Return the successful alignments by utterance id, and add the others to `failures`."""
            alignments_by_id = {}
            for utterance, alignment in zip(batch, alignments, strict=True):
                if alignment is None:
                    failures[utterance.id] = ALIGNMENT_FAILURE_MESSAGE
                else:
                    alignments_by_id[utterance.id] = alignment
            return alignments_by_id

        with open_engine(engine_options, device_options) as k2_engine:
            batch_alignments = track_progress(map_batches(align_batch, batches), "aligning", len(batches))
            shards = map(collect_alignments, batches, batch_alignments, strict=True)
            write_archive(staging_directory, ALIGNMENT_ARCHIVE, shards)
        report_failures(failures, sum(len(batch) for batch in batches), "align")
        model.get().save(staging_directory)

    inputs = {
        "data": data_directory,
        "features": feature_archive.directory,
        "lang": lang_directory,
        "model": model_directory,
    }
    run_step("align", output_directory, write_outputs, inputs, {"engine": engine_options.engine})


def load_gmm_model(model_directory: Path, feature_archive: FeatureArchive) -> AsrModel:
    """Load the model in `model_directory`, which must be a GMM with the options of `feature_archive`."""
    model = AsrModel.load(model_directory)
    if model.family != "gmm":
        raise FileError(model_directory, None, "this is a network, but a GMM such as exp/tri3 is required.")
    feature_archive.require_options(model.front_end.feature_options)
    return model


def make_speaker_batches(data_directory: Path, feature_archive: FeatureArchive) -> list[list[Utterance]]:
    """Batch the utterances of `data_directory` that are in `feature_archive`, grouped by speaker."""
    utterances = [
        utterance
        for utterance in read_transcribed_data_dir(data_directory)
        if utterance.id in feature_archive
    ]
    return batch_by_speaker(
        utterances, lambda utterance: feature_archive.lengths[utterance.id], _BATCH_FRAMES
    )


def iterate_segmentations(
    data_directory: Path, alignment_directory: Path
) -> Iterator[tuple[Utterance, WordSegmentation]]:
    """Yield each aligned utterance with its phone and word boundaries, by recording id and start time.

    Raises:
        FileError: An alignment in `alignment_directory` and its transcript in `data_directory` have
            different word counts.
    """
    alignments = load_alignments(alignment_directory)
    utterances = read_transcribed_data_dir(data_directory)
    for utterance in sorted(utterances, key=lambda utterance: (utterance.recording.id, utterance.start_s)):
        if utterance.id not in alignments:
            continue
        segmentation = split_to_words(alignments[utterance.id].transition_ids, alignments.transition_model)
        aligned_word_count = len(segmentation.word_phone_ranges)
        transcript_word_count = len(utterance.words or ())
        if aligned_word_count != transcript_word_count:
            message = (
                f"the alignment of {utterance.id} has {aligned_word_count} words, but its transcript has "
                f"{transcript_word_count}. Align the data again."
            )
            raise FileError(alignment_directory, None, message)
        yield utterance, segmentation
