"""The FastAPI application and its routes."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Form, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from hybrid.core.errors import HybridError
from hybrid.recognizer.recognizer import Recognizer
from hybrid.serve.access_middleware import (
    ADMIN_PATH_PREFIX,
    TRANSCRIPTIONS_PATH,
    AccessMiddleware,
    AuthTokens,
)
from hybrid.serve.http_errors import make_error_response, to_http_error
from hybrid.serve.openai_api import TranscriptionRequest, transcribe_upload
from hybrid.serve.request_models import StrictModel
from hybrid.serve.service import RecognitionService
from hybrid.serve.vosk_api import handle_websocket

_STATIC_FILES = {"/": "page.html", "/page.js": "page.js", "/capture.js": "capture.js"}
_CONTENT_SECURITY_POLICY = "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_CLIENT_CLOSED_REQUEST_STATUS = 499  # nginx's convention; it appears only in the metrics


class _DeployRequest(StrictModel):
    """The body of `POST /admin/deploy`. `share` is the fraction of requests that the model receives."""

    model: Path
    share: float = Field(1.0, ge=0, le=1)
    name: str | None = Field(None, max_length=100)
    weights_from: Path | None = None


def make_app(
    service: RecognitionService,
    tokens: AuthTokens,
    load_recognizer: Callable[[Path, Path | None], Recognizer],
    *,
    allowed_origins: Sequence[str],
    default_rate_hz: int,
) -> ASGIApp:
    """Return the ASGI application, wrapped in `AccessMiddleware`.

    Args:
        service: The deployed models, thread pools, quotas and metrics.
        tokens: The bearer tokens that requests must carry.
        load_recognizer: Loads the `model` and `weights_from` of a deploy request, in a background thread.
        allowed_origins: The origins, other than the server's, whose web pages may connect.
        default_rate_hz: The sample rate of a stream that specifies none.
    """
    app = FastAPI(openapi_url=None)
    deployment = service.deployment

    @app.websocket("/{path:path}")
    async def accept_stream(websocket: WebSocket) -> None:
        await handle_websocket(websocket, service, default_rate_hz)

    @app.post(TRANSCRIPTIONS_PATH)
    async def create_transcription(
        request: Annotated[TranscriptionRequest, Form()], connection: Request
    ) -> Response:
        try:
            return await transcribe_upload(request, connection, service)
        except ClientDisconnect:
            service.metrics.record_error(_CLIENT_CLOSED_REQUEST_STATUS)
            return Response(status_code=_CLIENT_CLOSED_REQUEST_STATUS)

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        models = [
            {
                "id": model.name,
                "object": "model",
                "created": int(model.deploy_time),
                "owned_by": "hybrid",
                "share": model.traffic_fraction,
            }
            for model in deployment.models
        ]
        return {"object": "list", "data": models}

    @app.post(f"{ADMIN_PATH_PREFIX}deploy")
    async def deploy_model(request: _DeployRequest) -> dict[str, Any]:
        try:
            recognizer = await service.run_in_background_pool(
                lambda: load_recognizer(request.model, request.weights_from)
            )
            deployment.deploy_model(recognizer, request.share, request.name)
        except OSError as error:
            raise HybridError(f"cannot read the model ({error}).") from None
        return await list_models()

    @app.post(f"{ADMIN_PATH_PREFIX}rollback")
    async def roll_back_deployment() -> dict[str, Any]:
        deployment.roll_back()
        return await list_models()

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def handle_error(_: Request, error: Exception) -> Response:
        http_error = to_http_error(error)
        service.metrics.record_error(http_error.status)
        return make_error_response(http_error.status, str(http_error))

    for path in _STATIC_FILES:
        app.get(path)(_get_static_file)
    for error_type in (HybridError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, handle_error)
    protected_app = AccessMiddleware(app, service, tokens, allowed_origins)
    if not allowed_origins:
        return protected_app
    # Outermost, because a preflight request has no token, and a page must be able to read error responses.
    return CORSMiddleware(protected_app, allowed_origins, ["GET", "POST"], ["*"], allow_private_network=True)


async def _get_static_file(request: Request) -> Response:
    """Return the demo page or one of its scripts, by the request's path."""
    filename = _STATIC_FILES[request.scope["path"]]
    return Response(
        (files("hybrid.serve") / filename).read_bytes(),
        headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY},
        media_type="text/javascript" if filename.endswith(".js") else "text/html",
    )
