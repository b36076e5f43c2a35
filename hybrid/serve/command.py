"""The `hybrid serve` command."""

import os
import socket
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import HybridError, require_extra
from hybrid.corpus.audio_file import SUPPORTED_RATES_HZ
from hybrid.decoding.lattice_scoring import ScaleOptions
from hybrid.execution.device_options import DeviceOptions
from hybrid.recognizer.recognizer import Recognizer
from hybrid.recognizer.streaming import StreamOptions
from hybrid.search.beam_search import SearchOptions
from hybrid.serve.options import ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE, ServerLimits, ServerOptions

_SHUTDOWN_TIMEOUT_S = 10


def serve_model(
    model_directory: Annotated[Path, "a model directory"],
    *,
    challenger: Annotated[Path | None, "a second model directory, for an A/B test"] = None,
    weights_from: Annotated[Path | None, "a decode directory whose tuned weights the main model uses"] = None,
    scale_options: ScaleOptions = ScaleOptions(),
    server_options: ServerOptions = ServerOptions(),
    limits: ServerLimits = ServerLimits(),
    stream_options: StreamOptions = StreamOptions(),
    search_options: SearchOptions = SearchOptions(),
    device_options: DeviceOptions = DeviceOptions(),
) -> None:
    """Serve the model in `model_directory` over WebSocket and HTTP until the process is terminated."""
    with require_extra("serve"):
        import uvicorn

        from hybrid.serve.access_middleware import AuthTokens, is_loopback, parse_allowed_origins
        from hybrid.serve.app import make_app
        from hybrid.serve.deployment import Deployment, load_recognizer_copy
        from hybrid.serve.header_timeout import make_header_timeout_protocol
        from hybrid.serve.service import RecognitionService

    def load_recognizer(
        directory: Path, weights_directory: Path | None = None, **weights: float | None
    ) -> Recognizer:
        keywords = asdict(device_options) | asdict(search_options) | weights
        recognizer = load_recognizer_copy(directory, keywords | {"weights_from": weights_directory})
        if not recognizer.pipeline.model.can_stream:
            print(
                f"{directory} is not a streaming model, so its streams return no partial results.",
                file=sys.stderr,
            )
        return recognizer

    host = server_options.host
    client_token = os.environ.get(TOKEN_VARIABLE, "").strip()
    admin_token = os.environ.get(ADMIN_TOKEN_VARIABLE, "").strip() or client_token
    if not client_token and not is_loopback(host):
        raise HybridError(
            f"--host '{host}' is not a loopback address, so other machines could connect. "
            f"Set ${TOKEN_VARIABLE} to a long secret."
        )
    allowed_origins = parse_allowed_origins(server_options.allow_origin, has_token=bool(client_token))
    if server_options.sample_rate not in SUPPORTED_RATES_HZ:
        raise HybridError(
            f"--sample-rate {server_options.sample_rate} is outside the supported range of "
            f"{SUPPORTED_RATES_HZ[0]} to {SUPPORTED_RATES_HZ[-1]} Hz."
        )
    deployment = Deployment(load_recognizer(model_directory, weights_from, **asdict(scale_options)))
    if challenger:
        deployment.deploy_model(load_recognizer(challenger), server_options.challenger_share)
    service = RecognitionService(deployment, limits, stream_options, server_options.batch_dispatch)
    app = make_app(
        service,
        AuthTokens(client_token, admin_token),
        load_recognizer,
        allowed_origins=allowed_origins,
        default_rate_hz=server_options.sample_rate,
    )
    config = uvicorn.Config(
        app,
        http=make_header_timeout_protocol(limits.idle_s),
        log_level="warning",  # lower levels log URLs, whose query string may contain the token
        lifespan="off",
        ws_max_size=round(limits.max_message_mb * 1e6),
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # if a client sends faster than real time, its pongs queue behind its audio
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with socket.create_server((host, server_options.port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url_host = f"[{host}]" if is_ipv6 else host
        print(f"Serving {model_directory} at http://{url_host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])
