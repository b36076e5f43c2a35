"""Conversion of exceptions to HTTP error responses."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from hybrid.core.errors import HybridError

_MAX_FIELD_NAME_LENGTH = 40  # field names in a validation error can come from the client


class HttpError(HybridError):
    """An error that is reported to the client with the HTTP status `status`."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def to_http_error(error: BaseException) -> HttpError:
    """Return the client-facing form of `error`. An unexpected exception becomes a 500 without details."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, HybridError):
        return HttpError(HTTPStatus.BAD_REQUEST, str(error))
    if isinstance(error, RequestValidationError):
        return HttpError(HTTPStatus.BAD_REQUEST, format_validation_error(error.errors()))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, HttpError):  # FastAPI wraps exceptions raised while it reads the body
            return error.__cause__
        return HttpError(HTTPStatus(error.status_code), error.detail)
    return HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "internal server error. See the server's log.")


def make_error_response(status: HTTPStatus, message: str) -> JSONResponse:
    """Return a JSON response with `status` and `message`, in the error format of OpenAI's API."""
    error_type = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
    return JSONResponse(
        {"error": {"message": message, "type": error_type, "param": None, "code": status.name.lower()}},
        status,
    )


def format_validation_error(errors: Sequence[Any]) -> str:
    """Format the first of pydantic's validation `errors` as "field.path: message."."""
    error = errors[0]
    field_path = ".".join(str(name)[:_MAX_FIELD_NAME_LENGTH] for name in error["loc"] if name != "body")
    message = error["msg"].removeprefix("Value error, ")
    return f"{field_path}: {message}." if field_path else f"{message}."
