"""Streaming recognition: incremental decoding with endpoint detection."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import ArrayLike

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option
from hybrid.corpus.audio import FULL_SCALE
from hybrid.corpus.segmentation import MAX_UNSEGMENTED_DURATION_S, AudioSegment, EnergySegmenter
from hybrid.corpus.unspaced_scripts import join_words
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.speech_scoring import iterate_pause_scores, mask_leading_margin
from hybrid.decoding.transcript import Segment
from hybrid.features.audio_samples import to_float_samples
from hybrid.features.chunking import FeatureChunk, FeatureChunker
from hybrid.features.endpointer import MARGIN_HOPS, Endpointer
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.search.beam_search import BeamSearch

_INITIAL_TOKEN_CAPACITY = 1 << 16
_INITIAL_SILENCE_TIMEOUT_S = 3.0  # this much silence before any speech resets the segment and its CMVN
_LEADING_SILENCE_S = 0.5  # the maximum trailing silence that is carried over to the next segment
_SOFT_MAX_SEGMENT_S = 30.0  # beyond this duration, the silence required for an endpoint decreases linearly
_MIN_CHECK_INTERVAL_S = 0.1  # between endpoint checks
_EPSILON = 1e-6  # absorbs floating-point error in conversions between seconds and frames


@dataclass(frozen=True)
class StreamOptions:
    """Chunking and endpointing options of an online stream."""

    chunk_s: float = define_option(
        0.5,
        "seconds of audio per scored chunk; larger uses less CPU and delays partial results",
        minimum=0.01,
        less_than=60,
    )
    endpoint_s: float = define_option(1.0, "seconds of trailing silence that end a segment", minimum=0.1)


class _LabeledBlock(NamedTuple):
    """Consecutive samples with one label from the endpointer, at the model's rate and the 16-bit scale."""

    samples: np.ndarray
    is_pause: bool


class RecognitionStream(ABC):
    """Decodes one recording from blocks of samples of any size.

    Most callers need only `accept`, `finish` and `partial`. To score several streams in one batch, call
    `push_samples`, then pass the scores of `pop_chunks()` to `advance_decoding` until it returns None.
    """

    def __init__(self, pipeline: DecodingPipeline, rate_hz: int, nbest: int) -> None:
        self.pipeline = pipeline
        self._nbest = nbest
        self._is_input_finished = False
        self._model_rate_hz = pipeline.model.front_end.extractor.rate_hz
        self._leftover_byte = b""  # the first half of a 16-bit sample
        self._endpointer = Endpointer(self._model_rate_hz)
        self._unlabeled_samples = np.empty(0, np.float32)
        self._resampler = None
        if rate_hz != self._model_rate_hz:
            self._resampler = soxr.ResampleStream(rate_hz, self._model_rate_hz, 1)

    def accept(self, samples: ArrayLike | bytes) -> list[Segment]:
        """Decode `samples` and return the segments that have ended.

        `samples` are mono: an array or tensor of int16 or of floats in [-1, 1], or 16-bit little-endian
        PCM bytes.
        """
        self.push_samples(samples)
        return self._decode_pending_audio()

    def finish(self) -> list[Segment]:
        """Mark the end of the input and return the remaining segments."""
        self.push_samples(b"", is_last=True)
        return self._decode_pending_audio()

    def _decode_pending_audio(self) -> list[Segment]:
        segments = []
        while (chunks := self.pop_chunks()) is not None:
            segments += self.advance_decoding(self.pipeline.model.acoustic_model.score_chunks(chunks))
        return segments

    def push_samples(self, samples: ArrayLike | bytes, is_last: bool = False) -> None:
        """Resample and buffer `samples`, which are as in `accept`. `is_last` marks the end of the input."""
        if self._is_input_finished:
            raise HybridError("the stream is finished and accepts no more samples. Create a new stream.")
        if isinstance(samples, bytes | bytearray | memoryview):
            pcm_bytes = self._leftover_byte + samples
            sample_count = len(pcm_bytes) // 2
            samples = np.frombuffer(pcm_bytes, "<i2", sample_count)
            self._leftover_byte = pcm_bytes[2 * sample_count :]
        float_samples = to_float_samples(samples)
        if float_samples.ndim != 1 and float_samples.shape[1:] != (1,):
            raise HybridError(
                f"the samples have shape {float_samples.shape}, but a stream takes one channel. "
                "Expected (time,) or (time, 1)."
            )
        float_samples = float_samples.ravel()
        self._is_input_finished = is_last
        if self._resampler:
            float_samples = self._resampler.resample_chunk(float_samples, is_last)
        self._buffer_blocks(self._label_samples(float_samples * np.float32(FULL_SCALE)))

    def _label_samples(self, samples: np.ndarray) -> list[_LabeledBlock]:
        """Pass `samples` to the endpointer, and return the blocks that it has labeled since the last call."""
        labels = self._endpointer(samples, self._is_input_finished)
        samples = np.concatenate([self._unlabeled_samples, samples])
        blocks = []
        for is_pause, hops in itertools.groupby(labels.tolist()):
            block_samples, samples = np.split(samples, [len(list(hops)) * self._endpointer.hop_size])
            blocks.append(_LabeledBlock(block_samples, is_pause))
        self._unlabeled_samples = samples.copy()
        return blocks

    @abstractmethod
    def _buffer_blocks(self, blocks: list[_LabeledBlock]) -> None:
        """Queue `blocks`. All but the last block of the input have a whole number of hops."""

    @abstractmethod
    def pop_chunks(self) -> list[FeatureChunk] | None:
        """Return the next feature chunks to score, or None if no audio is ready to decode.

        `advance_decoding` must be called after every list, including an empty one.
        """

    @abstractmethod
    def advance_decoding(self, scores: Sequence[np.ndarray]) -> list[Segment]:
        """Decode the `scores` of the last popped chunks, and return the segments that have ended.

        Each element of `scores` has log-likelihoods of shape (output_frames, pdf_count).
        """

    @property
    def partial(self) -> str:
        """The partial hypothesis of the current segment, which later audio may change."""
        return ""


