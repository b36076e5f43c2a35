"""Streaming recognition over Vosk's WebSocket protocol.

The client sends an optional `config` message, binary messages of PCM or WAV, and `eof`. Each message
except `config` gets exactly one reply.
"""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from typing import Any

from pydantic import Field, ValidationError
from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect

from hybrid.core.errors import HybridError
from hybrid.corpus.unspaced_scripts import join_words
from hybrid.decoding.transcript import Segment, Transcript, Word
from hybrid.recognizer.recognizer import Recognizer
from hybrid.recognizer.streaming import RecognitionStream
from hybrid.serve.http_errors import HttpError, format_validation_error, to_http_error
from hybrid.serve.options import ServerLimits
from hybrid.serve.pcm_reader import PcmReader
from hybrid.serve.request_models import BiasingConfig, StrictModel
from hybrid.serve.service import RecognitionService

# Any other HTTP status closes the WebSocket as a policy violation.
_CLOSE_CODES = {
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: status.WS_1009_MESSAGE_TOO_BIG,
    HTTPStatus.INTERNAL_SERVER_ERROR: status.WS_1011_INTERNAL_ERROR,
    HTTPStatus.TOO_MANY_REQUESTS: status.WS_1013_TRY_AGAIN_LATER,
}
_CLOSE_TIMEOUT_S = 5
_MAX_CLOSE_REASON_BYTES = 120  # a close frame has room for 123

logger = logging.getLogger(__name__)


class _StreamConfig(BiasingConfig):
    """The value of a `config` message: Vosk's fields, with `model`, `endpoint_s` and biasing added."""

    sample_rate: int | None = Field(default=None, gt=0)
    words: bool = True
    max_alternatives: int = Field(default=0, ge=0, le=100)
    model: str | None = None
    endpoint_s: float | None = None
    phrase_list: list[str] | None = None

    def to_biasing_config(self, limits: ServerLimits) -> BiasingConfig:
        """Convert `phrase_list` to a closed set of phrases, within `limits`.

        As in Vosk, its words are allowed in any order, so each is a phrase. Its entries are phrases too,
        which favors the listed word order.
        """
        entries = [[word for word in entry.split() if word != "[unk]"] for entry in self.phrase_list or []]
        if not entries:
            return self
        words = sorted({word for entry in entries for word in entry})
        word_phrases = [*self.phrases, *words]
        phrases = [*word_phrases, *sorted({" ".join(entry) for entry in entries if len(entry) > 1})]
        # The length limit also applies to phones, of which pronunciation variants can double the number.
        if len(phrases) > limits.max_phrases or 2 * sum(map(len, phrases)) > limits.max_total_phrase_length:
            phrases = word_phrases
        return self.model_copy(update={"phrases": phrases, "only": True})


class _ControlMessage(StrictModel):
    """A text message. `eof` and `reset` both request a final result; `eof` also ends the session."""

    config: _StreamConfig | None = None
    eof: bool = False
    reset: bool = False


async def handle_websocket(websocket: WebSocket, service: RecognitionService, default_rate_hz: int) -> None:
    """Accept `websocket` and run one session with `service`. An error is sent to the client, not raised.

    `default_rate_hz` applies if the client sends neither a `sample_rate` nor a WAV header.
    """
    await websocket.accept()
    try:
        with service.stream_quota.reserve_capacity():
            async with AsyncExitStack() as exit_stack:
                await _VoskSession(websocket, service, exit_stack, default_rate_hz).run()
        await _close_websocket(websocket, status.WS_1000_NORMAL_CLOSURE)
    except WebSocketDisconnect as disconnect:
        if disconnect.code == status.WS_1009_MESSAGE_TOO_BIG:  # uvicorn enforces --max-message-mb
            service.metrics.record_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    except Exception as error:
        if not isinstance(error, HybridError):
            logger.exception("unexpected error in a WebSocket session")
        http_error = to_http_error(error)
        service.metrics.record_error(http_error.status)
        close_code = _CLOSE_CODES.get(http_error.status, status.WS_1008_POLICY_VIOLATION)
        await _close_websocket(websocket, close_code, str(http_error))


