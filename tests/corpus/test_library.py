"""The public interface of `hybrid.corpus`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from hybrid import HybridError, corpus
from hybrid.corpus import (
    AudioError,
    FileError,
    Recording,
    TextNormalizer,
    Utterance,
    load_dataset,
    read_audio,
    read_duration_s,
    split_train_dev,
    write_data_dir,
)
from tests.corpus.helpers import TONE, make_tone, summarize_utterances

UTTERANCE = Utterance("u", Recording("r", "a.wav"), "s", ("hello",))


@pytest.mark.parametrize("name", corpus.__all__)
def test_export_has_docstring(name):
    assert getattr(corpus, name).__doc__


def test_library_calls_print_nothing_and_import_no_slow_package(clips_directory):
    script = """
import sys
from hybrid.corpus import load_dataset, read_audio
read_audio(load_dataset(sys.argv[1])[0], 8000)
assert not {"torch", "numba", "lhotse"} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script, clips_directory], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_normalized_dataset_round_trips_with_string_paths(clips_directory, tmp_path):
    utterances = TextNormalizer().normalize_transcripts(load_dataset(str(clips_directory)))
    assert summarize_utterances(utterances) == [("a_1", "ann", "one two"), ("b", "bob", "three four")]
    write_data_dir(str(tmp_path / "data"), utterances)
    assert load_dataset(str(tmp_path / "data")) == utterances


def test_load_dataset_continues_if_error_handler_returns(clips_directory):
    (clips_directory / "bob/b.lab").unlink()
    errors = []
    assert [utterance.id for utterance in load_dataset(clips_directory, errors.append)] == ["a_1"]
    assert [type(error) for error in errors] == [FileError]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("missing", "no such file or directory"), ("bob/b.flac", "is an audio file")],
)
def test_load_dataset_rejects_path_that_is_not_dataset(clips_directory, name, expected_message):
    with pytest.raises(FileError, match=expected_message):
        load_dataset(clips_directory / name)


def test_read_audio_returns_mono_samples_at_native_rate(tmp_path):
    tone = make_tone(44100)
    soundfile.write(tmp_path / "a.wav", np.column_stack([tone, tone]), 44100, "FLOAT")
    samples, rate_hz = read_audio(str(tmp_path / "a.wav"))
    assert (rate_hz, samples.dtype) == (44100, np.float32)
    np.testing.assert_allclose(samples, tone, atol=1e-6)


def test_read_audio_resamples_segment_of_utterance(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE, 16000)
    utterance = Utterance(
        "u", Recording.from_file("r", str(tmp_path / "a.wav")), "s", start_s=0.25, end_s=0.75
    )
    samples, rate_hz = read_audio(utterance, 8000)
    assert (rate_hz, len(samples), read_duration_s(utterance)) == (8000, 4000, 0.5)
    np.testing.assert_allclose(samples[100:-100], make_tone(8000)[2100:5900], atol=1e-3)


def test_read_audio_does_not_run_path_as_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AudioError, match="is not a file"):
        read_audio("touch ran |")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "rate_hz", "expected_message"),
    [
        (TONE, None, "source has type ndarray"),
        (UTTERANCE, 16, "rate_hz is 16"),
        (UTTERANCE, "8000", "'8000'"),
    ],
)
def test_read_audio_error_names_invalid_parameter(source, rate_hz, expected_message):
    with pytest.raises(HybridError, match=expected_message):
        read_audio(source, rate_hz)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"id": "a b"}, "has id 'a b'"),
        ({"id": "v", "speaker": ""}, "has speaker ''"),
        ({"id": "v", "speaker": 7}, "has speaker 7"),
        ({"id": "v", "words": "hello"}, "the string 'hello' as words"),
        ({"words": ("other",)}, "two utterances have the id 'u'"),
        ({"id": "v", "recording": Recording("r", "b.wav")}, "two recordings have the id 'r'"),
    ],
)
def test_write_data_dir_rejects_invalid_utterance_before_writing(tmp_path, changes, expected_message):
    with pytest.raises(HybridError, match=expected_message):
        write_data_dir(tmp_path / "data", [UTTERANCE, replace(UTTERANCE, **changes)])
    assert not (tmp_path / "data").exists()


def test_write_data_dir_rejects_stale_segments_file(tmp_path):
    write_data_dir(tmp_path, [UTTERANCE])
    with pytest.raises(FileError, match="segments: this file would not match"):
        write_data_dir(tmp_path, [replace(UTTERANCE, id="r")])
    assert (tmp_path / "text").read_text() == "u hello\n"


def test_split_train_dev_rejects_single_utterance():
    with pytest.raises(HybridError, match="at least 2 utterances, not 1"):
        split_train_dev([UTTERANCE])


def test_text_normalizer_rejects_string_argument():
    with pytest.raises(HybridError, match="vocabulary is the string 'a b'"):
        TextNormalizer("a b")
    with pytest.raises(HybridError, match="words is the string 'a b'"):
        TextNormalizer()("a b")