class BufferedStream(RecognitionStream):
    """A stream for models that need whole utterances, which it decodes after a pause of `options.endpoint_s`.

    Speech without such a pause is segmented as in `Recognizer.transcribe`.
    """

    def __init__(self, pipeline: DecodingPipeline, rate_hz: int, nbest: int, options: StreamOptions) -> None:
        super().__init__(pipeline, rate_hz, nbest)
        margin_sample_count = 2 * MARGIN_HOPS * self._endpointer.hop_size
        self._endpoint_sample_count = options.endpoint_s * self._model_rate_hz - margin_sample_count
        self._segmenter: EnergySegmenter | None = None  # of the current utterance
        self._utterance_start_s = 0.0
        self._received_sample_count = 0
        self._trailing_pause = np.empty(0, np.float32)  # joins the utterance if speech follows
        self._pending_segments: deque[AudioSegment] = deque()

    def _buffer_blocks(self, blocks: list[_LabeledBlock]) -> None:
        for samples, is_pause in blocks:
            if not is_pause:
                if self._segmenter is None:
                    self._segmenter = EnergySegmenter(self._model_rate_hz)
                    self._utterance_start_s = self._received_sample_count / self._model_rate_hz
                self._extend_utterance(np.concatenate([self._trailing_pause, samples]), is_last=False)
            elif self._segmenter is not None:
                self._trailing_pause = np.concatenate([self._trailing_pause, samples])
                if len(self._trailing_pause) >= self._endpoint_sample_count:
                    self._extend_utterance(samples[:0], is_last=True)
            self._received_sample_count += len(samples)
        if self._is_input_finished and self._segmenter is not None:
            self._extend_utterance(self._trailing_pause[:0], is_last=True)

    def _extend_utterance(self, samples: np.ndarray, is_last: bool) -> None:
        """Append `samples` to the current utterance, and queue its complete segments."""
        assert self._segmenter is not None
        for start_s, segment_samples in self._segmenter(samples, is_last):
            self._pending_segments.append(AudioSegment(self._utterance_start_s + start_s, segment_samples))
        self._trailing_pause = np.empty(0, np.float32)
        if is_last:
            self._segmenter = None

    def pop_chunks(self) -> list[FeatureChunk] | None:
        """Return an empty list if a segment is pending, which `advance_decoding` scores itself; else None."""
        return [] if self._pending_segments else None

    def advance_decoding(self, scores: Sequence[np.ndarray]) -> list[Segment]:
        """Decode the next pending segment. `scores` is unused."""
        return _drop_empty_segment(
            self.pipeline.recognize_segment(self._pending_segments.popleft(), self._nbest)
        )


class _SpeechRunStream:
    """Converts the samples of one speech run to the acoustic model's input chunks."""

    def __init__(self, pipeline: DecodingPipeline) -> None:
        self._feature_stream = pipeline.model.front_end.create_stream()
        self._chunker = FeatureChunker(pipeline.model.acoustic_model.geometry)

    def __call__(self, samples: np.ndarray, is_last: bool) -> list[FeatureChunk]:
        return list(self._chunker(self._feature_stream(samples, is_last), is_last))


