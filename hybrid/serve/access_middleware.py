"""ASGI middleware that enforces origin checks, bearer tokens and request body limits.

Authorization, the upload quota and the declared body size are checked before any of the body is read.
"""

import asyncio
import hmac
import ipaddress
from collections.abc import Collection
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from hybrid.core.errors import HybridError
from hybrid.serve.http_errors import HttpError, make_error_response
from hybrid.serve.options import ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE
from hybrid.serve.service import RecognitionService

ADMIN_PATH_PREFIX = "/admin/"
TRANSCRIPTIONS_PATH = "/v1/audio/transcriptions"
_PUBLIC_PATHS = ("/", "/page.js", "/capture.js", "/health")
_DEFAULT_MAX_BODY_MB = 0.1  # for every route except TRANSCRIPTIONS_PATH
_MIN_BYTES_PER_SECOND = 1000
_DEFAULT_PORT_SUFFIXES = {"http": ":80", "https": ":443"}
_ANY_ORIGIN = "*"


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. No name is resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def parse_allowed_origins(flag_value: str, has_token: bool) -> list[str]:
    """Return the origins in the `--allow-origin` value, in the form of a browser's `Origin` header.

    `*` allows every origin, and is accepted only if the server `has_token`.
    """
    origins = []
    for origin in flag_value.lower().replace(",", " ").split():
        scheme, _, authority = origin.removesuffix("/").partition("://")
        if origin == _ANY_ORIGIN:
            if not has_token:
                raise HybridError(
                    f"--allow-origin '*' admits any website. Set ${TOKEN_VARIABLE} to a long secret."
                )
            origins.append(origin)
        elif scheme and _parse_hostname(authority) and not set(authority) & set("/?#*@"):
            origins.append(f"{scheme}://{authority.removesuffix(_DEFAULT_PORT_SUFFIXES.get(scheme, ''))}")
        else:
            raise HybridError(
                f"--allow-origin '{origin}' is not an origin. Expected SCHEME://HOST[:PORT] without a path, "
                "such as http://localhost:8000."
            )
    return origins


class AuthTokens(NamedTuple):
    """The server's bearer tokens. An empty string means that the token is not configured."""

    client: str
    admin: str  # for the routes under ADMIN_PATH_PREFIX


class AccessMiddleware:
    """Passes authorized requests to `app` and answers all others with an HTTP error."""

    def __init__(
        self, app: ASGIApp, service: RecognitionService, tokens: AuthTokens, allowed_origins: Collection[str]
    ) -> None:
        self._app = app
        self._service = service
        self._tokens = tokens
        self._allowed_origins = allowed_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._forward_request(scope, receive, send)
        except HttpError as error:
            self._service.metrics.record_error(error.status)
            response = make_error_response(error.status, str(error))
            if scope["type"] == "http":
                await response(scope, receive, send)
            else:
                await WebSocket(scope, receive, send).send_denial_response(response)

    async def _forward_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Authorize the request, then call the application with the route's limits applied."""
        connection = HTTPConnection(scope)
        self._check_origin_and_host(connection)
        self._check_token(connection)
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif scope["path"] == TRANSCRIPTIONS_PATH:
            receive = self._limit_request_body(connection, receive, self._service.limits.max_upload_mb)
            with self._service.upload_quota.reserve_capacity():
                await self._app(scope, receive, send)
        else:
            receive = self._limit_request_body(connection, receive, _DEFAULT_MAX_BODY_MB)
            await self._app(scope, receive, send)

    def _check_origin_and_host(self, connection: HTTPConnection) -> None:
        """Reject origins that are not allowed and, if no token is configured, non-loopback `Host` headers."""
        host = connection.headers.get("host", "")
        origin = connection.headers.get("origin")
        if origin is not None and not self._is_origin_allowed(origin, host):
            raise HttpError(
                HTTPStatus.FORBIDDEN,
                f"the origin '{origin:.100}' differs from Host and is not in --allow-origin.",
            )
        # Protects against DNS rebinding, in which another site's name resolves to this machine.
        if not self._tokens.client and not is_loopback(_parse_hostname(host)):
            raise HttpError(
                HTTPStatus.FORBIDDEN,
                f"${TOKEN_VARIABLE} is not set, so the Host header must be localhost or a loopback address.",
            )

    def _is_origin_allowed(self, origin: str, host: str) -> bool:
        is_same_origin = origin.partition("://")[2].lower() == host.lower()
        return is_same_origin or origin in self._allowed_origins or _ANY_ORIGIN in self._allowed_origins

    def _check_token(self, connection: HTTPConnection) -> None:
        """Reject the request unless it carries the token that its path requires."""
        path = connection.scope["path"]
        is_http = connection.scope["type"] == "http"  # a WebSocket is a stream, whatever its path
        if is_http and path in _PUBLIC_PATHS:
            return
        if is_http and path.startswith(ADMIN_PATH_PREFIX):
            expected_token = self._tokens.admin
            if not expected_token:
                raise HttpError(
                    HTTPStatus.FORBIDDEN,
                    f"the admin routes require a token. Start the server with ${ADMIN_TOKEN_VARIABLE} set.",
                )
        else:
            expected_token = self._tokens.client
            if not expected_token:
                return
        if not hmac.compare_digest(_get_request_token(connection).encode(), expected_token.encode()):
            raise HttpError(
                HTTPStatus.UNAUTHORIZED,
                "the token is missing or invalid. Send it as 'Authorization: Bearer TOKEN'.",
            )

    def _limit_request_body(
        self, connection: HTTPConnection, receive: Receive, max_body_mb: float
    ) -> Receive:
        """Wrap `receive` so that it raises `HttpError` if the body exceeds `max_body_mb` or times out.

        The body times out after `idle_s` without data, or when it falls `idle_s` behind an average rate of
        `_MIN_BYTES_PER_SECOND`. A `Content-Length` above `max_body_mb` raises immediately.
        """
        idle_timeout_s = self._service.limits.idle_s
        loop = asyncio.get_running_loop()
        start_time = loop.time()
        received_bytes = 0
        is_body_complete = False

        def check_body_size(byte_count: int) -> None:
            if byte_count > max_body_mb * 1e6:
                raise HttpError(
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                    f"the request body exceeds the limit of {max_body_mb:g} MB.",
                )

        async def receive_with_limits() -> Message:
            nonlocal received_bytes, is_body_complete
            if is_body_complete:
                return await receive()  # only a disconnect can follow, at any time
            min_rate_time = start_time + received_bytes / _MIN_BYTES_PER_SECOND
            try:
                async with asyncio.timeout_at(min(loop.time(), min_rate_time) + idle_timeout_s):
                    message = await receive()
            except TimeoutError:
                raise HttpError(
                    HTTPStatus.REQUEST_TIMEOUT, f"the upload stalled for {idle_timeout_s:g} s (--idle-s)."
                ) from None
            received_bytes += len(message.get("body", b""))
            check_body_size(received_bytes)
            is_body_complete = not message.get("more_body", False)
            return message

        content_length = connection.headers.get("content-length", "")
        if content_length.isdecimal():
            check_body_size(int(content_length))
        return receive_with_limits


def _get_request_token(connection: HTTPConnection) -> str:
    """Return the bearer token that the client sent, or an empty string."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    if connection.scope["type"] == "websocket":  # the browser's WebSocket API cannot set headers
        return connection.query_params.get("token", "")
    return ""


def _parse_hostname(host_header: str) -> str:
    """Return the `Host` header without its port, or an empty string if it is malformed."""
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
