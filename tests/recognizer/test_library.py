"""Scores, posteriors, lattices and batches from a `Recognizer`, with the stored models."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import hybrid
from hybrid import HybridError, Recognizer
from hybrid.decoding import Decoder
from tests.recognizer.helpers import decode_in_blocks
from tests.stored.make_format_1 import FIXTURE_DIRECTORY
from tests.synthetic import SAMPLE_RATE

AUDIO_PATHS = sorted((FIXTURE_DIRECTORY / "audio").glob("*.wav"))
SAMPLES = soundfile.read(AUDIO_PATHS[0], dtype="float32")[0]
PROCESS_STATE_SCRIPT = """
import os, sys
import numpy as np, torch

def get_process_state():
    return (
        torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(), dict(os.environ),
    )

torch.set_num_threads(3)
expected_state = get_process_state()
import hybrid
recognizer = hybrid.Recognizer(sys.argv[1]).with_phrases(["dab"])  # logs a warning: no G2P model is stored
assert recognizer.transcribe(sys.argv[2]).text
recognizer.compute_posteriors(sys.argv[2])
assert get_process_state() == expected_state
"""


@pytest.fixture(scope="module", params=["exp/tri3", "exp/dnn_lfmmi", "exp/char", "onnx"])
def any_recognizer(request):
    return Recognizer(FIXTURE_DIRECTORY / request.param)


@pytest.fixture(scope="module")
def lfmmi_recognizer():
    return Recognizer(FIXTURE_DIRECTORY / "exp/dnn_lfmmi")


def test_scores_and_lattice_give_transcript_words(any_recognizer):
    expected_text = any_recognizer.transcribe(AUDIO_PATHS[0]).text
    assert expected_text
    scores = any_recognizer.compute_scores(AUDIO_PATHS[0])
    assert len(scores) * any_recognizer.frame_shift_s == pytest.approx(len(SAMPLES) / SAMPLE_RATE, abs=0.04)
    assert " ".join(Decoder(any_recognizer.graph).decode_words(scores)) == expected_text
    assert any_recognizer.decode_lattice(AUDIO_PATHS[0]).find_best_path().text == expected_text


def test_batch_equals_single(any_recognizer):
    batch = [*AUDIO_PATHS[:2], np.zeros(0), torch.from_numpy(SAMPLES)]
    transcripts = any_recognizer.transcribe_batch(batch, SAMPLE_RATE, nbest=2)
    posteriors = any_recognizer.compute_posteriors_batch(batch, SAMPLE_RATE)
    lattices = any_recognizer.decode_lattice_batch(batch, SAMPLE_RATE)
    for audio, transcript, matrix, lattice in zip(batch, transcripts, posteriors, lattices, strict=True):
        assert transcript == any_recognizer.transcribe(audio, SAMPLE_RATE, nbest=2)
        np.testing.assert_array_equal(matrix, any_recognizer.compute_posteriors(audio, SAMPLE_RATE))
        np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=1e-5)
        assert lattice.find_nbest(3) == any_recognizer.decode_lattice(audio, SAMPLE_RATE).find_nbest(3)
    assert transcripts[3] == transcripts[0]
    assert posteriors[2].shape == (0, any_recognizer.graph.score_dim)


def test_lfmmi_scores_are_unscaled_log_posteriors(lfmmi_recognizer):
    scores = lfmmi_recognizer.compute_scores(SAMPLES, SAMPLE_RATE)
    posteriors = lfmmi_recognizer.compute_posteriors(SAMPLES, SAMPLE_RATE)
    np.testing.assert_allclose(np.exp(scores), posteriors, atol=1e-5)


def test_long_audio_outputs_have_all_words_and_frames(lfmmi_recognizer):
    samples = np.tile(SAMPLES, 100 * SAMPLE_RATE // len(SAMPLES))
    transcript = lfmmi_recognizer.transcribe(samples, SAMPLE_RATE)
    assert len(transcript.segments) > 2
    lattice = lfmmi_recognizer.decode_lattice(samples, SAMPLE_RATE)
    assert lattice.find_best_path().text == transcript.text
    frame_count = len(lfmmi_recognizer.compute_scores(samples, SAMPLE_RATE))
    assert lattice.compact_lattice.frame_count == frame_count
    assert frame_count == pytest.approx(len(samples) / SAMPLE_RATE / lfmmi_recognizer.frame_shift_s, abs=1.5)


@pytest.mark.parametrize("sample_count", [0, 10, SAMPLE_RATE])
def test_silence_lattice_has_no_words(lfmmi_recognizer, sample_count):
    assert lfmmi_recognizer.decode_lattice(np.zeros(sample_count), SAMPLE_RATE).find_best_path().words == ()


def test_lattice_has_biasing_words(lfmmi_recognizer):
    words = lfmmi_recognizer.transcribe(SAMPLES, SAMPLE_RATE).text.split()
    biased = lfmmi_recognizer.with_phrases(["taxi"], {"taxi": " ".join(words[0])}, boost=1)
    hypotheses = biased.decode_lattice(SAMPLES, SAMPLE_RATE).find_nbest(5)
    assert ("taxi", *words[1:]) in [hypothesis.words for hypothesis in hypotheses]


def test_stream_accepts_tensors(lfmmi_recognizer):
    segments = decode_in_blocks(lfmmi_recognizer.stream(), torch.from_numpy(SAMPLES), 999)
    assert [segment.text for segment in segments] == [lfmmi_recognizer.transcribe(AUDIO_PATHS[0]).text]


@pytest.mark.parametrize("batch", ["a.wav", AUDIO_PATHS[0], SAMPLES, torch.zeros(2, 900)])
def test_batch_methods_reject_single_input(lfmmi_recognizer, batch):
    with pytest.raises(HybridError, match="batch has type"):
        lfmmi_recognizer.transcribe_batch(batch, SAMPLE_RATE)


def test_recognizer_prints_nothing_and_preserves_process_state():
    arguments = [FIXTURE_DIRECTORY / "exp/dnn_lfmmi", AUDIO_PATHS[0]]
    process = subprocess.run(
        [sys.executable, "-c", PROCESS_STATE_SCRIPT, *arguments], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", ""), process.stderr


def test_package_has_version():
    assert hybrid.__version__[0].isdigit()


def test_alternatives_have_word_times(lfmmi_recognizer):
    biased = lfmmi_recognizer.with_phrases(["taxi"], {"taxi": "b a d"})
    (segment,) = biased.transcribe(SAMPLES, SAMPLE_RATE, nbest=3).segments
    assert len(segment.alternatives) > 1
    for alternative in segment.alternatives:
        assert " ".join(word.word for word in alternative.words) == alternative.text
        assert alternative.words[0].start_s == pytest.approx(segment.words[0].start_s, abs=0.04)


def test_weights_from_and_overrides_set_lattice_scales(run_hybrid, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURE_DIRECTORY)  # wav.scp has relative paths
    model_directory = FIXTURE_DIRECTORY / "exp/dnn_lfmmi"
    run_hybrid("decode", model_directory, "data/test", tmp_path, "--lm-weight", 7, "--word-penalty", 1)
    model_copy = shutil.copytree(model_directory, tmp_path / "copy")
    recognizer = Recognizer(model_copy, weights_from=tmp_path, word_penalty=2)
    assert recognizer.decode_lattice(AUDIO_PATHS[0]).scales == (7, 2)
    with pytest.raises(HybridError, match="decoded with the model"):
        Recognizer(FIXTURE_DIRECTORY / "exp/char", weights_from=tmp_path)