class OnlineStream(RecognitionStream):
    """A stream that decodes chunk by chunk and detects endpoints from the best path's trailing silence.

    The feature pipeline, the network's context and the search are all reset inside the silence at an
    endpoint. As in a file, each speech run is extracted and scored separately, and pauses allow only
    silence. Frames here are output frames.
    """

    def __init__(self, pipeline: DecodingPipeline, rate_hz: int, nbest: int, options: StreamOptions) -> None:
        super().__init__(pipeline, rate_hz, nbest)
        self._options = options
        self._search = BeamSearch(_INITIAL_TOKEN_CAPACITY)
        self._frame_shift_s = pipeline.model.frame_shift_s
        self._samples_per_frame = round(self._frame_shift_s * self._model_rate_hz)
        self._samples_per_chunk = round(options.chunk_s * self._model_rate_hz)
        self._pending_blocks: deque[_LabeledBlock] = deque()
        self._pending_sample_count = 0
        self._segment_start_sample = 0
        self._start_segment()

    def _start_segment(self) -> None:
        """Reset the feature pipeline, the chunker, the search and the endpoint detector."""
        self._speech_run: _SpeechRunStream | None = None
        self._search.init_decoding(self.pipeline.graph, self.pipeline.beams)
        self._segment_blocks: list[_LabeledBlock] = []
        self._popped_sample_count = 0
        self._pause_end_frame = 0  # the end of the last popped pause
        self._run_start_frame = 0  # the start of the last popped speech run
        self._decoded_frame_count = 0
        self._next_check_frame = self._convert_seconds_to_frames(
            min(self._options.endpoint_s, _INITIAL_SILENCE_TIMEOUT_S)
        )
        self._is_flushed = False  # whether the last samples of the input have been popped

    def _convert_seconds_to_frames(self, duration_s: float) -> int:
        """Return `duration_s` in frames, rounded up, and at least `_MIN_CHECK_INTERVAL_S`."""
        return math.ceil(max(duration_s, _MIN_CHECK_INTERVAL_S) / self._frame_shift_s - _EPSILON)

    def _buffer_blocks(self, blocks: list[_LabeledBlock]) -> None:
        hop_size = self._endpointer.hop_size
        max_block_size = math.ceil(self._samples_per_chunk / hop_size) * hop_size
        for samples, is_pause in blocks:
            for offset in range(0, len(samples), max_block_size):
                self._pending_blocks.append(
                    _LabeledBlock(samples[offset : offset + max_block_size], is_pause)
                )
            self._pending_sample_count += len(samples)

    def pop_chunks(self) -> list[FeatureChunk] | None:
        """Return the feature chunks of the next pending block.

        Returns None if the stream is flushed, or if fewer than `_samples_per_chunk` samples are pending
        before the end of the input.
        """
        if self._is_flushed:
            return None
        if self._pending_sample_count < self._samples_per_chunk and not self._is_input_finished:
            return None
        block = self._pop_block()
        self._segment_blocks.append(block)
        self._popped_sample_count += len(block.samples)
        self._is_flushed = self._is_input_finished and not self._pending_blocks
        if not block.is_pause:
            self._speech_run = self._speech_run or _SpeechRunStream(self.pipeline)
            self._run_start_frame = self._pause_end_frame
            return self._speech_run(block.samples, self._is_flushed)
        self._pause_end_frame = self._popped_sample_count // self._samples_per_frame
        chunks = self._speech_run(block.samples[:0], is_last=True) if self._speech_run else []
        self._speech_run = None
        return chunks

    def _pop_block(self) -> _LabeledBlock:
        """Pop the pending blocks with the next label as one block, which is empty if none is pending."""
        is_pause = self._pending_blocks[0].is_pause if self._pending_blocks else self._speech_run is None
        arrays = [np.empty(0, np.float32)]
        sample_count = 0
        # The size is limited because an endpoint discards later scores.
        while self._pending_blocks and sample_count < 2 * self._samples_per_chunk:
            if self._pending_blocks[0].is_pause != is_pause:
                break
            arrays.append(self._pending_blocks.popleft().samples)
            sample_count += len(arrays[-1])
        self._pending_sample_count -= sample_count
        return _LabeledBlock(np.concatenate(arrays), is_pause)

    def advance_decoding(self, scores: Sequence[np.ndarray]) -> list[Segment]:
        """Decode `scores` up to the first endpoint, and return the segment if it has ended."""
        pause_frame_count = self._pause_end_frame - self._decoded_frame_count - sum(map(len, scores))
        transition_model = self.pipeline.model.transition_model
        for chunk_scores in itertools.chain(
            scores, iterate_pause_scores(transition_model, pause_frame_count)
        ):
            remaining_scores = mask_leading_margin(
                transition_model, chunk_scores, self._decoded_frame_count, self._run_start_frame
            )
            while len(remaining_scores):
                frame_count = min(len(remaining_scores), self._next_check_frame - self._decoded_frame_count)
                self._search.advance_decoding(remaining_scores[:frame_count])
                remaining_scores = remaining_scores[frame_count:]
                self._decoded_frame_count += frame_count
                if self._decoded_frame_count < self._next_check_frame:
                    continue
                silence_frame_count = self._detect_endpoint()
                if silence_frame_count is not None:
                    return self._end_segment(silence_frame_count)
        if self._is_flushed:
            return self._finalize_segment(self._popped_sample_count)
        return []

    def _detect_endpoint(self) -> int | None:
        """Return the number of trailing silence frames at an endpoint, or else schedule the next check.

        The schedule depends only on the decoded frames, so endpoints do not depend on chunk sizes.
        """
        if not self._search.has_active_tokens:
            return 0
        transition_ids = self._search.get_best_path(partial=True).tids
        is_silence = self.pipeline.model.transition_model.is_silence(transition_ids, OPTIONAL_SILENCE)
        speech_frames = np.flatnonzero(~is_silence)
        silence_frame_count = self._decoded_frame_count - 1 - speech_frames.max(initial=-1)
        required_silence_s = self._options.endpoint_s if len(speech_frames) else _INITIAL_SILENCE_TIMEOUT_S
        duration_s = self._decoded_frame_count * self._frame_shift_s
        if duration_s > _SOFT_MAX_SEGMENT_S:
            ramp_duration_s = MAX_UNSEGMENTED_DURATION_S - _SOFT_MAX_SEGMENT_S
            required_silence_s *= (MAX_UNSEGMENTED_DURATION_S - duration_s) / ramp_duration_s
        missing_silence_s = required_silence_s - silence_frame_count * self._frame_shift_s
        if missing_silence_s < _EPSILON:
            return int(silence_frame_count)
        self._next_check_frame += self._convert_seconds_to_frames(
            min(missing_silence_s, self._options.endpoint_s, _INITIAL_SILENCE_TIMEOUT_S)
        )
        return None

    def _end_segment(self, silence_frame_count: int) -> list[Segment]:
        """End the segment inside its last `silence_frame_count` frames, and requeue the later samples."""
        carried_frame_count = min(
            silence_frame_count // 2, self._convert_seconds_to_frames(_LEADING_SILENCE_S)
        )
        end_sample = (self._decoded_frame_count - carried_frame_count) * self._samples_per_frame
        end_sample -= end_sample % self._endpointer.hop_size
        segments = self._finalize_segment(end_sample)
        remaining_count = self._popped_sample_count - end_sample
        self._pending_sample_count += remaining_count
        while remaining_count > 0:
            samples, is_pause = self._segment_blocks.pop()
            if len(samples):
                self._pending_blocks.appendleft(_LabeledBlock(samples[-remaining_count:].copy(), is_pause))
            remaining_count -= len(samples)
        self._segment_start_sample += end_sample
        self._start_segment()
        return segments

    @property
    def _has_hypothesis(self) -> bool:
        """Whether the search has decoded a frame, has a path, and the segment is not one pause."""
        has_speech = not all(block.is_pause for block in self._segment_blocks)
        return has_speech and self._decoded_frame_count > 0 and self._search.has_active_tokens

    def _finalize_segment(self, sample_count: int) -> list[Segment]:
        """Return the result for the segment's `sample_count` samples, as a list of at most one segment."""
        if not self._has_hypothesis:
            return []
        start_s = round(self._segment_start_sample / self._model_rate_hz, 3)
        end_s = round((self._segment_start_sample + sample_count) / self._model_rate_hz, 3)
        raw_lattice = self._search.get_raw_lattice()
        segment = self.pipeline.convert_lattice_to_segment(raw_lattice, Segment(start_s, end_s), self._nbest)
        return _drop_empty_segment(segment)

    @property
    def partial(self) -> str:
        """The words of the current best path, which later audio may change."""
        if self._is_flushed or not self._has_hypothesis:
            return ""
        vocabulary = self.pipeline.vocabulary
        word_ids = self._search.get_best_path(partial=True).words.tolist()
        return join_words(
            vocabulary.get_word(word_id) for word_id in word_ids if vocabulary.is_allowed(word_id)
        )


def _drop_empty_segment(segment: Segment) -> list[Segment]:
    """Return `[segment]` if it has words or was rejected, and otherwise an empty list."""
    return [segment] if segment.words or segment.rejected else []
