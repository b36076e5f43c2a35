"""Steps on degenerate, mismatched, corrupt and oversized inputs."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError, report_failures
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.lm.arpa import read_arpa
from tests import synthetic


def append_table_entry(path, key, value):
    with path.open("a") as file:
        file.write(f"{key} {value}\n")


@pytest.mark.parametrize("system", ["tri3", "dnn_lfmmi", "attention"])
def test_decode_gives_empty_hypotheses_for_degenerate_audio(recipe, run_hybrid, tmp_path, system):
    data_directory = shutil.copytree(
        recipe.directory / "test", tmp_path / "data", ignore=shutil.ignore_patterns("*.wav")
    )
    recordings = {
        "zeros": np.zeros(16000),
        "dc_offset": np.full(16000, 0.3),
        "short": 0.01 * np.random.default_rng(0).standard_normal(320),
        "empty": np.zeros(0),
    }
    for utterance_id, samples in recordings.items():
        audio_path = data_directory / f"{utterance_id}.wav"
        soundfile.write(audio_path, samples, synthetic.SAMPLE_RATE)
        append_table_entry(data_directory / "wav.scp", utterance_id, audio_path)
        append_table_entry(data_directory / "utt2spk", utterance_id, utterance_id)
        append_table_entry(data_directory / "text", utterance_id, "AB!" if utterance_id == "empty" else "")
    run_hybrid("decode", recipe.work / "exp" / system, data_directory, tmp_path / "decode")
    hypotheses = KaldiTextTable(tmp_path / "decode/hyp.txt").parse_transcripts()
    assert [hypotheses[utterance_id] for utterance_id in recordings] == [()] * len(recordings)
    result = json.loads((tmp_path / "decode/result.json").read_text())
    baseline_result = json.loads((recipe.work / "exp" / system / "decode_test/result.json").read_text())
    assert result["failed"] == 1
    assert result["score"]["words"] == baseline_result["score"]["words"] + 1


def test_decode_rejects_graph_of_another_model(recipe, run_hybrid, tmp_path):
    exp = recipe.work / "exp"
    with pytest.raises(HybridError, match="another model's tree"):
        run_hybrid("decode", exp / "tri3", recipe.directory / "test", tmp_path, "--graph", exp / "mono/graph")


def test_decode_rejects_truncated_model(recipe, run_hybrid, tmp_path):
    model_directory = shutil.copytree(recipe.work / "exp/tri1", tmp_path / "truncated")
    gmm_path = model_directory / "gmm.safetensors"
    gmm_path.write_bytes(gmm_path.read_bytes()[:-9])
    flags = ["--graph", recipe.work / "exp/tri1/graph"]
    with pytest.raises(HybridError, match=r"gmm\.safetensors: the file is damaged"):
        run_hybrid("decode", model_directory, recipe.directory / "test", tmp_path / "decode", *flags)


def test_prepare_lang_rejects_lexicon_without_transcript_words(recipe, run_hybrid, tmp_path):
    lexicon_path = tmp_path / "lexicon"
    lexicon_path.write_text("AB a b\n")
    with pytest.raises(HybridError, match=r"100\.0% of the words are not in the lexicon"):
        run_hybrid("prepare-lang", recipe.directory / "test", tmp_path / "lang", "--lexicon", lexicon_path)


def test_format_lm_matches_lm_case_to_lexicon(recipe, run_hybrid, tmp_path):
    arpa_text = gzip.decompress((recipe.work / "data/local/lm/lm.arpa.gz").read_bytes()).decode()
    (tmp_path / "lm").write_text(re.sub(r"(?<=\s)[a-e]+(?=\s)", lambda match: match[0].upper(), arpa_text))
    assert "BAD" in read_arpa(tmp_path / "lm").words
    run_hybrid("format-lm", recipe.work / "data/lang_prons", tmp_path / "lm", tmp_path / "lang")
    assert (tmp_path / "lang/LG.fst").read_bytes() == (recipe.work / "data/lang_test/LG.fst").read_bytes()


def test_format_lm_rejects_graph_above_max_states(recipe, run_hybrid, tmp_path, monkeypatch):
    monkeypatch.setattr("hybrid.graph.hclg.MAX_STATES", 10)
    with pytest.raises(HybridError, match="would exceed 10 states"):
        run_hybrid("format-lm", recipe.work / "data/lang", recipe.work / "data/lm", tmp_path / "lang")


def test_read_arpa_rejects_order_above_maximum(tmp_path):
    ngram_counts = "".join(f"ngram {order}=1\n" for order in range(1, 99))
    (tmp_path / "lm").write_text(f"\\data\\\n{ngram_counts}\\end\\\n")
    with pytest.raises(HybridError, match="order 21 exceeds the maximum of 20"):
        read_arpa(tmp_path / "lm")


@pytest.mark.parametrize(("max_failure_count", "utterance_count"), [(0, 1), (4, 10), (103, 1000)])
def test_report_failures_raises_above_failure_threshold(max_failure_count, utterance_count):
    reasons = {str(index): "unreadable" for index in range(max_failure_count)}
    report_failures(reasons, utterance_count, "read")
    reasons["extra"] = "unreadable"
    with pytest.raises(HybridError, match=f"could not read {max_failure_count + 1} of {utterance_count}"):
        report_failures(reasons, utterance_count, "read")
