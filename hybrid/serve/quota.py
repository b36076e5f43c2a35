"""Limits on the concurrent use of a server resource."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from hybrid.serve.http_errors import HttpError


class Quota:
    """A non-blocking counting semaphore. It is not thread-safe: use it only from the event loop's thread.

    Args:
        capacity: The maximum total that can be reserved at one time.
        unit: What is counted, for the error message.
        flag: The command-line flag that sets `capacity`, for the error message.
    """

    def __init__(self, capacity: float, unit: str, flag: str) -> None:
        self.usage = 0.0
        self._capacity = capacity
        self._error_message = f"the server is at its limit of {capacity:g} {unit} ({flag}). Try again later."

    @contextmanager
    def reserve_capacity(self, amount: float = 1) -> Iterator[None]:
        """Reserve `amount` for the duration of the context. Raises `HttpError` (429) if it is unavailable."""
        if self.usage + amount > self._capacity:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, self._error_message)
        self.usage += amount
        try:
            yield
        finally:
            self.usage -= amount
