"""OpenAI's transcription API, tested with the `openai` package against a running server."""

import http.client
import json

import numpy as np
import openai
import pytest
import soundfile
import soxr

from tests.corpus.helpers import encode_media
from tests.serve.helpers import (
    REFERENCE,
    synthesize_pcm,
)
from tests.synthetic import SAMPLE_RATE


def test_openai_api_supports_all_response_formats(server, audio_path):
    assert server.transcribe_file(audio_path).text == REFERENCE
    assert server.transcribe_file(audio_path, response_format="text") == f"{REFERENCE}\n"
    assert server.transcribe_file(audio_path, response_format="srt").startswith("1\n00:00:00,")
    assert server.transcribe_file(audio_path, response_format="vtt").startswith("WEBVTT")
    response = server.transcribe_file(
        audio_path, response_format="verbose_json", timestamp_granularities=["word"], language="en"
    )
    assert [word.word for word in response.words] == REFERENCE.split()
    assert response.duration == len(synthesize_pcm()) / SAMPLE_RATE


def test_openai_responses_validate_as_openai_types(server, audio_path):
    for response_format, response_type in [
        ("json", openai.types.audio.Transcription),
        ("verbose_json", openai.types.audio.TranscriptionVerbose),
    ]:
        response = server.openai.audio.transcriptions.with_raw_response.create(
            file=audio_path, model="any", response_format=response_format, extra_body={"nbest": 2}
        )
        assert response_type.model_validate_json(response.text, strict=True).text == REFERENCE
    (model,) = json.loads(server.send_request("/v1/models")[1])["data"]
    openai.types.Model.model_validate(model, strict=True)
    openai.types.ErrorObject.model_validate(
        json.loads(server.send_request("/missing")[1])["error"], strict=True
    )


def test_openai_api_biases_toward_keywords(server, audio_path):
    config = json.dumps({"pronunciations": {"taxi": "c a b"}, "only": True})
    response = server.transcribe_file(audio_path, keywords=["bad taxi", "dec"], extra_body={"config": config})
    assert response.text == "bad taxi dec"


def test_openai_api_rejects_unknown_config_key(server, audio_path):
    with pytest.raises(openai.BadRequestError, match=r"unknown key .*phrase.*valid keys are boost"):
        server.transcribe_file(audio_path, extra_body={"config": '{"phrase": ["ace"]}'})


@pytest.mark.parametrize(("container_format", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_openai_api_reads_compressed_containers(server, tmp_path, container_format, codec):
    samples = soxr.resample(synthesize_pcm() / 32768, SAMPLE_RATE, 16000)
    path = encode_media(tmp_path / "blob", samples, container_format, codec)
    assert server.transcribe_file(path).text == REFERENCE


def test_openai_api_rejects_truncated_file(server, audio_path):
    with pytest.raises(openai.BadRequestError, match="the file is truncated"):
        server.transcribe_file(("a.wav", audio_path.read_bytes()[:-4000]))


def test_client_disconnect_stops_transcription(server, tmp_path):
    path = tmp_path / "long.wav"
    soundfile.write(path, np.resize(synthesize_pcm(), 1800 * SAMPLE_RATE), SAMPLE_RATE)
    part_header = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
    body = part_header + path.read_bytes() + b"\r\n--b--\r\n"
    request_count = server.get_metric("requests_total")
    audio_s = server.get_metric("audio_seconds_total")
    connection = http.client.HTTPConnection(server.address)
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    connection.request("POST", "/v1/audio/transcriptions", body, headers)
    server.wait_until_metric_exceeds(request_count, "requests_total")
    connection.close()
    server.wait_until_metric_exceeds(0, "errors_total", status="499")
    assert server.get_metric("audio_seconds_total") == audio_s


def test_openai_api_applies_biasing_config(server, audio_path):
    config = json.dumps({"phrases": ["ace"], "only": True})
    assert server.transcribe_file(audio_path, extra_body={"config": config}).text == ""


def test_openai_api_lists_models(server):
    assert [model.id for model in server.openai.models.list()] == ["dnn_lfmmi"]


def test_openai_api_rejects_unreadable_audio(server):
    with pytest.raises(openai.BadRequestError, match="cannot read the file"):
        server.transcribe_file(("a.m4a", b"not audio"))
