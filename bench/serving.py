"""Load tests of `hybrid serve` with concurrent streams of dev. The clients share the server's cores."""

import asyncio
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
from websockets.asyncio.client import connect

from bench.deployed import export_model_variants, list_audio_paths
from bench.harness import BenchmarkContext, print_comparison

_CHUNK_S = 0.5
_RAMP_UP_S = 8
_STEADY_STATE_S = 36
_STREAM_COUNTS = (40, 100, 150)
_MAX_P99_LATENCY_MS = 200  # no larger stream count is tried once this is exceeded
_THROUGHPUT_CLIENT_COUNT = 50


@contextmanager
def _start_server(context: BenchmarkContext, model_directory: str, *flags: str) -> Iterator[str]:
    """Run `hybrid serve` on an unused loopback port and yield its WebSocket URL."""
    command = [sys.executable, "-m", "hybrid", "serve", model_directory, "--port", "0", *flags]
    command += ["--sample-rate", str(soundfile.info(list_audio_paths(context, "dev")[0]).samplerate)]
    with subprocess.Popen(command, cwd=context.directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().split()[-1].replace("http", "ws")
        finally:
            process.terminate()


def _read_chunked_recordings(context: BenchmarkContext) -> list[list[bytes]]:
    """Return each dev recording as chunks of `_CHUNK_S` seconds of 16-bit PCM."""
    paths = list_audio_paths(context, "dev")
    chunk_size = round(_CHUNK_S * soundfile.info(paths[0]).samplerate)
    return [
        [chunk.tobytes() for chunk in soundfile.blocks(path, chunk_size, dtype="int16")] for path in paths
    ]


async def _stream_recording(url: str, chunks: list[bytes], interval_s: float) -> list[float]:
    """Send one of `chunks` every `interval_s`. Return the latency of each final result in seconds.

    Latency is measured from the scheduled send time, so it includes any backlog.
    """
    latencies_s = []
    messages: list[bytes | str] = [*chunks, '{"eof": 1}']
    async with connect(url, proxy=None, compression=None) as websocket:
        start_time = time.perf_counter()
        for message_count, message in enumerate(messages, 1):
            scheduled_time = start_time + interval_s * min(message_count, len(chunks))
            await asyncio.sleep(scheduled_time - time.perf_counter())
            await websocket.send(message)
            reply = json.loads(await websocket.recv())
            if "partial" not in reply:
                assert "text" in reply, reply
                latencies_s.append(time.perf_counter() - scheduled_time)
    return latencies_s


async def _measure_latencies(url: str, recordings: list[list[bytes]], client_count: int) -> list[float]:
    """Return the final-result latencies, in seconds, of `client_count` clients that stream in real time."""
    latencies_s: list[float] = []

    async def run_client(rng: random.Random) -> None:
        await asyncio.sleep(rng.uniform(0, _RAMP_UP_S))
        while True:
            latencies_s.extend(await _stream_recording(url, rng.choice(recordings), _CHUNK_S))

    tasks = [asyncio.create_task(run_client(random.Random(seed))) for seed in range(client_count)]
    failed_tasks, _ = await asyncio.wait(
        tasks, timeout=_RAMP_UP_S + _STEADY_STATE_S, return_when=asyncio.FIRST_EXCEPTION
    )
    assert not failed_tasks, failed_tasks.pop().exception()
    return latencies_s


async def _time_unthrottled_clients(url: str, recordings: list[list[bytes]]) -> float:
    """Return the wall-clock seconds that concurrent clients take to stream `recordings` without delays."""
    remaining_recordings = iter(recordings)
    start_time = time.perf_counter()

    async def run_client() -> None:
        for chunks in remaining_recordings:
            await _stream_recording(url, chunks, interval_s=0)

    await asyncio.gather(*(run_client() for _ in range(_THROUGHPUT_CLIENT_COUNT)))
    return time.perf_counter() - start_time


def benchmark_stream_latency(context: BenchmarkContext) -> None:
    """Print the median and p99 latency of final results for increasing numbers of real-time streams."""
    variants = export_model_variants(context, "work/model", "model")
    recordings = _read_chunked_recordings(context)
    for variant in ("torch", "int8"):
        with _start_server(context, variants[variant]) as url:
            for stream_count in _STREAM_COUNTS:
                latencies_s = asyncio.run(_measure_latencies(url, recordings, stream_count))
                median_ms, p99_ms = 1000 * np.quantile(latencies_s, [0.5, 0.99])
                summary = f"{len(latencies_s)} final results, median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms"
                print(f"{stream_count} streams, {variant}: {summary}", flush=True)
                if p99_ms > _MAX_P99_LATENCY_MS:
                    break


def benchmark_dynamic_batching(context: BenchmarkContext) -> None:
    """Compare the wall-clock time to stream all of dev with and without --batch-dispatch."""
    variants = export_model_variants(context, "work/model", "model")
    recordings = _read_chunked_recordings(context)
    audio_s = _CHUNK_S * sum(map(len, recordings))
    for variant in ("torch", "int8"):
        wall_s = {}
        for flag_value in ("true", "false"):
            with _start_server(context, variants[variant], "--batch-dispatch", flag_value) as url:
                wall_s[flag_value] = asyncio.run(_time_unthrottled_clients(url, recordings))
        note = f"{audio_s / wall_s['true']:.0f}x real time"
        print_comparison(f"Batch Dispatch, {variant}", wall_s["true"], wall_s["false"], note)
