"""The state that all requests share: models, thread pools, quotas and metrics."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus

import numpy as np

from hybrid.decoding.transcript import Segment
from hybrid.execution.parallel_map import get_job_count
from hybrid.recognizer.recognizer import Recognizer
from hybrid.recognizer.streaming import RecognitionStream, StreamOptions
from hybrid.serve.deployment import Deployment
from hybrid.serve.dynamic_batching import DynamicBatcher
from hybrid.serve.http_errors import HttpError
from hybrid.serve.metrics import ServerMetrics
from hybrid.serve.options import ServerLimits
from hybrid.serve.quota import Quota
from hybrid.serve.request_models import BiasingConfig


class RecognitionService:
    """Runs recognition in thread pools, so that it does not block the event loop.

    Args:
        deployment: The models to serve.
        limits: The limits on concurrency, request size and idle time.
        stream_options: The chunk length of streams and their default endpoint silence.
        use_dynamic_batching: Whether to score the chunks of concurrent streams as one batch.
    """

    def __init__(
        self,
        deployment: Deployment,
        limits: ServerLimits,
        stream_options: StreamOptions,
        use_dynamic_batching: bool,
    ) -> None:
        self.deployment = deployment
        self.limits = limits
        self.stream_options = stream_options
        self.metrics = ServerMetrics()
        # Files, model loading and biasing graphs use a separate pool, so that they never block a stream.
        self._background_pool = ThreadPoolExecutor(get_job_count())
        self._stream_search_pool = ThreadPoolExecutor(get_job_count())
        self._batcher = DynamicBatcher(
            ThreadPoolExecutor(get_job_count()), use_dynamic_batching, self.metrics.batch_size.observe
        )
        self.stream_quota = Quota(limits.max_streams, "streams", "--max-streams")
        self.upload_quota = Quota(limits.max_uploads, "uploads", "--max-uploads")
        self._graph_memory_quota = Quota(
            limits.max_phrase_graphs_mb, "MB of biasing graphs", "--max-phrase-graphs-mb"
        )
        self.metrics.open_streams.set_function(lambda: self.stream_quota.usage)

    async def run_in_background_pool[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` in the thread pool for long-running tasks and return its result."""
        return await asyncio.get_running_loop().run_in_executor(self._background_pool, function)

    async def decode_pending_audio(self, stream: RecognitionStream) -> list[Segment]:
        """Score and search the buffered chunks of `stream`. Return the segments that were finalized."""
        loop = asyncio.get_running_loop()
        segments = []
        while (chunks := stream.pop_chunks()) is not None:
            scores = await self._batcher.score_chunks(stream.pipeline.model.acoustic_model, chunks)
            segments += await loop.run_in_executor(self._stream_search_pool, stream.advance_decoding, scores)
        return segments

    @asynccontextmanager
    async def apply_biasing(self, config: BiasingConfig, recognizer: Recognizer) -> AsyncIterator[Recognizer]:
        """Yield `recognizer` with the phrases of `config`, or unchanged if `config` requests no biasing.

        Biasing copies the decoding graph. The copy counts against the memory quota until the context exits.

        Raises:
            HttpError: 413 if the phrases exceed `limits.max_phrases` or `limits.max_total_phrase_length`,
                or 429 if the memory quota is exhausted.
        """
        if not (config.phrases or config.pronunciations or config.only):
            yield recognizer
            return
        max_phrases = self.limits.max_phrases
        max_total_length = self.limits.max_total_phrase_length
        phrase_count = max(len(config.phrases), len(config.pronunciations))
        character_count = sum(len(text) for text in [*config.phrases, *config.pronunciations])
        if phrase_count > max_phrases or character_count > max_total_length:
            raise HttpError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the request has {phrase_count} phrases with {character_count} characters, but the limit "
                f"is {max_phrases} phrases with {max_total_length} characters (--max-phrases).",
            )
        graph_arrays = [field for field in recognizer.pipeline.graph if isinstance(field, np.ndarray)]
        graph_mb = sum(array.nbytes for array in graph_arrays) / 1e6
        with self._graph_memory_quota.reserve_capacity(graph_mb):
            yield await self.run_in_background_pool(
                lambda: recognizer.with_phrases(
                    config.phrases, config.pronunciations, config.boost, config.only, max_total_length
                )
            )
