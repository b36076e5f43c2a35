"""Dynamic batching of acoustic scoring, as in Batch Dispatch (Amodei et al., 2016).

Whenever an acoustic model is idle, all feature chunks that are queued for it are scored as one batch.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from hybrid.features.chunking import FeatureChunk
from hybrid.search.acoustic_model import AcousticModel


class _ScoringRequest(NamedTuple):
    """One stream's queued chunks, and the future that receives their scores."""

    chunks: Sequence[FeatureChunk]
    future: asyncio.Future[list[np.ndarray]]


class DynamicBatcher:
    """Batches the scoring requests of concurrent streams. Use it only from the event loop's thread.

    Args:
        executor: Runs the acoustic models.
        is_enabled: If false, each request is scored as a separate batch.
        record_batch_size: Called with the chunk count of each batch.
    """

    def __init__(
        self, executor: Executor, is_enabled: bool, record_batch_size: Callable[[float], None]
    ) -> None:
        self._executor = executor
        self._is_enabled = is_enabled
        self._record_batch_size = record_batch_size
        # Keyed by id(model). A model has an entry only while a task is draining its queue.
        self._queues: dict[int, list[_ScoringRequest]] = {}
        self._tasks: set[asyncio.Task] = set()  # the event loop holds only weak references to tasks

    async def score_chunks(self, model: AcousticModel, chunks: Sequence[FeatureChunk]) -> list[np.ndarray]:
        """Return the log-likelihoods of `model` for each of `chunks`, with shape (output_frames, pdfs)."""
        if not chunks:
            return []
        if not self._is_enabled:
            return await self._score_batch(model, chunks)
        if id(model) not in self._queues:
            self._queues[id(model)] = []
            task = asyncio.create_task(self._drain_queue(model))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        request = _ScoringRequest(chunks, asyncio.get_running_loop().create_future())
        self._queues[id(model)].append(request)
        return await request.future

    async def _score_batch(self, model: AcousticModel, chunks: Sequence[FeatureChunk]) -> list[np.ndarray]:
        self._record_batch_size(len(chunks))
        return await asyncio.get_running_loop().run_in_executor(self._executor, model.score_chunks, chunks)

    async def _drain_queue(self, model: AcousticModel) -> None:
        """Score the queued requests of `model`, one batch at a time, until its queue is empty.

        A future that is already done was canceled because its client disconnected.
        """
        while requests := self._queues[id(model)]:
            self._queues[id(model)] = []
            chunks = [chunk for request in requests for chunk in request.chunks]
            try:
                batch_scores = iter(await self._score_batch(model, chunks))
            except Exception as error:
                for request in requests:
                    if not request.future.done():
                        request.future.set_exception(error)
                continue
            for request in requests:
                request_scores = list(itertools.islice(batch_scores, len(request.chunks)))
                if not request.future.done():
                    request.future.set_result(request_scores)
        del self._queues[id(model)]
