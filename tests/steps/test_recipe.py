"""The outputs of a completed run of egs/run.sh, and commands that reuse them."""

import json
import shlex
import shutil
import subprocess

import lhotse
import numpy as np
import pytest

import hybrid
from hybrid.corpus.datadir import KaldiTextTable
from tests.conftest import ROOT

EARLY_GMM_SYSTEMS = ("mono", "tri1", "tri2")  # decoded only on a subset of dev
SAT_GMM_SYSTEMS = ("tri3_si", "tri3")
HYBRID_SYSTEMS = ("dnn", "dnn_lfmmi", "dnn_ctc", "dnn_smbr", "dnn_lfmmi_adapted")
END_TO_END_SYSTEMS = ("ds2", "attention")
SYSTEM_TO_FAMILY = {
    **dict.fromkeys(EARLY_GMM_SYSTEMS + SAT_GMM_SYSTEMS, "gmm"),
    **dict.fromkeys(HYBRID_SYSTEMS, "hybrid"),
    **dict.fromkeys(END_TO_END_SYSTEMS, "end_to_end"),
}


def read_first_pass_results(work_directory):
    """Return the first-pass rows of results.json by (system, data set)."""
    rows = json.loads((work_directory / "results.json").read_text())
    return {(row["system"], row["set"]): row for row in rows if row["lm"] == "first_pass"}


def read_decode_result(decode_directory):
    return json.loads((decode_directory / "result.json").read_text())


def test_recipe_reports_low_wer_for_every_system(recipe):
    rows = read_first_pass_results(recipe.work)
    expected_keys = {(system, "dev_part") for system in EARLY_GMM_SYSTEMS}
    for system in SAT_GMM_SYSTEMS + HYBRID_SYSTEMS + END_TO_END_SYSTEMS:
        expected_keys |= {(system, set_name) for set_name in ("dev", "test", "other")}
    assert set(rows) == expected_keys
    for (system, _), row in rows.items():
        assert row["wer"] < 10
        assert row["family"] == SYSTEM_TO_FAMILY[system]
        assert row["adapted"] == (system in ("tri3", "dnn_lfmmi_adapted"))
        assert row.keys() >= {"lm", "unit", "errors", "words", "rtf", "streaming", "pretrained", "cer", "ser"}
        assert system in recipe.output


def test_recipe_decodes_test_with_weights_tuned_on_dev(recipe):
    for decode_directory in recipe.work.glob("exp/**/decode_test"):
        test_result = read_decode_result(decode_directory)
        dev_result = read_decode_result(decode_directory.with_name("decode_dev"))
        assert test_result["readout"] == dev_result["readout"]
        assert test_result["tuned_here"] is False
        assert dev_result["tuned_here"] is True


def test_recipe_writes_timings_and_step_logs(recipe):
    timings = json.loads((recipe.work / "timings.json").read_text())
    assert {row["stage"] for row in timings} == set(range(11))
    for row in timings:
        step_name, output_directory = row["step"].split()
        assert row["cpu_s"] > 0
        assert (recipe.work / output_directory / "log" / f"{step_name}.log").read_text().endswith("done\n")


def test_train_ctm_and_lhotse_alignments_match_true_word_times(recipe):
    ctm_directory = recipe.work / "exp/tri3_ctm"
    supervisions = lhotse.load_manifest(ctm_directory / "supervisions.jsonl.gz")
    recordings = lhotse.load_manifest(ctm_directory / "recordings.jsonl.gz")
    lhotse.validate_recordings_and_supervisions(recordings, supervisions)
    words = [(segment.id, word) for segment in supervisions for word in segment.alignment["word"]]
    actual_times = np.array([(word.start, word.end) for _, word in words])
    expected_times = [times for segment in supervisions for times in recipe.times[segment.id]]
    assert np.abs(actual_times - expected_times).mean() < 0.03
    expected_lines = [
        f"{utterance_id} 1 {word.start:.3f} {word.duration:.3f} {word.symbol}" for utterance_id, word in words
    ]
    assert (ctm_directory / "words.ctm").read_text().splitlines() == expected_lines


def test_copied_work_directory_reruns_no_training_step(recipe, tmp_path):
    work_directory = shutil.copytree(recipe.work, tmp_path / "copy", copy_function=shutil.copy)
    command = [*recipe.command, "--work", work_directory, "--stage", "7", "--stop-stage", "7"]
    process = subprocess.run(command, cwd=recipe.directory, capture_output=True, text=True, check=True)
    assert f"{work_directory}/exp/dnn is up to date" in process.stderr
    assert "dnn_lfmmi" in process.stdout


def test_recipe_records_command_config_and_version(recipe):
    entry = json.loads((recipe.work / "history.jsonl").read_text().splitlines()[0])
    assert shlex.split(entry["command"]) == [str(argument) for argument in recipe.command]
    assert entry["directory"] == str(recipe.directory)
    assert entry["configs"] == {"quick.toml": (recipe.directory / "quick.toml").read_text()}
    assert entry["version"] == hybrid.__version__