async def _close_websocket(websocket: WebSocket, close_code: int, error_message: str = "") -> None:
    """Send `error_message`, if any, and close `websocket`. The client may already have disconnected."""
    with suppress(WebSocketDisconnect, TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            if error_message:
                await websocket.send_json({"error": error_message})
            reason = error_message.encode()[:_MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
            await websocket.close(close_code, reason)


class _VoskSession:
    """The state of one WebSocket connection. `exit_stack` holds its memory reservation for biasing."""

    # Set by the first message that is not a `config` message.
    _model_name: str
    _recognizer: Recognizer

    def __init__(
        self,
        websocket: WebSocket,
        service: RecognitionService,
        exit_stack: AsyncExitStack,
        default_rate_hz: int,
    ) -> None:
        self._websocket = websocket
        self._service = service
        self._exit_stack = exit_stack
        self._config = _StreamConfig()
        self._default_rate_hz = default_rate_hz
        self._pcm_reader: PcmReader | None = None
        self._stream: RecognitionStream | None = None
        self._received_audio_s = 0.0
        self._stream_offset_s = 0.0  # duration of the audio before the last `reset`
        self._first_audio_time: float | None = None
        self._has_emitted_word = False

    async def run(self) -> None:
        """Handle messages until the client sends `eof`."""
        try:
            while True:
                message = await self._receive_message()
                if isinstance(message, bytes):
                    await self._decode_and_reply(message, is_last=False)
                elif message.config:
                    self._update_config(message.config)
                else:
                    await self._decode_and_reply(b"", is_last=True)
                    if message.eof:
                        return
                    self._stream_offset_s = self._received_audio_s
                    self._stream = None
        except TimeoutError:
            raise HttpError(
                HTTPStatus.REQUEST_TIMEOUT,
                f"the stream was idle for {self._service.limits.idle_s:g} s (--idle-s). "
                "Keep sending audio, and read the replies.",
            ) from None

    async def _receive_message(self) -> bytes | _ControlMessage:
        """Return the audio of the next binary message, or the next text message, validated."""
        async with asyncio.timeout(self._service.limits.idle_s):
            event = await self._websocket.receive()
        if event["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(event["code"])
        if event.get("text") is None:
            return event["bytes"]
        try:
            message = _ControlMessage.model_validate_json(event["text"])
        except ValidationError as error:
            message_text = format_validation_error(error.errors())
            if error.errors()[0]["type"] == "json_invalid":
                message_text += " Send audio in binary messages."
            raise HybridError(message_text) from None
        if not (message.config or message.eof or message.reset):
            raise HybridError('a text message must be {"config": {...}}, {"eof": 1} or {"reset": 1}.')
        return message

    def _update_config(self, config: _StreamConfig) -> None:
        """Merge the fields that the client set in `config` into the session's configuration."""
        if self._pcm_reader is not None:
            raise HybridError("a config message must precede the first audio message.")
        self._config = self._config.model_copy(update=config.model_dump(exclude_unset=True))

    async def _decode_and_reply(self, audio: bytes, is_last: bool) -> None:
        """Decode `audio`. Send a final result at an endpoint or if `is_last`, else a partial result."""
        if self._pcm_reader is None:
            await self._select_recognizer()
            self._pcm_reader = PcmReader(self._config.sample_rate or self._default_rate_hz)
        samples = self._pcm_reader.read_samples(audio)
        if not (self._pcm_reader.has_format or is_last):
            await self._send_reply({"partial": ""})
            return
        if self._stream is None:
            self._stream = self._create_stream(self._pcm_reader.rate_hz)
        metrics = self._service.metrics
        arrival_time = time.perf_counter()
        if self._first_audio_time is None:
            self._first_audio_time = arrival_time
        duration_s = len(samples) / self._pcm_reader.rate_hz
        self._received_audio_s += duration_s
        metrics.audio_seconds.labels("stream", self._model_name).inc(duration_s)

        self._stream.push_samples(samples, is_last=is_last)
        segments = await self._service.decode_pending_audio(self._stream)
        if segments or is_last:
            reply = self._format_final_result(segments)
            has_words = any(segment.words for segment in segments)
            metrics.latency.labels("stream", self._model_name).observe(time.perf_counter() - arrival_time)
        else:
            reply = {"partial": self._stream.partial}
            has_words = bool(reply["partial"])
        if has_words and not self._has_emitted_word:
            self._has_emitted_word = True
            latency_s = time.perf_counter() - self._first_audio_time
            metrics.first_word_latency.labels(self._model_name).observe(latency_s)
        await self._send_reply(reply)

    async def _send_reply(self, reply: dict[str, Any]) -> None:
        async with asyncio.timeout(self._service.limits.idle_s):
            await self._websocket.send_text(json.dumps(reply, ensure_ascii=False))

    async def _select_recognizer(self) -> None:
        """Select the session's model, and apply its biasing phrases."""
        model = self._service.deployment.select_model(self._config.model)
        self._model_name = model.name
        self._service.metrics.requests.labels("stream", model.name).inc()
        self._recognizer = await self._exit_stack.enter_async_context(
            self._service.apply_biasing(
                self._config.to_biasing_config(self._service.limits), model.recognizer
            )
        )

    def _create_stream(self, rate_hz: int) -> RecognitionStream:
        defaults = self._service.stream_options
        endpoint_s = defaults.endpoint_s if self._config.endpoint_s is None else self._config.endpoint_s
        return self._recognizer.stream(
            rate_hz, self._config.max_alternatives, chunk_s=defaults.chunk_s, endpoint_s=endpoint_s
        )

    def _format_final_result(self, segments: Sequence[Segment]) -> dict[str, Any]:
        """Return Vosk's final result for `segments`, with word times from the start of the session."""
        reply = self._format_words(Transcript(tuple(segments)).words)
        if self._config.max_alternatives:
            reply["alternatives"] = self._format_alternatives(segments)
        if any(segment.rejected for segment in segments):
            reply["rejected"] = True
        return reply

    def _format_words(self, words: Sequence[Word]) -> dict[str, Any]:
        """Return the `text` of `words` and, if the client requested word times, their `result`."""
        hypothesis: dict[str, Any] = {"text": join_words(word.word for word in words)}
        if self._config.words and words:
            hypothesis["result"] = [
                {
                    "conf": word.confidence,
                    "start": round(self._stream_offset_s + word.start_s, 3),
                    "end": round(self._stream_offset_s + word.end_s, 3),
                    "word": word.word,
                }
                for word in words
            ]
        return hypothesis

    def _format_alternatives(self, segments: Sequence[Segment]) -> list[dict[str, Any]]:
        """Return the n-best list of the last of `segments`, each prefixed with the words of the others."""
        if not segments or not segments[-1].alternatives:
            return [{"confidence": 1.0} | self._format_words(Transcript(tuple(segments)).words)]
        *previous_segments, segment = segments
        prefix_words = Transcript(tuple(previous_segments)).words
        entries = []
        for alternative in segment.alternatives:
            # The segment's words have calibrated confidences.
            words = segment.words if alternative.text == segment.text else alternative.words
            entries.append(
                {"confidence": alternative.probability} | self._format_words([*prefix_words, *words])
            )
        return entries
