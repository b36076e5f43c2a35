"""The command that ranks utterances by alignment quality, to find transcription errors."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.text_io import write_lines
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.word_alignment import split_to_words
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.features.extractor import FRAME_SHIFT_S
from hybrid.features.store import FeatureArchive
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE
from hybrid.model.asr_model import AsrModel
from hybrid.steps.align.align import AlignmentsArgument, load_gmm_model, make_speaker_batches
from hybrid.training.alignment import compute_model_features, get_gmm, read_aligned_utterances

_SPAN_FRAMES = 30  # About the duration of one word.
_NO_WORD = "-"


class _AlignmentScore(NamedTuple):
    """The worst-aligned span of an utterance. Scores sort by `log_likelihood_gap` first.

    Attributes:
        log_likelihood_gap: Mean per-frame gap between the best pdf and the aligned pdf. Higher is worse,
            and it is infinite if the utterance has no alignment.
        utterance_id: Id of the utterance.
        time_s: Center of the span, in seconds from the start of the recording.
        word: Transcript word at `time_s`, or "-" if there is none.
    """

    log_likelihood_gap: float
    utterance_id: str
    time_s: float
    word: str


def find_bad_utterances(
    data_directory: Path,
    alignment_directory: AlignmentsArgument,
    output_directory: Annotated[Path, "receives suspects.txt, sorted by decreasing log-likelihood gap"],
) -> None:
    """Rank the utterances of `data_directory` by their GMM alignments in `alignment_directory`, worst first.

    Each line of `suspects.txt` in `output_directory` has an utterance id, its largest log-likelihood gap,
    and the time and word at which that gap occurs.
    """
    feature_archive = FeatureArchive(data_directory, "mfcc")

    def write_outputs(staging_directory: Path) -> None:
        model = load_gmm_model(alignment_directory, feature_archive)
        alignment_archive = ArrayArchive(alignment_directory, ALIGNMENT_ARCHIVE)
        read_aligned_utterances(data_directory, feature_archive, alignment_archive)  # Validates the lengths.
        scores: list[_AlignmentScore] = []
        for batch in track_progress(make_speaker_batches(data_directory, feature_archive), "scoring"):
            alignments = [
                alignment_archive.read([utterance.id])[0] if utterance.id in alignment_archive else None
                for utterance in batch
            ]
            raw_features = feature_archive.read(utterance.id for utterance in batch)
            features = compute_model_features(model, batch, raw_features, alignments)
            tasks = zip(batch, alignments, features, strict=True)
            scores += map_in_threads(lambda task: _score_alignment(model, *task), tasks)
        lines = (
            f"{score.utterance_id} {score.log_likelihood_gap:.2f} {score.time_s:.2f} {score.word}"
            for score in sorted(scores, reverse=True)
        )
        write_lines(staging_directory / "suspects.txt", lines)

    inputs = {
        "data": data_directory,
        "features": feature_archive.directory,
        "alignments": alignment_directory,
    }
    run_step("find_bad_utts", output_directory, write_outputs, inputs)


def _score_alignment(
    model: AsrModel, utterance: Utterance, alignment: np.ndarray | None, features: np.ndarray
) -> _AlignmentScore:
    """Find the `_SPAN_FRAMES` span of `utterance` with the largest mean log-likelihood gap under `model`.

    `alignment` has transition ids of shape (time,), and `features` has shape (time, dim).
    """
    if alignment is None:
        return _AlignmentScore(np.inf, utterance.id, utterance.start_s, _NO_WORD)
    pdf_ids = model.transition_model.transition_id_to_pdf[alignment]
    gaps = np.empty(0)
    for log_likelihoods in get_gmm(model).iterate_scores(features):
        chunk_frame_count = len(log_likelihoods)
        chunk_pdf_ids = pdf_ids[len(gaps) : len(gaps) + chunk_frame_count]
        aligned_log_likelihoods = log_likelihoods[np.arange(chunk_frame_count), chunk_pdf_ids]
        gaps = np.append(gaps, log_likelihoods.max(axis=1) - aligned_log_likelihoods)
    span_length = min(_SPAN_FRAMES, len(gaps))
    mean_gaps = np.convolve(gaps, np.ones(span_length) / _SPAN_FRAMES, "valid")
    center_frame = int(mean_gaps.argmax()) + span_length // 2
    word_frame_ranges = split_to_words(alignment, model.transition_model).word_frame_ranges
    timed_words = zip(utterance.words or (), word_frame_ranges, strict=False)
    center_word = next(
        (word for word, (start, stop) in timed_words if start <= center_frame < stop), _NO_WORD
    )
    center_s = utterance.start_s + center_frame * FRAME_SHIFT_S
    return _AlignmentScore(float(mean_gaps.max()), utterance.id, center_s, center_word)
