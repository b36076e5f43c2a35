"""Vosk's WebSocket protocol, tested against a running server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
import soxr
from websockets import ConnectionClosed, InvalidStatus

from hybrid import Recognizer
from tests import synthetic
from tests.serve.helpers import (
    REFERENCE,
    ServerClient,
    send_message,
    start_server,
    stream_audio,
    synthesize_pcm,
)
from tests.synthetic import SAMPLE_RATE


def test_stream_returns_partial_results_then_timed_words(server, model_directory):
    with server.open_stream() as stream:
        *partials, final = stream_audio(stream, synthesize_pcm(), sample_rate=8000.0, words=1)
        with pytest.raises(ConnectionClosed, match="1000"):
            stream.recv()
    assert all(reply.keys() == {"partial"} for reply in partials)
    assert partials[-1]["partial"]
    expected_words = [
        {"word": word.word, "start": word.start_s, "end": word.end_s, "conf": word.confidence}
        for word in Recognizer(model_directory).transcribe(synthesize_pcm(), SAMPLE_RATE).words
    ]
    assert final == {"text": REFERENCE, "result": expected_words}
    assert server.get_metric("first_word_latency_seconds_count") > 0
    assert server.get_metric("latency_seconds_count") > 0


def test_stream_configs_are_independent(server):
    configs = [
        {"phrases": ["bad taxi"], "pronunciations": {"taxi": "c a b"}, "boost": 1},
        {"phrase_list": ["ace", "[unk]"]},
        {"max_alternatives": 2},
    ]
    with ExitStack() as exit_stack:
        streams = [exit_stack.enter_context(server.open_stream()) for _ in configs]
        biased_result, phrase_list_result, nbest_result = (
            stream_audio(stream, synthesize_pcm(), **config)[-1]
            for stream, config in zip(streams, configs, strict=True)
        )
    assert biased_result["text"] == "bad taxi dec"
    assert phrase_list_result == {"text": "", "rejected": True}
    assert nbest_result["alternatives"][0]["text"] == REFERENCE
    assert len(nbest_result["alternatives"][0]["result"]) == 3


def test_stream_rate_is_8000_hz_unless_wav_header_specifies_one(server, tmp_path):
    path = tmp_path / "wideband.wav"
    soundfile.write(path, soxr.resample(synthesize_pcm(), SAMPLE_RATE, 22050), 22050)
    for audio in (synthesize_pcm(), np.fromfile(path, np.uint8)):
        with server.open_stream() as stream:
            assert send_message(stream, b"") == {"partial": ""}
            assert stream_audio(stream, audio)[-1]["text"] == REFERENCE


def test_sample_rate_flag_and_endpoints_apply_to_non_streaming_model(recipe):
    model_directory = recipe.work / "exp/tri3"
    assert not Recognizer(model_directory).pipeline.model.can_stream
    pause = np.random.default_rng(0).normal(0, 10, 3 * SAMPLE_RATE).astype("<i2")
    samples = soxr.resample(np.concatenate([synthesize_pcm(), pause, synthesize_pcm()]), SAMPLE_RATE, 16000)
    with start_server(model_directory, "--sample-rate", "16000") as server, server.open_stream() as stream:
        replies = stream_audio(stream, samples)
    assert [reply["text"] for reply in replies if "text" in reply] == [REFERENCE, REFERENCE]


@pytest.mark.parametrize("path", ["/asr/en", "/health", "/admin/deploy"])
def test_stream_accepts_any_path_with_client_token(restricted_server, path):
    with restricted_server.open_stream(path) as stream:
        assert stream_audio(stream, synthesize_pcm())[-1]["text"] == REFERENCE
    with (
        pytest.raises(InvalidStatus, match="401"),
        ServerClient(restricted_server.address, "").open_stream(path),
    ):
        pass


def test_every_alternative_has_word_times(server):
    config = {"phrases": ["taxi"], "pronunciations": {"taxi": "c a b"}, "max_alternatives": 3}
    with server.open_stream() as stream:
        alternatives = stream_audio(stream, synthesize_pcm(), **config)[-1]["alternatives"]
    assert len(alternatives) > 1
    for alternative in alternatives:
        assert [word["word"] for word in alternative["result"]] == alternative["text"].split()
        assert all(word["start"] < word["end"] for word in alternative["result"])


@pytest.mark.parametrize("message", ['{"config": {"samplerate": 16000}}', '{"eof": 1, "samplerate": 16000}'])
def test_stream_rejects_unknown_key(server, message):
    with server.open_stream() as stream:
        assert "unknown key 'samplerate'" in send_message(stream, message)["error"]


def test_phrase_list_allows_any_word_order(server):
    with server.open_stream() as stream:
        replies = stream_audio(stream, synthesize_pcm(), phrase_list=["dec cab bad", "[unk]"])
    assert replies[-1]["text"] == REFERENCE


def test_phrase_list_accepts_long_listed_sentence(server):
    sentence = " ".join(np.random.default_rng(0).choice(list(synthetic.LEXICON), 25))
    with server.open_stream() as stream:
        replies = stream_audio(stream, synthesize_pcm(sentence), phrase_list=[sentence, "[unk]"])
    assert replies[-1]["text"] == sentence


def test_phrase_list_above_phrase_limit_uses_its_words(restricted_server):
    with restricted_server.open_stream() as stream:
        replies = stream_audio(stream, synthesize_pcm(), phrase_list=["bad cab", "cab dec", "dec bad"])
    assert replies[-1]["text"] == REFERENCE


def test_reset_returns_final_result_and_preserves_time_offset(server):
    samples = synthesize_pcm()
    with server.open_stream() as stream:
        send_message(stream, samples.tobytes())
        first_result = send_message(stream, '{"reset": 1}')
        second_result = stream_audio(stream, samples)[-1]
    expected_start_s = first_result["result"][0]["start"] + len(samples) / SAMPLE_RATE
    assert second_result["result"][0]["start"] == pytest.approx(expected_start_s)


def test_concurrent_streams_are_batched_and_isolated_from_invalid_clients(server, model_directory):
    recordings = []
    for seed in range(12):
        words = np.random.default_rng(seed).choice(["bad", "cab", "e"], 9 + seed)
        recordings.append(synthesize_pcm(" ".join(words), seed))
    invalid_messages = ["{", "[]", "{}", '{"config": {"sample_rate": "fast"}}']

    def get_final_text(samples):
        with server.open_stream() as stream:
            return stream_audio(stream, samples)[-1]["text"]

    def send_invalid_message(message):
        with server.open_stream() as stream:
            return send_message(stream, message)

    with ThreadPoolExecutor(len(recordings) + len(invalid_messages)) as pool:
        hypotheses = pool.map(get_final_text, recordings)
        error_replies = pool.map(send_invalid_message, invalid_messages)
    recognizer = Recognizer(model_directory)
    assert list(hypotheses) == [recognizer.transcribe(samples, SAMPLE_RATE).text for samples in recordings]
    assert all("error" in reply for reply in error_replies)
    assert server.get_metric("errors_total", status="400") >= len(invalid_messages)
    assert server.get_metric("batch_size_sum") > server.get_metric("batch_size_count")
