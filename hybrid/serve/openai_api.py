"""File transcription that is compatible with OpenAI's `POST /v1/audio/transcriptions`."""

import math
import tempfile
import time
import zlib
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

from fastapi import Request, UploadFile
from pydantic import BaseModel, Field, Json
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse, Response

from hybrid.corpus.audio import read_duration_s
from hybrid.corpus.audio_file import AudioTooLongError
from hybrid.corpus.audio_upload import save_upload
from hybrid.corpus.segmentation import read_audio_segments
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.transcript import Segment, Transcript, Word
from hybrid.recognizer.recognizer import Recognizer
from hybrid.recognizer.subtitles import format_srt, format_vtt
from hybrid.serve.http_errors import HttpError
from hybrid.serve.request_models import BiasingConfig, BoundedString
from hybrid.serve.service import RecognitionService

# Summed over channels. This bounds memory use, because up to a minute of audio is buffered.
_MAX_SAMPLES_PER_SECOND = 800_000
_CONFIDENCE_FLOOR = 1e-3  # keeps avg_logprob finite
_SEEK_FRAMES_PER_SECOND = 100


class TranscriptionRequest(BaseModel):
    """The multipart form of a transcription request. `nbest` and `config` extend OpenAI's API."""

    file: UploadFile
    model: str | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    stream: Literal["false", "False"] = "false"
    nbest: int = Field(0, ge=0, le=100)
    config: Json[BiasingConfig] | None = None
    language: BoundedString | None = None
    keywords: list[BoundedString] = []
    # OpenAI's clients append brackets to the name of an array field.
    bracketed_keywords: list[BoundedString] = Field([], alias="keywords[]")

    def to_biasing_config(self) -> BiasingConfig:
        """Return `config` with the keywords added to its phrases."""
        config = self.config or BiasingConfig()
        phrases = [*config.phrases, *self.keywords, *self.bracketed_keywords]
        return config.model_copy(update={"phrases": phrases})


async def transcribe_upload(
    request: TranscriptionRequest, connection: Request, service: RecognitionService
) -> Response:
    """Transcribe `request.file` with a model of `service` and respond in `request.response_format`.

    Raises `ClientDisconnect`, before the next segment is decoded, if the client closes `connection`.
    """
    start_time = time.perf_counter()
    model = service.deployment.select_model(request.model)
    service.metrics.requests.labels("file", model.name).inc()
    async with service.apply_biasing(request.to_biasing_config(), model.recognizer) as recognizer:
        with tempfile.TemporaryDirectory() as upload_directory:
            path = Path(upload_directory, "upload.wav")
            utterance = await service.run_in_background_pool(
                lambda: _decode_upload(request.file, path, service.limits.max_audio_s)
            )
            transcript = await _transcribe_utterance(
                utterance, recognizer, request.nbest, connection, service
            )
            duration_s = round(read_duration_s(utterance), 3)
    service.metrics.audio_seconds.labels("file", model.name).inc(duration_s)
    service.metrics.latency.labels("file", model.name).observe(time.perf_counter() - start_time)
    match request.response_format:
        case "json":
            return JSONResponse({"text": transcript.text, "model": model.name})
        case "verbose_json":
            metadata = {
                "duration": duration_s,
                "language": request.language or "unknown",
                "model": model.name,
            }
            return JSONResponse(_format_verbose_json(transcript) | metadata)
        case "text":
            return PlainTextResponse(transcript.text + "\n")
        case "srt":
            return PlainTextResponse(format_srt(transcript.words))
        case "vtt":
            return PlainTextResponse(format_vtt(transcript.words))


def _decode_upload(file: UploadFile, path: Path, max_duration_s: float) -> Utterance:
    """Decode `file` to PCM at `path`. Raises `HttpError` (413) if it is longer than `max_duration_s`."""
    try:
        return save_upload(
            file.file, path, max_duration_s=max_duration_s, max_samples_per_s=_MAX_SAMPLES_PER_SECOND
        )
    except AudioTooLongError:
        raise HttpError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the audio is longer than {max_duration_s:g} s (--max-audio-s). Split it into shorter files.",
        ) from None


async def _transcribe_utterance(
    utterance: Utterance, recognizer: Recognizer, nbest: int, connection: Request, service: RecognitionService
) -> Transcript:
    """Transcribe `utterance` with one pool task per segment, so that a long file does not block others."""
    audio_segments = read_audio_segments(utterance, recognizer.rate_hz)

    def recognize_next_segment() -> Segment | None:
        audio_segment = next(audio_segments, None)
        if audio_segment is None:
            return None
        return recognizer.pipeline.recognize_segment(audio_segment, nbest)

    segments: list[Segment] = []
    while not await connection.is_disconnected():
        segment = await service.run_in_background_pool(recognize_next_segment)
        if segment is None:
            return Transcript(tuple(segments))
        segments.append(segment)
    raise ClientDisconnect


def _format_verbose_json(transcript: Transcript) -> dict[str, Any]:
    """Return the text, timed words and segments of `transcript` in OpenAI's `verbose_json` format."""
    return {
        "task": "transcribe",
        "text": transcript.text,
        "words": _format_words(transcript.words),
        "segments": [_format_segment(index, segment) for index, segment in enumerate(transcript.segments)],
    }


def _format_words(words: Iterable[Word]) -> list[dict[str, Any]]:
    return [
        {"word": word.word, "start": word.start_s, "end": word.end_s, "probability": word.confidence}
        for word in words
    ]


def _format_segment(index: int, segment: Segment) -> dict[str, Any]:
    """Return `segment` as OpenAI's `TranscriptionSegment`, with `alternatives` and `rejected` added."""
    text_bytes = segment.text.encode()
    has_speech = bool(segment.words) or segment.rejected
    alternatives = [
        {
            "text": alternative.text,
            "probability": alternative.probability,
            "words": _format_words(alternative.words),
        }
        for alternative in segment.alternatives
    ]
    return {
        "id": index,
        "seek": round(segment.start_s * _SEEK_FRAMES_PER_SECOND),
        "start": segment.start_s,
        "end": segment.end_s,
        "text": segment.text,
        "tokens": [],  # ids of Whisper's tokenizer, which has no counterpart here
        "temperature": 0.0,
        "avg_logprob": _compute_mean_log_confidence(segment),
        "compression_ratio": len(text_bytes) / len(zlib.compress(text_bytes)),
        "no_speech_prob": 0.0 if has_speech else 1.0,
        "alternatives": alternatives,
        "rejected": segment.rejected,
    }


def _compute_mean_log_confidence(segment: Segment) -> float:
    """Return the mean natural log of the word confidences, or 0 if `segment` has no words."""
    total = sum(math.log(max(word.confidence, _CONFIDENCE_FLOOR)) for word in segment.words)
    return total / max(len(segment.words), 1)
