"""Access control, limits, deployment and the demo page of a running server."""

import http.client
import json
import shutil

import numpy as np
import openai
import pytest
import soundfile
from playwright.sync_api import expect
from websockets import ConnectionClosed, InvalidStatus

from hybrid import HybridError, Recognizer
from tests.serve.helpers import (
    ADMIN_TOKEN,
    ALLOWED_ORIGIN,
    REFERENCE,
    TOKEN,
    ServerClient,
    send_message,
    start_server,
    stream_audio,
    synthesize_pcm,
)
from tests.synthetic import SAMPLE_RATE


def test_health_route_returns_ok(server):
    assert server.send_request("/health") == (200, '{"status":"ok"}')


def test_server_accepts_same_origin(server):
    assert server.get_status("/v1/models", Origin=f"http://{server.address}") == 200


@pytest.mark.parametrize("origin", ["http://other.invalid", "http://127.0.0.1:1", "null"])
def test_server_rejects_cross_origin_requests(server, origin):
    assert server.get_status("/v1/audio/transcriptions", {}, Origin=origin) == 403
    with pytest.raises(InvalidStatus, match="403"), server.open_stream(origin=origin):
        pass


def test_allow_origin_admits_only_listed_origin(restricted_server):
    with restricted_server.open_stream(origin=ALLOWED_ORIGIN) as stream:
        assert stream_audio(stream, synthesize_pcm())[-1]["text"] == REFERENCE
    assert restricted_server.get_status("/v1/models", Origin="http://localhost:8001") == 403
    assert ServerClient(restricted_server.address, "").get_status("/v1/models", Origin=ALLOWED_ORIGIN) == 401


def test_allow_origin_answers_preflight_without_token(restricted_server):
    connection = http.client.HTTPConnection(restricted_server.address)
    headers = {
        "Origin": ALLOWED_ORIGIN,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    connection.request("OPTIONS", "/v1/audio/transcriptions", headers=headers)
    response = connection.getresponse()
    assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, ALLOWED_ORIGIN)


def test_server_without_token_rejects_non_loopback_host_header(server):
    assert server.get_status("/v1/models", Host="other.invalid", Origin="http://other.invalid") == 403


def test_server_without_token_rejects_admin_requests(server):
    assert server.get_status("/admin/rollback", {}) == 403


def test_invalid_token_can_access_only_public_paths(restricted_server):
    client = ServerClient(restricted_server.address, "invalid")
    expected_statuses = {"/": 200, "/health": 200, "/metrics": 401, "/v1/models": 401}
    assert {path: client.get_status(path) for path in expected_statuses} == expected_statuses
    with pytest.raises(InvalidStatus, match="401"), client.open_stream():
        pass


@pytest.mark.parametrize(("token", "expected_status"), [("invalid", 401), (TOKEN, 401), (ADMIN_TOKEN, 409)])
def test_admin_routes_require_admin_token(restricted_server, token, expected_status):
    assert ServerClient(restricted_server.address, token).get_status("/admin/rollback", {}) == expected_status


def test_non_loopback_host_requires_token(run_hybrid, monkeypatch, tmp_path):
    monkeypatch.setenv("HYBRID_TOKEN", " ")
    with pytest.raises(HybridError, match="HYBRID_TOKEN"):
        run_hybrid("serve", tmp_path / "missing", "--host", "0.0.0.0")


def test_upload_limit_rejects_large_file(restricted_server):
    with pytest.raises(openai.APIStatusError, match=r"413.*0\.2 MB"):
        restricted_server.transcribe_file(("large.wav", bytes(300_000)))


def test_duration_limit_rejects_long_audio(restricted_server, tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(6 * SAMPLE_RATE), SAMPLE_RATE)
    with pytest.raises(openai.APIStatusError, match=r"413.*--max-audio-s"):
        restricted_server.transcribe_file(tmp_path / "long.flac")


def test_message_size_limit_closes_stream(restricted_server):
    with restricted_server.open_stream() as stream, pytest.raises(ConnectionClosed, match="1009"):
        send_message(stream, bytes(200_000))


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({"phrases": ["ab"] * 4}, "--max-phrases"),
        ({"phrases": ["e " * 99], "pronunciations": {"e": "a b " * 40}}, "phones in all"),
    ],
    ids=["phrase_count", "phone_count"],
)
def test_biasing_limits_reject_large_phrase_lists(restricted_server, config, expected_message):
    with restricted_server.open_stream() as stream:
        stream.send(json.dumps({"config": config}))
        assert expected_message in send_message(stream, b"")["error"]


