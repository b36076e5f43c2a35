"""Chunked inference: split features into chunks with enough context to reproduce whole-utterance scores."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

MAX_CHUNK_ENCODER_FRAMES = 768  # excluding context
_RECURRENT_CONTEXT_ENCODER_FRAMES = 100  # the context of a chunk where the receptive field is unbounded


def _divide_rounding_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


class ReceptiveField(NamedTuple):
    """The subsampling factors and the temporal context of an acoustic model.

    The field names are keys of `onnx.json` and `network.pt2.json`.

    Attributes:
        stride: Input frames per encoder frame.
        output_stride: Input frames per output frame.
        context: Input frames that the subsampling layer needs on each side of the encoder frames.
        past: Left context of an output, in encoder frames. None is unbounded.
        future: Right context of an output, in encoder frames. None is unbounded.
        quantum: Lengths are rounded up to a multiple of this many encoder frames, because the backend
            builds new kernels for each distinct input shape.
    """

    stride: int = 1
    output_stride: int = 1
    context: int = 0
    past: int | None = 0
    future: int | None = 0
    quantum: int = 1

    def count_encoder_frames(self, frame_count: int) -> int:
        """Return the number of encoder frames for `frame_count` input frames, rounded up to `quantum`."""
        return _divide_rounding_up(frame_count, self.stride * self.quantum) * self.quantum


class FeatureChunk(NamedTuple):
    """Consecutive input frames with their left and right context.

    Attributes:
        frames: Features of shape (time, dim), context included.
        output_slice: The output frames that belong to this chunk and not to its context.
        is_left_aligned: Whether left padding would change the scores, as at the start of an utterance.
        is_right_aligned: Whether right padding would change the scores.
    """

    frames: np.ndarray
    output_slice: slice
    is_left_aligned: bool
    is_right_aligned: bool


class FeatureChunker:
    """Split one utterance's feature stream into chunks, buffering only the frames that later chunks need."""

    def __init__(self, receptive_field: ReceptiveField) -> None:
        self._receptive_field = receptive_field
        self._buffer: np.ndarray | None = None
        self._dropped_frame_count = 0  # input frames that precede the buffer
        self._next_encoder_frame = 0

    def __call__(self, features: np.ndarray, is_last: bool) -> Iterator[FeatureChunk]:
        """Append `features` (time, dim) and yield the chunks whose right context is complete.

        `is_last` ends the utterance and flushes the remaining frames. Exhaust the iterator before the
        next call.
        """
        stride, output_stride, context, left_context, right_context, _ = self._receptive_field
        self._buffer = features if self._buffer is None else np.concatenate([self._buffer, features])
        frame_count = self._dropped_frame_count + len(self._buffer)
        lookahead = _RECURRENT_CONTEXT_ENCODER_FRAMES if right_context is None else right_context
        # Variables that end in `_start` or `_stop` are encoder frame indices.
        if is_last:
            available_stop = self._receptive_field.count_encoder_frames(frame_count)
            ready_stop = _divide_rounding_up(frame_count, stride)
        else:
            available_stop = (frame_count - context) // stride
            ready_stop = available_stop - lookahead

        while self._next_encoder_frame < ready_stop:
            chunk_start = self._next_encoder_frame
            context_start = self._get_left_context_start()
            block_stop = (chunk_start // MAX_CHUNK_ENCODER_FRAMES + 1) * MAX_CHUNK_ENCODER_FRAMES
            chunk_stop = min(ready_stop, block_stop)
            self._next_encoder_frame = chunk_stop
            if is_last and chunk_stop == ready_stop:
                context_stop = available_stop
            else:
                context_stop = min(chunk_stop + lookahead, available_stop)

            frame_indices = np.arange(context_start * stride - context, context_stop * stride + context)
            output_bounds = (
                _divide_rounding_up(min(bound * stride, frame_count) - context_start * stride, output_stride)
                for bound in (chunk_start, chunk_stop)
            )
            yield FeatureChunk(
                self._buffer.take(frame_indices - self._dropped_frame_count, axis=0, mode="clip"),
                slice(*output_bounds),
                is_left_aligned=context_start == 0 or left_context is None,
                is_right_aligned=(is_last and context_stop == available_stop) or right_context is None,
            )

        first_needed_frame = max(self._get_left_context_start() * stride - context, 0)
        self._buffer = self._buffer[first_needed_frame - self._dropped_frame_count :]
        self._dropped_frame_count = first_needed_frame

    def _get_left_context_start(self) -> int:
        """Return the first encoder frame of the next chunk's left context."""
        left_context = self._receptive_field.past
        if left_context is None:
            block_start = self._next_encoder_frame // MAX_CHUNK_ENCODER_FRAMES * MAX_CHUNK_ENCODER_FRAMES
            return max(block_start - _RECURRENT_CONTEXT_ENCODER_FRAMES, 0)
        return max(self._next_encoder_frame - left_context, 0)


def score_chunks(
    chunks: Sequence[FeatureChunk],
    receptive_field: ReceptiveField,
    score_batch: Callable[[np.ndarray], np.ndarray],
) -> list[np.ndarray]:
    """Score `chunks` in zero-padded batches, and return each one's (output_frames, pdf_count) scores.

    `score_batch` maps (batch, time, dim) features to (batch, output_frames, pdf_count) scores.
    """
    scores: dict[int, np.ndarray] = {}
    for indices in _group_into_batches(chunks):
        batch_chunks = [chunks[index] for index in indices]
        max_length, dim = max(chunk.frames.shape for chunk in batch_chunks)
        offsets = [max_length - len(chunk.frames) if chunk.is_right_aligned else 0 for chunk in batch_chunks]
        batch = np.zeros((len(indices), max_length, dim), np.float32)
        for padded_frames, chunk, offset in zip(batch, batch_chunks, offsets, strict=True):
            padded_frames[offset : offset + len(chunk.frames)] = chunk.frames
        for padded_scores, index, offset in zip(score_batch(batch), indices, offsets, strict=True):
            output_offset = offset // receptive_field.output_stride
            scores[index] = padded_scores[output_offset:][chunks[index].output_slice]
    return [scores[index] for index in range(len(chunks))]


def _group_into_batches(chunks: Sequence[FeatureChunk]) -> list[list[int]]:
    """Group `chunks` by length, and return the chunk indices of each batch.

    A chunk that is aligned on both sides cannot be padded, so it is batched by exact length. The others
    go into length buckets of twice the median length, which limits the padding.
    """
    if not chunks:
        return []
    bucket_width = 2 * statistics.median(len(chunk.frames) for chunk in chunks)
    batches: dict[tuple[bool, int], list[int]] = defaultdict(list)
    for index, chunk in enumerate(chunks):
        has_fixed_length = chunk.is_left_aligned and chunk.is_right_aligned
        bucket = len(chunk.frames) if has_fixed_length else int(len(chunk.frames) / bucket_width)
        batches[has_fixed_length, bucket].append(index)
    return list(batches.values())
