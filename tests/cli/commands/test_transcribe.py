"""`hybrid transcribe` and `hybrid align`."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from praatio import textgrid

from hybrid.core.errors import HybridError
from hybrid.corpus.datadir import read_data_dir
from hybrid.scoring.wer import ErrorRates
from tests.synthetic import LEXICON, SAMPLE_RATE, synthesize_speech


def parse_hypotheses(output):
    return {utterance_id: words for utterance_id, *words in map(str.split, output.splitlines())}


@pytest.fixture
def clip(recipe, tmp_path):
    """The path of an audio file that is alone in its directory, and its reference words."""
    utterance = max(read_data_dir(recipe.work / "data/test"), key=lambda utterance: len(utterance.words))
    (tmp_path / "clips").mkdir()
    return shutil.copy(utterance.recording.source, tmp_path / "clips/my clip.wav"), list(utterance.words)


def test_transcribe_with_copied_model_equals_decode(recipe, run_hybrid, tmp_path, capsys):
    model_directory = shutil.copytree(recipe.work / "model", tmp_path / "model")
    data_directory = recipe.work / "data/test"
    run_hybrid("decode", model_directory, data_directory, tmp_path / "decode")
    capsys.readouterr()
    run_hybrid("transcribe", model_directory, data_directory)
    assert capsys.readouterr().out == (tmp_path / "decode/hyp.txt").read_text()
    run_hybrid("transcribe", model_directory, data_directory, "--format", "ctm")
    assert capsys.readouterr().out == (tmp_path / "decode/words.ctm").read_text()


def test_transcribe_segments_long_file_and_keeps_word_times(recipe, run_hybrid, tmp_path, capsys):
    rng = np.random.default_rng(0)
    reference = rng.choice(["bad", "cab", "dec"], 400).tolist()
    samples, word_times = synthesize_speech(reference, 1.0, rng)
    soundfile.write(tmp_path / "long.flac", samples, SAMPLE_RATE)
    run_hybrid("transcribe", recipe.work / "model", tmp_path / "long.flac", "--format", "json", "--nbest", 2)
    segments = json.loads(capsys.readouterr().out)["segments"]
    assert len(segments) > 3
    assert all(segment["alternatives"] for segment in segments)
    words = [word for segment in segments for word in segment["words"]]
    hypothesis = [word["word"] for word in words]
    assert ErrorRates.from_transcripts({"": reference}, {"": hypothesis}).to_dict()["errors"] <= 6
    assert words[-1]["start_s"] == pytest.approx(word_times[-1][0], abs=0.08)


def test_transcribe_reports_unreadable_file_after_other_results(recipe, run_hybrid, clip, capsys):
    path, words = clip
    (path.parent / "broken.wav").write_text("no audio")
    (path.parent / "notes.txt").write_text("no transcript")
    with pytest.raises(HybridError, match="1 of 2 utterances; the first is broken"):
        run_hybrid("transcribe", recipe.work / "model", path.parent)
    assert parse_hypotheses(capsys.readouterr().out) == {"my_clip": words}


def test_transcribe_writes_subtitle_file(recipe, run_hybrid, clip):
    path, words = clip
    run_hybrid("transcribe", recipe.work / "model", path, "--format", "vtt", "--out", path.parent)
    assert (path.parent / "my_clip.vtt").read_text().splitlines()[3] == " ".join(words)


def test_transcribe_does_not_overwrite_output_file(recipe, run_hybrid, clip):
    path, _ = clip
    (path.parent / "my_clip.txt").write_text("existing")
    with pytest.raises(HybridError, match="would be overwritten"):
        run_hybrid("transcribe", recipe.work / "model", path, "--out", path.parent)


def test_transcribe_rejects_duplicate_ids(recipe, run_hybrid, clip):
    path, _ = clip
    with pytest.raises(HybridError, match="2 inputs have the id 'my_clip'"):
        run_hybrid("transcribe", recipe.work / "model", path, path.parent)


def test_transcribe_reads_phrases_and_lexicon_files(recipe, run_hybrid, clip, tmp_path, capsys):
    path, words = clip
    (tmp_path / "phrases").write_bytes(f"\r\n{' '.join(words[:-1])} New!\r\n".encode("utf-8-sig"))
    (tmp_path / "lexicon").write_text(f"NEW {LEXICON[words[-1]]}\n")
    flags = ["--phrases", tmp_path / "phrases", "--lexicon", tmp_path / "lexicon", "--only", "true"]
    run_hybrid("transcribe", recipe.work / "model", path, *flags)
    assert parse_hypotheses(capsys.readouterr().out) == {"my_clip": [*words[:-1], "new"]}


def test_align_prints_ctm_and_textgrid(recipe, run_hybrid, clip, tmp_path, capsys):
    path, words = clip
    text_path = tmp_path / "text"
    text_path.write_text(",\n".join(words).upper())
    run_hybrid("align", recipe.work / "model", path, text_path)
    assert [line.split()[4] for line in capsys.readouterr().out.splitlines()] == words
    run_hybrid("align", recipe.work / "model", path, text_path, "--format", "textgrid")
    (tmp_path / "a.TextGrid").write_text(capsys.readouterr().out)
    intervals = textgrid.openTextgrid(str(tmp_path / "a.TextGrid"), False).getTier("phones").entries
    assert "".join(interval.label for interval in intervals if interval.label != "SIL") == "".join(words)


def test_align_rejects_mismatched_transcript(recipe, run_hybrid, tmp_path):
    samples, _ = synthesize_speech(["bad", "cab"] * 9, 1.0, np.random.default_rng(0))
    soundfile.write(tmp_path / "a.wav", samples, SAMPLE_RATE)
    (tmp_path / "a.txt").write_text("e " * 30)
    with pytest.raises(HybridError, match=r"of 30 words could be aligned.*matches the audio"):
        run_hybrid("align", recipe.work / "exp/dnn_lfmmi", tmp_path / "a.wav", tmp_path / "a.txt")