def test_idle_clients_hold_quota_until_timeout(restricted_server, audio_path):
    request_lines = [
        "POST /v1/audio/transcriptions HTTP/1.1",
        "Host: x",
        f"Authorization: Bearer {TOKEN}",
        "Content-Length: 9",
        "Content-Type: multipart/form-data; boundary=b",
    ]
    with (
        restricted_server.open_stream() as idle_stream,
        restricted_server.open_stream(),
        restricted_server.open_socket() as stalled_upload,
    ):
        stalled_upload.sendall("\r\n".join([*request_lines, "", ""]).encode())
        with restricted_server.open_stream() as excess_stream:
            assert "--max-streams" in json.loads(excess_stream.recv())["error"]
        assert "--idle-s" in json.loads(idle_stream.recv())["error"]
        assert stalled_upload.recv(99).startswith(b"HTTP/1.1 408")
    assert restricted_server.transcribe_file(audio_path).text == REFERENCE


def test_header_timeout_closes_incomplete_request(restricted_server, audio_path):
    with restricted_server.open_socket() as connection:
        connection.sendall(b"GET / HT")
        assert connection.recv(1) == b""
    assert restricted_server.transcribe_file(audio_path).text == REFERENCE


def test_traffic_split_deploy_and_rollback_preserve_open_stream(
    model_directory, recipe, audio_path, tmp_path
):
    request_count = 30
    challenger = shutil.copytree(recipe.work / "exp/dnn_ctc", tmp_path / "dnn_ctc")
    samples = synthesize_pcm()
    with (
        start_server(model_directory, "--challenger", challenger, "--idle-s", "300", token=TOKEN) as server,
        server.open_stream() as stream,
    ):

        def sample_model_names():
            return {server.transcribe_file(audio_path).model for _ in range(request_count)}

        send_message(stream, samples[:5000].tobytes())
        assert sample_model_names() == {"dnn_lfmmi", "dnn_ctc"}
        assert server.transcribe_file(audio_path, "dnn_ctc").model == "dnn_ctc"

        assert server.get_status("/admin/deploy", {"model": str(challenger), "name": "new"}) == 200
        assert server.get_status("/admin/deploy", {"model": str(audio_path)}) == 400
        (challenger / "graph/graph.arcs.npy").write_bytes(b"")  # the server must have mapped a copy
        assert sample_model_names() == {"new"}
        assert stream_audio(stream, samples[5000:])[-1]["text"] == REFERENCE

        assert server.get_status("/admin/rollback", {}) == 200
        assert sample_model_names() == {"dnn_lfmmi", "dnn_ctc"}
        assert server.get_metric("requests_total", model="new") == request_count


def test_weight_flags_and_deploy_field_configure_recognizer(model_directory, recipe, audio_path):
    decode_directory = model_directory / "decode_dev"
    config = {
        "pronunciations": {"taxi": "c a b"},
        "boost": 1,
    }  # a homophone, so confidences depend on weights
    recognizer = Recognizer(model_directory, weights_from=decode_directory, lm_weight=30, word_penalty=0.5)
    expected_words = recognizer.with_phrases([], **config).transcribe(audio_path).words
    flags = ["--weights-from", decode_directory, "--lm-weight", "30", "--word-penalty", "0.5"]
    with start_server(model_directory, *flags, token=TOKEN) as server:
        response = server.transcribe_file(
            audio_path, response_format="verbose_json", extra_body={"config": json.dumps(config)}
        )
        assert [word.probability for word in response.words] == [word.confidence for word in expected_words]
        for weights_from, expected_status in [
            (decode_directory, 200),
            (recipe.work / "exp/tri3/decode_dev", 400),
        ]:
            body = {"model": str(model_directory), "weights_from": str(weights_from)}
            assert server.get_status("/admin/deploy", body) == expected_status


def test_demo_page_transcribes_file_and_microphone(restricted_server, audio_path, launch_browser, tmp_path):
    noise = np.random.default_rng(0).normal(0, 330, 3 * SAMPLE_RATE // 2).astype("<i2")
    microphone_path = tmp_path / "microphone.wav"
    soundfile.write(microphone_path, np.concatenate([synthesize_pcm(), noise]), SAMPLE_RATE)
    browser = launch_browser(
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone_path}",
    )
    page = browser.new_page()
    expect.set_options(timeout=60_000)
    page.goto(f"http://{restricted_server.address}/")
    page.set_input_files("#file", audio_path)
    expect(page.locator("#status")).to_contain_text("token")
    page.fill("#token", TOKEN)
    page.set_input_files("#file", audio_path)
    expect(page.locator("#final")).to_have_text(REFERENCE)
    page.click("#microphone")
    expect(page.locator("#status")).to_have_text("Listening…")
    expect(page.locator("#final")).to_contain_text(REFERENCE)
    page.click("#microphone")
    expect(page.locator("#status")).to_have_text("Done.")
