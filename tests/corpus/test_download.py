"""Downloads from a loopback server that drops connections."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hybrid import HybridError
from hybrid.corpus.download import download_file

CONTENT = bytes(range(256)) * 40


class UnreliableHandler(BaseHTTPRequestHandler):
    """Sends at most `server.max_bytes` of a response, and honors a range if the file's ETag is unchanged."""

    def do_GET(self):
        server = self.server
        if server.error_statuses:
            self.send_error(server.error_statuses.pop(0))
            return
        is_range = self.headers["If-Range"] == server.etag
        offset = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if is_range else 0
        server.offsets.append(offset)
        self.send_response(206 if is_range else 200)
        self.send_header("ETag", server.etag)
        self.send_header("Content-Length", len(server.content) - offset)
        self.end_headers()
        self.wfile.write(server.content[offset : offset + server.max_bytes])
        server.error_statuses = server.later_statuses


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("hybrid.corpus.download.RETRY_DELAY_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), UnreliableHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/corpus"
        server.content = CONTENT
        server.etag = '"1"'
        server.max_bytes = 1001
        server.offsets = []
        server.error_statuses = []
        server.later_statuses = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_download_resumes_after_server_errors_and_dropped_connections(server, tmp_path):
    server.error_statuses = [503, 429]
    download_file(server.url, tmp_path / "corpus", "")
    assert (tmp_path / "corpus").read_bytes() == CONTENT
    assert server.offsets == list(range(0, len(CONTENT), 1000))
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


@pytest.mark.parametrize(
    ("etag", "content", "expected_offset"),
    [('"1"', CONTENT, 1000), ('"2"', b"new", 0)],
    ids=["same", "changed"],
)
def test_later_run_resumes_only_an_unchanged_file(server, tmp_path, etag, content, expected_offset):
    server.later_statuses = [404]
    with pytest.raises(HybridError, match=r"404.*Try a mirror"):
        download_file(server.url, tmp_path / "corpus", "Try a mirror.")
    assert not (tmp_path / "corpus").exists()
    server.etag = etag
    server.content = content
    download_file(server.url, tmp_path / "corpus", "")
    assert (tmp_path / "corpus").read_bytes() == content
    assert server.offsets[1] == expected_offset


def test_download_stops_after_repeated_attempts_without_progress(server, tmp_path):
    server.max_bytes = 0
    with pytest.raises(HybridError, match="closed after 0 of 10240 bytes"):
        download_file(server.url, tmp_path / "corpus", "")
    assert len(server.offsets) == 5
