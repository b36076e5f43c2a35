import tracemalloc

import numpy as np
import pytest
import soxr

from hybrid import Recognizer
from tests.recognizer.helpers import decode_in_blocks, synthesize_text
from tests.synthetic import SAMPLE_RATE


def get_word_times(segments):
    return [(word.word, word.start_s, word.end_s) for segment in segments for word in segment.words]


def get_start_times(segments, expected_word):
    return [start_s for word, start_s, _ in get_word_times(segments) if word == expected_word]


def make_background_noise(sample_count):
    return 0.01 * np.random.default_rng(0).standard_normal(sample_count)


@pytest.mark.parametrize("model_name", ["dnn_lfmmi", "dnn_ctc", "ds2"])
def test_stream_equals_offline_for_any_block_size(recipe, recordings, model_name):
    recognizer = Recognizer(recipe.work / "exp" / model_name)
    cases = [(chunk_s, block_size) for chunk_s in (0.5, 0.03) for block_size in (1 << 20, 4000, 333, 80)]
    for samples, (chunk_s, block_size) in zip(recordings, cases, strict=False):
        expected = recognizer.transcribe(samples, SAMPLE_RATE).segments
        pcm_bytes = samples.astype("<i2").tobytes()
        actual = decode_in_blocks(recognizer.stream(chunk_s=chunk_s), pcm_bytes, block_size)
        assert get_word_times(actual) == get_word_times(expected)


def test_stream_equals_offline_for_gmm_with_running_cmvn(recipe, recordings, run_hybrid, tmp_path):
    data = recipe.work / "data"
    run_hybrid("train-mono", data / "train", data / "lang", tmp_path, "--cmvn", "running", "--iterations", 8)
    run_hybrid("mkgraph", data / "lang_test", tmp_path, tmp_path / "graph")
    recognizer = Recognizer(tmp_path)
    assert recognizer.pipeline.model.can_stream
    for samples in recordings[:4]:
        expected = recognizer.transcribe(samples, SAMPLE_RATE).segments
        actual = decode_in_blocks(recognizer.stream(chunk_s=0.1), samples, 500)
        assert get_word_times(actual) == get_word_times(expected)


@pytest.fixture(scope="module")
def two_phrases():
    """Two phrases with 0.9 s between them: 0.5 s of noise, and 0.4 s that the synthesis adds."""
    noise = make_background_noise(SAMPLE_RATE // 2)
    return np.concatenate([synthesize_text("bad cab"), noise, synthesize_text("dec ace"), noise])


def test_endpoint_ignores_silence_shorter_than_endpoint_s(recognizer, two_phrases):
    segments = decode_in_blocks(recognizer.stream(endpoint_s=1.4), two_phrases, 800)
    assert [segment.text for segment in segments] == ["bad cab dec ace"]


def test_endpoint_is_independent_of_chunk_size(recognizer, two_phrases):
    stream = recognizer.stream(endpoint_s=0.5, chunk_s=0.1)
    split_index = round(1.1 * SAMPLE_RATE)
    assert stream.accept(two_phrases[:split_index]) == []
    assert stream.partial.startswith("bad")
    segments = decode_in_blocks(stream, two_phrases[split_index:], 100)
    assert [segment.text for segment in segments] == ["bad cab", "dec ace"]
    large_chunk_stream = recognizer.stream(endpoint_s=0.5, chunk_s=3)
    large_chunk_segments = decode_in_blocks(large_chunk_stream, two_phrases, 1 << 20)
    assert get_word_times(large_chunk_segments) == get_word_times(segments)


@pytest.mark.parametrize("silence_s", [0, 4])
def test_long_resampled_stream_has_no_time_drift_or_memory_growth(recognizer, silence_s):
    noise = make_background_noise(silence_s * SAMPLE_RATE + 37)
    period = np.concatenate([synthesize_text("bad cab dec"), noise])
    repeat_count = round(260 * SAMPLE_RATE / len(period))
    stream = recognizer.stream(11025, chunk_s=2)
    start_times_s = []
    peak_bytes = []
    tracemalloc.start()
    for half in np.array_split(soxr.resample(np.tile(period, repeat_count), SAMPLE_RATE, 11025), 2):
        tracemalloc.reset_peak()
        for block in np.array_split(half, 60):
            start_times_s += get_start_times(stream.accept(block), "bad")
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    start_times_s += get_start_times(stream.finish(), "bad")
    time_errors_s = (np.array(start_times_s) + 0.3) % (len(period) / SAMPLE_RATE) - 0.5
    assert len(start_times_s) >= 0.97 * repeat_count
    assert abs(time_errors_s[0]) < 0.12
    assert np.ptp(time_errors_s) < 0.08
    assert peak_bytes[1] < 1.15 * peak_bytes[0]
