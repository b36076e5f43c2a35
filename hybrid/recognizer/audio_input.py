"""Segmentation and parallel processing of a recognizer's audio input: a path, an utterance or samples."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from numpy.typing import ArrayLike

from hybrid.corpus.audio import (
    downmix_and_resample,
    make_file_utterance,
)
from hybrid.corpus.segmentation import AudioSegment, read_audio_segments, segment_audio_blocks
from hybrid.corpus.utterance import Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.audio_samples import to_multichannel_samples, validate_sample_rate

AudioInput = str | Path | Utterance | ArrayLike


def iterate_audio_segments(
    audio: AudioInput, input_rate_hz: int | None, model_rate_hz: int
) -> Iterator[AudioSegment]:
    """Yield `audio` as mono segments at `model_rate_hz`. Long audio is split at silences.

    An array or tensor has shape (time,) or (time, channels) and the sample rate `input_rate_hz`, which is
    ignored for a path or an utterance.
    """
    if isinstance(audio, str | Path):
        audio = make_file_utterance(Path(audio))
    if isinstance(audio, Utterance):
        yield from read_audio_segments(audio, model_rate_hz)
        return
    samples = to_multichannel_samples(audio)
    input_rate_hz = validate_sample_rate(input_rate_hz)
    for start_s, segment_samples in segment_audio_blocks([samples], input_rate_hz):
        yield AudioSegment(start_s, downmix_and_resample(segment_samples, input_rate_hz, model_rate_hz))


def map_audio_segments[Segment, Result](
    function: Callable[[Segment], Result], recordings: Iterable[Iterable[Segment]]
) -> Iterator[list[Result]]:
    """Yield, for each of `recordings`, the results of `function` on its segments.

    The segments of all recordings share one thread pool, and are read lazily, as `map_in_threads` prefetches
    them.
    """

    def iterate_jobs() -> Iterator[Segment | None]:
        for segments in recordings:
            yield from segments
            yield None  # the end of a recording

    def run_job(segment: Segment | None) -> list[Result]:
        return [] if segment is None else [function(segment)]

    results: list[Result] = []
    for job_results in map_in_threads(run_job, iterate_jobs()):
        if job_results:
            results += job_results
        else:
            yield results
            results = []