def test_copied_final_model_reproduces_reported_hypotheses(recipe, run_hybrid, tmp_path):
    shutil.copytree(recipe.work / "model", tmp_path / "model")
    run_hybrid("decode", tmp_path / "model", recipe.directory / "test", tmp_path / "decode", "--nj", 1)
    system = recipe.output.rpartition(" holds ")[2].partition(",")[0]
    expected_directory = recipe.work / "exp" / system.replace("_si", "/si") / "decode_test"
    assert (tmp_path / "decode/hyp.txt").read_text() == (expected_directory / "hyp.txt").read_text()
    result = read_decode_result(tmp_path / "decode")
    expected_result = read_decode_result(expected_directory)
    assert result["readout"] == expected_result["readout"]
    assert result["beams"] == expected_result["beams"]
    assert result["adapted"] is False


def test_gmm_training_is_independent_of_job_count(recipe, tmp_path):
    inputs = [recipe.work / name for name in ("data/train", "data/lang", "exp/tri2_ali")]
    flags = ["--nj", "1", "--config", recipe.directory / "quick.toml"]
    subprocess.run([ROOT / "steps/train_sat.sh", *flags, "auto", "auto", *inputs, tmp_path], check=True)
    filename = "gmm.safetensors"
    assert (tmp_path / filename).read_bytes() == (recipe.work / "exp/tri3" / filename).read_bytes()


def test_network_training_is_independent_of_job_count(recipe, tmp_path):
    inputs = [recipe.work / name for name in ("data/train", "data/lang", "exp/tri3_ali")]
    flags = ["--nj", "1", "--config", recipe.directory / "quick.toml", "--dev", recipe.work / "data/dev"]
    subprocess.run([ROOT / "steps/train_dnn.sh", *flags, *inputs, tmp_path], check=True)
    filename = "network.safetensors"
    assert (tmp_path / filename).read_bytes() == (recipe.work / "exp/dnn" / filename).read_bytes()


def test_graph_command_replaces_lexicon_and_lm(recipe, run_hybrid, tmp_path):
    lexicon_text = (recipe.directory / "lexicon.txt").read_text().replace("cab", "taxi")
    (tmp_path / "lexicon").write_text(lexicon_text)
    words = [line.split()[0] for line in lexicon_text.splitlines()]
    unigrams = "".join(f"-1 {word}\n" for word in ["</s>", *words])
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=7\n\\1-grams:\n{unigrams}\\end\\\n")
    flags = ["--lm", tmp_path / "lm", "--lexicon", tmp_path / "lexicon"]
    run_hybrid("graph", recipe.work / "exp/dnn_lfmmi", tmp_path / "model", *flags)
    run_hybrid("decode", tmp_path / "model", recipe.directory / "test", tmp_path / "decode")
    expected_count = (recipe.directory / "test/text").read_text().count("cab")
    assert (tmp_path / "decode/hyp.txt").read_text().count("taxi") == pytest.approx(expected_count, abs=1)


def test_decode_scores_unreadable_audio_as_deletions_and_needs_text_to_score(recipe, run_hybrid, tmp_path):
    data_directory = shutil.copytree(recipe.directory / "test", tmp_path / "data")
    decode_directory = tmp_path / "decode"
    utterance_id, words = next(iter(KaldiTextTable(data_directory / "text").parse_transcripts().items()))
    (data_directory / f"{utterance_id}.wav").write_text("not audio")
    wav_scp = data_directory / "wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace(str(recipe.directory / "test"), str(data_directory)))
    run_hybrid("decode", recipe.work / "exp/tri3", data_directory, decode_directory)
    result = read_decode_result(decode_directory)
    assert result["failed"] == 1
    assert result["score"]["deletions"] >= len(words)
    assert result["score"]["words"] == read_first_pass_results(recipe.work)["tri3", "test"]["words"]

    (data_directory / "text").unlink()
    run_hybrid("decode", recipe.work / "exp/tri3", data_directory, decode_directory)
    assert len((decode_directory / "hyp.txt").read_text().splitlines()) == 20
    assert not (decode_directory / "wer.txt").exists()


def test_results_command_omits_stale_systems(recipe, run_hybrid, tmp_path):
    work_directory = shutil.copytree(recipe.work, tmp_path / "work")
    directories = [work_directory / name for name in ("data/train", "data/lang", "exp/tri3_ali", "exp/dnn")]
    run_hybrid("train-dnn", *directories, "--epochs", 1, "--width", 8)
    for system in END_TO_END_SYSTEMS:
        shutil.rmtree(work_directory / "exp" / system)
    run_hybrid("results", work_directory)
    reported_systems = {system for system, _ in read_first_pass_results(work_directory)}
    assert reported_systems == set(EARLY_GMM_SYSTEMS + SAT_GMM_SYSTEMS)
    assert (work_directory / "model/gmm.safetensors").exists()
    assert not (work_directory / "model/network.safetensors").exists()


def test_grapheme_lexicon_trains_low_wer_monophone_system(recipe, run_hybrid, tmp_path):
    train_directory = recipe.work / "data/train"
    model_directory = tmp_path / "mono"
    run_hybrid("prepare-lang", train_directory, tmp_path / "lang")
    run_hybrid("format-lm", tmp_path / "lang", recipe.work / "data/lm", tmp_path / "lang_test")
    run_hybrid("train-mono", train_directory, tmp_path / "lang", model_directory, "--iterations", 12)
    run_hybrid("mkgraph", tmp_path / "lang_test", model_directory, model_directory / "graph")
    run_hybrid("decode", model_directory, recipe.directory / "test", tmp_path / "decode")
    assert read_decode_result(tmp_path / "decode")["score"]["wer"] < 10
