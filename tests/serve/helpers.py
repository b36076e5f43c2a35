"""`hybrid serve` as a subprocess on loopback, and its HTTP, WebSocket and OpenAI clients."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import openai
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests import synthetic

TOKEN = "client-token-for-tests"
ADMIN_TOKEN = "admin-token-for-tests"
ALLOWED_ORIGIN = "http://localhost:8000"
REFERENCE = "bad cab dec"
MESSAGE_BYTES = 4001  # odd, so that message boundaries split 16-bit samples


class ServerClient:
    """HTTP, WebSocket and OpenAI clients of the server at `address` ("host:port") that send `token`."""

    def __init__(self, address, token):
        self.address = address
        self.token = token
        self.openai = openai.OpenAI(base_url=f"http://{address}/v1", api_key=token or "none", max_retries=0)

    def open_stream(self, path="/", **kwargs):
        return connect(f"ws://{self.address}{path}?token={self.token}", proxy=None, **kwargs)

    def open_socket(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, port), timeout=60)

    def send_request(self, path, body=None, **headers):
        """Send a GET, or a POST of `body` as JSON. Return the response's status and text."""
        connection = http.client.HTTPConnection(self.address)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"} | headers
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def get_status(self, path, body=None, **headers):
        status, _ = self.send_request(path, body, **headers)
        return status

    def get_metric(self, name, **labels):
        """Return the sum of the samples of the metric `hybrid_{name}` that have `labels`."""
        _, text = self.send_request("/metrics")
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"hybrid_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_until_metric_exceeds(self, value, name, **labels):
        deadline = time.monotonic() + 120
        while self.get_metric(name, **labels) <= value:
            assert time.monotonic() < deadline, f"{name} did not exceed {value}"
            time.sleep(0.02)

    def transcribe_file(self, file, model="whisper-1", **kwargs):
        return self.openai.audio.transcriptions.create(file=file, model=model, **kwargs)


@contextmanager
def start_server(model_directory, *flags, token="", admin_token=""):
    """Run `hybrid serve` on an unused loopback port, and yield a `ServerClient` that sends `token`."""
    with subprocess.Popen(
        [sys.executable, "-m", "hybrid", "serve", model_directory, "--port", "0", *flags],
        env=os.environ | {"HYBRID_TOKEN": token, "HYBRID_ADMIN_TOKEN": admin_token},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield ServerClient(process.stdout.readline().split("//")[1].strip(), token)
        finally:
            process.terminate()


def synthesize_pcm(text=REFERENCE, seed=0):
    samples, _ = synthetic.synthesize_speech(text.split(), 1.0, np.random.default_rng(seed))
    return (samples * 32768).astype("<i2")


def send_message(stream, message):
    """Send `message` and return the parsed reply."""
    stream.send(message)
    return json.loads(stream.recv())


def stream_audio(stream, samples, **config):
    """Send `config` if it is not empty, then `samples` and `eof`. Return all replies."""
    if config:
        stream.send(json.dumps({"config": config}))
    audio = samples.tobytes()
    messages = [audio[offset : offset + MESSAGE_BYTES] for offset in range(0, len(audio), MESSAGE_BYTES)]
    return [send_message(stream, message) for message in [*messages, '{"eof" : 1}']]
