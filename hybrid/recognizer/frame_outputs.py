"""Score matrices and lattices of whole recordings, concatenated from those of their segments."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.corpus.segmentation import AudioSegment
from hybrid.decoding.lattice_decoder import LatticeDecoder, generate_raw_lattice
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.speech_scoring import iterate_utterance_scores, transform_speech_runs
from hybrid.decoding.word_alignment import make_silence_lattice
from hybrid.features.endpointer import SpeechRuns, extract_speech_runs
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.concat_split import concatenate_lattices
from hybrid.lattice.word_lattice import WordLattice
from hybrid.recognizer.audio_input import map_audio_segments

type Recordings = Iterable[Iterable[AudioSegment]]


class _SegmentWithFrameCount(NamedTuple):
    """A segment's samples, and the number of output frames until the next segment, if there is one."""

    samples: np.ndarray
    frame_count: int | None


def compute_recording_scores(pipeline: DecodingPipeline, recordings: Recordings) -> list[np.ndarray]:
    """Return each recording's unscaled float32 log-likelihoods, of shape (output_frames, pdf_count)."""
    model = pipeline.model
    framed_recordings = (_assign_frame_counts(segments, model.frame_shift_s) for segments in recordings)
    results = map_audio_segments(functools.partial(_score_segment, pipeline), framed_recordings)
    return [_concatenate_scores(pipeline, matrices) / np.float32(model.score_scale) for matrices in results]


def decode_recording_lattices(pipeline: DecodingPipeline, recordings: Recordings) -> list[WordLattice]:
    """Return each recording's word lattice, with the scales of the pipeline's scoring parameters."""
    model = pipeline.model
    vocabulary = [*pipeline.lang.words, *pipeline.vocabulary.biasing_words]
    framed_recordings = (_assign_frame_counts(segments, model.frame_shift_s) for segments in recordings)
    word_lattices = []
    for lattices in map_audio_segments(functools.partial(_decode_segment, pipeline), framed_recordings):
        lattice = _concatenate_compact_lattices(lattices or [make_silence_lattice(0, model.transition_model)])
        word_lattices.append(
            WordLattice(lattice, vocabulary, pipeline.scoring_parameters.weights, model.frame_shift_s)
        )
    return word_lattices


def _assign_frame_counts(
    segments: Iterable[AudioSegment], frame_shift_s: float
) -> Iterator[_SegmentWithFrameCount]:
    """Yield `segments` with the number of `frame_shift_s` frames until the next one, or None for the last.

    Segments start at arbitrary samples, so frame counts computed from their lengths would accumulate a time
    drift.
    """
    elapsed_s = 0.0
    start_frame = 0
    previous_segment = None
    for segment in segments:
        if previous_segment is not None:
            elapsed_s += segment.start_s - previous_segment.start_s
            end_frame = round(elapsed_s / frame_shift_s)
            yield _SegmentWithFrameCount(previous_segment.samples, end_frame - start_frame)
            start_frame = end_frame
        previous_segment = segment
    if previous_segment is not None:
        yield _SegmentWithFrameCount(previous_segment.samples, None)


def _concatenate_scores(pipeline: DecodingPipeline, matrices: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate `matrices` in time. With none, the result has the shape (0, pdf_count)."""
    return np.concatenate([np.empty((0, pipeline.model.acoustic_model.pdf_count), np.float32), *matrices])


def _score_segment(pipeline: DecodingPipeline, segment: _SegmentWithFrameCount) -> np.ndarray:
    runs = extract_speech_runs(pipeline.model.front_end.extractor, segment.samples)
    return _score_speech_runs(pipeline, runs, segment.frame_count)


def _score_speech_runs(pipeline: DecodingPipeline, runs: SpeechRuns, frame_count: int | None) -> np.ndarray:
    """Return the scores of a segment, truncated or edge-padded to `frame_count` unless that is None."""
    decoder = LatticeDecoder(pipeline.model, pipeline.graph, pipeline.beams)
    (runs,) = transform_speech_runs(decoder.transform_features, [runs], [""])
    scores = _concatenate_scores(pipeline, iterate_utterance_scores(pipeline.model, runs))
    return scores if frame_count is None else scores.take(np.arange(frame_count), axis=0, mode="clip")


def _decode_segment(pipeline: DecodingPipeline, segment: _SegmentWithFrameCount) -> CompactLattice:
    """Return the lattice of `segment`, which is silence wherever `recognize_segment` gives no result."""
    runs = extract_speech_runs(pipeline.model.front_end.extractor, segment.samples)
    scores = _score_speech_runs(pipeline, runs, segment.frame_count)
    if runs.features:
        raw_lattice = generate_raw_lattice(pipeline.graph, pipeline.beams, [scores])
        word_lattice = None if raw_lattice is None else pipeline.make_resolved_lattice(raw_lattice)
        if word_lattice is not None:
            return word_lattice
    return make_silence_lattice(len(scores), pipeline.model.transition_model)


def _concatenate_compact_lattices(lattices: list[CompactLattice]) -> CompactLattice:
    start_frames = compute_row_splits([lattice.frame_count for lattice in lattices])[:-1].tolist()
    return CompactLattice(
        concatenate_lattices([lattice.lattice for lattice in lattices], start_frames),
        np.concatenate([lattice.tids for lattice in lattices]),
    )
