"""Silence, hiss and music around speech, with the models that release 0.1.0 stored."""

import numpy as np
import pytest
import soundfile

from hybrid import Recognizer
from tests.recognizer.helpers import decode_in_blocks
from tests.stored.make_format_1 import FIXTURE_DIRECTORY
from tests.synthetic import SAMPLE_RATE

SPEECH = soundfile.read(FIXTURE_DIRECTORY / "audio/s2-0-2.wav")[0]
SPEECH_S = len(SPEECH) / SAMPLE_RATE


def make_hiss(duration_s, stddev=0.01):
    """Return `duration_s` of white noise. The default `stddev` is that of the synthetic corpus's noise."""
    return np.random.default_rng(0).normal(0, stddev, round(duration_s * SAMPLE_RATE))


@pytest.fixture(scope="module", params=["tri3", "dnn_lfmmi", "char"])
def stored_recognizer(request):
    return Recognizer(FIXTURE_DIRECTORY / "exp" / request.param)


@pytest.fixture(scope="module")
def lfmmi_recognizer():
    return Recognizer(FIXTURE_DIRECTORY / "exp/dnn_lfmmi")


def test_hiss_produces_empty_hypothesis(stored_recognizer):
    assert stored_recognizer.transcribe(make_hiss(5), SAMPLE_RATE).text == ""
    assert stored_recognizer.decode_lattice(make_hiss(5), SAMPLE_RATE).find_best_path().text == ""
    assert decode_in_blocks(stored_recognizer.stream(), make_hiss(5), 999) == []


@pytest.mark.parametrize("stddev", [0, 3e-4])
def test_word_timestamps_exclude_low_energy_padding(stored_recognizer, stddev):
    samples = np.concatenate([make_hiss(3, stddev), SPEECH, make_hiss(3, stddev)])
    words = stored_recognizer.transcribe(samples, SAMPLE_RATE).words
    assert words[0].start_s >= 3 - 0.15
    assert words[-1].end_s <= 3 + SPEECH_S + 0.2


def test_padding_changes_only_timestamps(stored_recognizer):
    expected = stored_recognizer.transcribe(SPEECH, SAMPLE_RATE)
    samples = np.concatenate([make_hiss(3), SPEECH, make_hiss(3)])
    actual = stored_recognizer.transcribe(samples, SAMPLE_RATE)
    assert actual.text == expected.text
    assert actual.words[1].start_s == pytest.approx(expected.words[1].start_s + 3, abs=0.1)
    frame_count = len(stored_recognizer.compute_posteriors(samples, SAMPLE_RATE))
    assert frame_count * stored_recognizer.frame_shift_s == pytest.approx(SPEECH_S + 6, abs=0.04)


def test_stream_ends_segments_in_hiss_for_any_block_size(stored_recognizer):
    expected_text = stored_recognizer.transcribe(SPEECH, SAMPLE_RATE).text
    samples = np.concatenate([make_hiss(4), SPEECH, make_hiss(3), SPEECH, make_hiss(2.5)])
    segments = stored_recognizer.stream().accept(samples)
    assert [segment.text for segment in segments] == [expected_text] * 2
    assert 7 + SPEECH_S <= segments[1].words[0].start_s + 0.1 <= 7.5 + SPEECH_S
    small_block_segments = decode_in_blocks(stored_recognizer.stream(chunk_s=0.1), samples, 333)
    assert [[(word.word, word.start_s) for word in segment.words] for segment in small_block_segments] == [
        [(word.word, word.start_s) for word in segment.words] for segment in segments
    ]


@pytest.mark.parametrize(
    ("model_name", "flags"),
    [("tri3", []), ("attention", ["--method", "units"]), ("dnn_lfmmi", ["--adapt-to"])],
)
def test_decode_ignores_padding(run_hybrid, tmp_path, model_name, flags):
    (tmp_path / "data").mkdir()
    padded = np.concatenate([make_hiss(3), SPEECH, make_hiss(3)])
    recordings = {"clean": SPEECH, "hiss": make_hiss(3), "padded": padded, "repeated": np.tile(padded, 8)}
    for name, samples in recordings.items():
        soundfile.write(tmp_path / f"data/{name}.wav", samples, SAMPLE_RATE)
    (tmp_path / "data/wav.scp").write_text(
        "".join(f"{name} {tmp_path}/data/{name}.wav\n" for name in recordings)
    )
    (tmp_path / "data/utt2spk").write_text("".join(f"{name} speaker\n" for name in recordings))
    model_directory = FIXTURE_DIRECTORY / "exp" / model_name
    if flags == ["--adapt-to"]:
        run_hybrid("decode", model_directory, tmp_path / "data", tmp_path / "first")
        flags = [*flags, tmp_path / "first", "--warps", 1, "--adapt-rate", 0.0002]
    run_hybrid("decode", model_directory, tmp_path / "data", tmp_path / "decode", *flags)
    lines = (tmp_path / "decode/hyp.txt").read_text().splitlines()
    hypotheses = {name: words for name, *words in map(str.split, lines)}
    assert hypotheses["hiss"] == []
    assert hypotheses["padded"]
    assert hypotheses["repeated"] == 8 * hypotheses["padded"] or model_name == "attention"
    assert hypotheses["padded"] == hypotheses["clean"] or model_name == "attention"


def test_alignment_excludes_music_and_pauses(lfmmi_recognizer):
    times_s = np.arange(SAMPLE_RATE * 7 // 10) / SAMPLE_RATE
    tune = np.concatenate(
        [0.2 * np.sin(2 * np.pi * pitch_hz * times_s) for pitch_hz in [440, 494, 523, 587] * 3]
    )
    text = lfmmi_recognizer.transcribe(SPEECH, SAMPLE_RATE).text
    samples = np.concatenate([tune, SPEECH, make_hiss(20), SPEECH])
    alignment = lfmmi_recognizer.align(samples, f"{text} {text}", SAMPLE_RATE)
    words = [item for item in alignment.words if item.symbol != "<unk>"]
    assert alignment.unspoken == []
    assert words[0].start_s > len(tune) / SAMPLE_RATE - 0.1
    assert max(word.duration_s for word in words) < 0.7
