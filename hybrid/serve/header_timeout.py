"""A timeout for receiving request headers, which uvicorn does not provide."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


def make_header_timeout_protocol(timeout_s: float) -> type[asyncio.Protocol]:
    """Return a uvicorn HTTP protocol class that allows `timeout_s` seconds for each request's headers."""

    class HeaderTimeoutProtocol(H11Protocol):
        """Closes a connection without complete headers `timeout_s` after its opening or last response."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_header_timer()

        def on_response_complete(self) -> None:
            self._start_header_timer()
            super().on_response_complete()

        def _start_header_timer(self) -> None:
            self.loop.call_later(timeout_s, self._close_if_idle, self.cycle)

        def _close_if_idle(self, previous_cycle: object) -> None:
            """Close the connection unless a new request has started or it was upgraded to WebSocket.

            uvicorn replaces `self.cycle` when it has parsed the headers of a request.
            """
            is_open_http = not self.transport.is_closing() and self.transport.get_protocol() is self
            if self.cycle is previous_cycle and is_open_http:
                self.transport.close()

    return HeaderTimeoutProtocol
