"""The options of `hybrid serve`. This module is importable without the `serve` extra."""

from dataclasses import dataclass

from hybrid.core.options import define_option

TOKEN_VARIABLE = "HYBRID_TOKEN"
ADMIN_TOKEN_VARIABLE = "HYBRID_ADMIN_TOKEN"

_MEAN_PHRASE_LENGTH = 30
_MIN_TOTAL_LENGTH_LIMIT = 1000


@dataclass(frozen=True)
class ServerOptions:
    """The listening address, client defaults, dynamic batching and the A/B traffic split."""

    host: str = define_option(
        "127.0.0.1", f"address to listen on; a non-loopback address requires a token in ${TOKEN_VARIABLE}"
    )
    port: int = define_option(2700, "TCP port; 0 selects an unused port", minimum=0, less_than=65536)
    sample_rate: int = define_option(
        8000, "sample rate in Hz of a stream that has neither a sample_rate nor a WAV header"
    )
    allow_origin: str = define_option(
        "", "comma-separated origins of other web pages that may connect, such as http://localhost:8000"
    )
    batch_dispatch: bool = define_option(
        True, "dynamic batching: score the queued chunks of all streams as one batch"
    )
    challenger_share: float = define_option(
        0.5, "fraction of requests that are routed to --challenger", minimum=0, less_than=1
    )


@dataclass(frozen=True)
class ServerLimits:
    """Limits on concurrency, request size and idle time."""

    max_streams: int = define_option(200, "maximum number of open WebSocket streams", minimum=1)
    max_uploads: int = define_option(
        16, "maximum number of files that are uploading, queued or being transcribed", minimum=1
    )
    max_upload_mb: float = define_option(200.0, "maximum size of an uploaded file", minimum=0.001)
    max_audio_s: float = define_option(7200.0, "maximum duration of an uploaded file", minimum=0.1)
    max_message_mb: float = define_option(2.0, "maximum size of a WebSocket message", minimum=0.001)
    max_phrases: int = define_option(1000, "maximum number of biasing phrases in a request", minimum=0)
    max_phrase_graphs_mb: float = define_option(
        2000.0, "maximum total memory for the graph copies of requests with biasing phrases", minimum=0
    )
    idle_s: float = define_option(
        30.0, "timeout for a client that sends nothing or does not read its replies", minimum=0.1
    )

    @property
    def max_total_phrase_length(self) -> int:
        """The limit on the total length of a request's phrases, both in characters and in phones."""
        return max(self.max_phrases * _MEAN_PHRASE_LENGTH, _MIN_TOTAL_LENGTH_LIMIT)
