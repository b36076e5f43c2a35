"""Energy-based segmentation of long recordings, with at most about two minutes of audio in memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hybrid.corpus.audio import downmix_and_resample, get_sample_range, open_recording, read_block
from hybrid.corpus.utterance import Utterance

MAX_UNSEGMENTED_DURATION_S = 60
_MIN_SEGMENT_DURATION_S = 8
_MAX_SEGMENT_DURATION_S = 25
_ENERGY_WINDOW_S = 0.4


class AudioSegment(NamedTuple):
    """Consecutive samples, shape (time,) or (time, channels), and their start time in seconds."""

    start_s: float
    samples: np.ndarray


class EnergySegmenter:
    """A streaming segmenter that splits audio at `rate_hz` at its points of minimum energy.

    While more than `MAX_UNSEGMENTED_DURATION_S` is buffered, it emits a segment of 8 to 25 seconds.
    """

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._buffered_chunks: list[np.ndarray] = []
        self._buffered_sample_count = 0
        self._emitted_sample_count = 0

    def __call__(self, samples: np.ndarray, is_last: bool) -> Iterator[AudioSegment]:
        """Append `samples`, shape (time,) or (time, channels), and yield the segments that are complete.

        If `is_last`, the rest of the buffer is yielded as the final segment.
        """
        self._buffered_chunks.append(samples)
        self._buffered_sample_count += len(samples)
        while self._buffered_sample_count > MAX_UNSEGMENTED_DURATION_S * self._rate_hz:
            yield self._pop_segment(self._find_split_index(self._merge_chunks()))
        if is_last and self._buffered_sample_count > 0:
            yield self._pop_segment(self._buffered_sample_count)

    def _merge_chunks(self) -> np.ndarray:
        """Concatenate the buffered chunks into one, and return it."""
        if len(self._buffered_chunks) > 1:
            self._buffered_chunks = [np.concatenate(self._buffered_chunks)]
        return self._buffered_chunks[0]

    def _pop_segment(self, sample_count: int) -> AudioSegment:
        """Remove the first `sample_count` samples from the buffer, and return them as a segment."""
        samples = self._merge_chunks()
        segment = AudioSegment(self._emitted_sample_count / self._rate_hz, samples[:sample_count])
        self._buffered_chunks = [samples[sample_count:]]
        self._buffered_sample_count -= sample_count
        self._emitted_sample_count += sample_count
        return segment

    def _find_split_index(self, samples: np.ndarray) -> int:
        """Return the center of the lowest-energy window of `samples` within the allowed segment durations."""
        search_start = _MIN_SEGMENT_DURATION_S * self._rate_hz
        search_stop = _MAX_SEGMENT_DURATION_S * self._rate_hz
        window_size = round(_ENERGY_WINDOW_S * self._rate_hz)
        # The first difference is a high-pass filter, which suppresses DC offset and mains hum.
        differences = np.diff(samples[search_start:search_stop], axis=0)
        sample_energies = np.square(differences).reshape(len(differences), -1).sum(axis=1)
        cumulative_energies = np.cumsum(sample_energies, dtype=np.float64)
        window_energies = cumulative_energies[window_size:] - cumulative_energies[:-window_size]
        return search_start + int(np.argmin(window_energies)) + window_size // 2


def segment_audio_blocks(blocks: Iterable[np.ndarray], rate_hz: int) -> Iterator[AudioSegment]:
    """Yield the segments of the audio at `rate_hz` that consists of the consecutive `blocks`."""
    segmenter = EnergySegmenter(rate_hz)
    block = np.empty(0)
    for block in blocks:
        yield from segmenter(block, is_last=False)
    yield from segmenter(block[:0], is_last=True)  # an empty slice keeps the dtype and the channel count


def read_multichannel_segments(utterance: Utterance) -> Iterator[tuple[AudioSegment, int]]:
    """Yield each segment of `utterance` with the recording's sample rate in Hz.

    Samples are float32 in [-1, 1], shape (time, channels). Start times are relative to the recording.
    """
    with open_recording(utterance.recording) as audio_file:
        rate_hz = audio_file.samplerate
        sample_range = get_sample_range(utterance, audio_file, max_duration_s=np.inf)
        if sample_range.start > 0:
            audio_file.seek(sample_range.start)
        block_size = MAX_UNSEGMENTED_DURATION_S * rate_hz
        blocks = (
            read_block(audio_file, min(block_size, sample_range.stop - block_start), utterance.recording)
            for block_start in sample_range[::block_size]
        )
        for start_s, samples in segment_audio_blocks(blocks, rate_hz):
            yield AudioSegment(utterance.start_s + start_s, samples), rate_hz


def read_audio_segments(utterance: Utterance, rate_hz: int) -> Iterator[AudioSegment]:
    """Yield the segments of `utterance` at `rate_hz`, in the sample format of `read_samples`."""
    for (start_s, samples), source_rate_hz in read_multichannel_segments(utterance):
        mono_samples = downmix_and_resample(samples, source_rate_hz, rate_hz, utterance.recording.channel)
        yield AudioSegment(start_s, mono_samples)
