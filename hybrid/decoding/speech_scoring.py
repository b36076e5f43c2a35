"""Acoustic scores of utterances with pauses: the model scores the speech, and pauses allow only silence."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hybrid.features.endpointer import FRAMES_PER_HOP, MARGIN_HOPS, SpeechRuns
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.model.asr_model import AsrModel

PAUSE_SPEECH_SCORE = -1000.0  # finite, so that a search whose tokens are all inside words survives
_MAX_PAUSE_CHUNK_FRAMES = 512

type FeatureTransform = Callable[[Sequence[np.ndarray], Sequence[str]], list[np.ndarray]]


def transform_speech_runs(
    transform: FeatureTransform, utterances: Sequence[SpeechRuns], speakers: Sequence[str]
) -> list[SpeechRuns]:
    """Apply `transform`, such as a feature pipeline, to all runs, each as an utterance of its speaker."""
    features = [features for runs in utterances for features in runs.features]
    if not features:
        return list(utterances)
    run_speakers = [
        speaker for runs, speaker in zip(utterances, speakers, strict=True) for _ in runs.features
    ]
    outputs = iter(transform(features, run_speakers))
    return [
        runs._replace(features=list(itertools.islice(outputs, len(runs.features)))) for runs in utterances
    ]


def iterate_pause_scores(transition_model: TransitionModel, frame_count: int) -> Iterator[np.ndarray]:
    """Yield `frame_count` output frames of scores that allow only silence, in (time, pdf_count) chunks."""
    if frame_count <= 0:
        return
    transition_ids = np.arange(1, len(transition_model.transition_id_to_pdf))
    silence_ids = transition_ids[transition_model.is_silence(transition_ids, OPTIONAL_SILENCE)]
    frame_scores = np.full(transition_model.pdf_count, PAUSE_SPEECH_SCORE, np.float32)
    frame_scores[transition_model.transition_id_to_pdf[silence_ids]] = 0
    for start_frame in range(0, frame_count, _MAX_PAUSE_CHUNK_FRAMES):
        yield np.tile(frame_scores, (min(frame_count - start_frame, _MAX_PAUSE_CHUNK_FRAMES), 1))


def mask_leading_margin(
    transition_model: TransitionModel, scores: np.ndarray, start_frame: int, pause_end_frame: int
) -> np.ndarray:
    """Return `scores`, which begin at `start_frame`, with pause scores in the margin after a pause.

    A sequence-trained network predicts the start of a silence phone in its first frame. After a pause,
    the graph could enter that second silence only through an inserted word. `pause_end_frame` is 0 if no
    pause precedes the speech run. Both frame indices count output frames.
    """
    margin_frame_count = MARGIN_HOPS * FRAMES_PER_HOP // transition_model.subsampling_factor
    masked_count = min(pause_end_frame + margin_frame_count - start_frame, len(scores))
    if pause_end_frame == 0 or masked_count <= 0:
        return scores
    return np.concatenate([*iterate_pause_scores(transition_model, masked_count), scores[masked_count:]])


def iterate_utterance_scores(model: AsrModel, runs: SpeechRuns) -> Iterator[np.ndarray]:
    """Yield the scores of every output frame of an utterance, in chunks of shape (time, pdf_count).

    `runs` has the acoustic model's input features.
    """
    transition_model = model.transition_model
    subsampling_factor = transition_model.subsampling_factor
    next_frame = 0
    for features, start_frame in zip(runs.features, runs.start_frames, strict=True):
        pause_end_frame = start_frame // subsampling_factor
        yield from iterate_pause_scores(transition_model, pause_end_frame - next_frame)
        next_frame = pause_end_frame
        for scores in model.acoustic_model.iterate_scores(features):
            yield mask_leading_margin(transition_model, scores, next_frame, pause_end_frame)
            next_frame += len(scores)
    output_frame_count = math.ceil(runs.frame_count / subsampling_factor)
    yield from iterate_pause_scores(transition_model, output_frame_count - next_frame)
