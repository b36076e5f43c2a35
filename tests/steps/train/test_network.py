"""Tests of hybrid network training: transfer learning, pretrained features and encoder plugins."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.core.serialization import load_header
from hybrid.corpus.datadir import read_data_dir
from hybrid.execution.step_manifest import StepManifest
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.store import open_cached_features
from hybrid.model.asr_model import AsrModel
from hybrid.model.model_directory import copy_model_files
from tests.conftest import ROOT
from tests.encoders import save_whisper
from tests.steps.recipe_outputs import (
    NO_VTLP_OR_SPEC_AUGMENT,
    count_word_errors,
    read_json,
    read_result,
    read_weights,
)
from tests.synthetic import SAMPLE_RATE

PLUGIN_ENCODER_SOURCE = """
import torch
class Net(torch.nn.Sequential):
    def __init__(self, inputs, options):
        super().__init__(torch.nn.Linear(inputs, {width}), torch.nn.ReLU())
"""


@pytest.fixture
def training_inputs(recipe):
    """The recipe's training data, lang and alignment directories."""
    return recipe.work / "data/train", recipe.work / "data/lang", recipe.work / "exp/tri3_ali"


def copy_data_without_features(source_directory, output_directory):
    generated_files = shutil.ignore_patterns(".*", "log", "mfcc", "fbank")
    return shutil.copytree(source_directory, output_directory, ignore=generated_files)


def test_train_sequence_rejects_gmm_as_initial_model(recipe, training_inputs, run_hybrid, tmp_path):
    with pytest.raises(HybridError, match="this is a GMM"):
        run_hybrid("train-sequence", *training_inputs, recipe.work / "exp/tri3", tmp_path)


def test_train_sequence_smbr_rejects_model_with_other_tree(recipe, training_inputs, run_hybrid, tmp_path):
    with pytest.raises(HybridError, match="smbr needs a network that was trained on the tree"):
        run_hybrid(
            "train-sequence", *training_inputs, recipe.work / "exp/dnn_ctc", tmp_path, "--criterion", "smbr"
        )


def test_transfer_copies_hidden_layers_and_rejects_conflicting_options(recipe, run_hybrid, tmp_path):
    data_directory = tmp_path / "data"
    pretrained_directory = recipe.work / "exp/dnn_lfmmi"
    output_directory = tmp_path / "transferred"
    run_hybrid("data", "subset", recipe.work / "data/train", 20, data_directory)
    command = ["train-dnn", data_directory, recipe.work / "data/lang", recipe.work / "exp/mono_ali"]
    command += [output_directory, "--transfer", pretrained_directory, "--learning-rate", 0, "--epochs", 1]

    run_hybrid("make-fbank", data_directory, "--mel-bins", 30)
    with pytest.raises(HybridError, match="mel_bins 40, not 30"):
        run_hybrid(*command)
    run_hybrid("make-fbank", data_directory, "--pitch", "true")
    with pytest.raises(HybridError, match="model's encoder is tdnnf"):
        run_hybrid(*command, "--encoder", "lstm")
    with pytest.raises(HybridError, match="model's width is 32"):
        run_hybrid(*command, "--width", 64)

    run_hybrid(*command, "--width", 32, "--dropout", 0.05)
    assert load_header(output_directory / "network.json")["dropout"] == 0.05
    pretrained_weights = read_weights(pretrained_directory)
    weights = read_weights(output_directory)
    # The last 96 inputs of the first layer are pitch features, which the pretrained model lacks.
    np.testing.assert_array_equal(
        weights["encoder.0.weight"][:, :-96], pretrained_weights["encoder.0.weight"]
    )
    name = "encoder.3.widen.0.weight"
    np.testing.assert_array_equal(weights[name], pretrained_weights[name])
    assert len(weights["output.weight"]) != len(pretrained_weights["output.weight"])


def run_stage_with_transfer(recipe, work_directory, stage):
    """Copy the work directory of `recipe` to `work_directory`, and run `stage` there with --transfer."""
    shutil.copytree(recipe.work, work_directory, symlinks=True)
    command = [ROOT / "egs/run.sh", "--work", work_directory, "--config", "quick.toml"]
    command += [
        "--transfer",
        recipe.work / "exp/dnn_lfmmi",
        "--stage",
        str(stage),
        "--stop-stage",
        str(stage),
    ]
    return subprocess.run(command, cwd=recipe.directory, capture_output=True, text=True)


def test_recipe_applies_transfer_in_stage_7(recipe, tmp_path):
    process = run_stage_with_transfer(recipe, tmp_path / "work", 7)
    assert process.returncode == 0, process.stderr
    assert AsrModel.load(tmp_path / "work/exp/dnn").provenance.transferred


def test_recipe_rejects_transfer_in_stage_8(recipe, tmp_path):
    process = run_stage_with_transfer(recipe, tmp_path / "work", 8)
    assert process.returncode != 0
    assert "wasn't transferred" in process.stderr


def test_pretrained_features_are_cached_and_distilled_to_fbank_student(
    recipe, run_hybrid, tmp_path, monkeypatch
):
    save_whisper(tmp_path / "whisper")
    train_directory = copy_data_without_features(recipe.work / "data/train", tmp_path / "train")
    test_directory = copy_data_without_features(recipe.work / "data/test", tmp_path / "test")
    teacher = tmp_path / "teacher"
    student = tmp_path / "student"
    extractor_flags = ("--pretrained", tmp_path / "whisper", "--layers", 1)
    flags = ("--width", 32, "--layers", 2, "--learning-rate", 0.02, "--batch-frames", 600, "--epochs", 16)
    run_hybrid("make-pretrained", train_directory, *extractor_flags)
    input_directories = (train_directory, recipe.work / "data/lang", recipe.work / "exp/tri3_ali")
    run_hybrid("train-dnn", *input_directories, teacher, "--features", "pretrained", *flags)
    copy_model_files(recipe.work / "exp/tri3/graph", teacher / "graph")
    run_hybrid(
        "distil", teacher, train_directory, student, "--cnn-channels", 0, *flags, *NO_VTLP_OR_SPEC_AUGMENT
    )

    # Decoding from audio and from cached features gives the same words and times.
    uncached_directory = tmp_path / "uncached"
    run_hybrid("decode", teacher, test_directory, uncached_directory)
    run_hybrid("make-pretrained", test_directory, *extractor_flags)
    assert count_word_errors(run_hybrid, teacher, test_directory, tmp_path) <= 6
    cached_ctm = (tmp_path / "teacher on test/words.ctm").read_text()
    assert (uncached_directory / "words.ctm").read_text() == cached_ctm

    # Cached features are part of the decode step's fingerprint.
    uncached_manifest = StepManifest.read(uncached_directory)
    run_hybrid("decode", teacher, test_directory, uncached_directory)
    assert StepManifest.read(uncached_directory).started > uncached_manifest.started

    # The cache is valid without the encoder, but not after the audio changes.
    shutil.rmtree(tmp_path / "whisper")
    feature_options = FeaturePipeline.load(teacher).feature_options
    utterances = read_data_dir(test_directory)
    cached_features = open_cached_features(test_directory, feature_options, utterances)
    assert cached_features.lengths.keys() == {utterance.id for utterance in utterances}
    with monkeypatch.context() as patch:
        patch.setattr("hybrid.features.store.stat_audio_files", lambda _: "modified")
        assert open_cached_features(test_directory, feature_options, utterances) is None

    # The student decodes without the encoder, and supports streaming.
    assert count_word_errors(run_hybrid, student, test_directory, tmp_path) <= 6
    teacher_result = read_result(tmp_path / "teacher on test")
    student_result = read_result(tmp_path / "student on test")
    assert (teacher_result["pretrained"], teacher_result["streaming"]) == (True, False)
    assert (student_result["pretrained"], student_result["streaming"]) == (True, True)


def test_recipe_tag_with_encoder_plugin_noise_and_realignment(recipe, tmp_path, monkeypatch):
    work_directory = shutil.copytree(recipe.work, tmp_path / "work")
    noise_directory = tmp_path / "noise"
    noise_directory.mkdir()
    soundfile.write(noise_directory / "hum.wav", 0.1 * np.sin(np.arange(SAMPLE_RATE) / 20), SAMPLE_RATE)
    plugin_file = tmp_path / "plugin.py"
    plugin_file.write_text(PLUGIN_ENCODER_SOURCE.format(width=64))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [ROOT / "egs/run.sh", "--work", work_directory, "--config", recipe.directory / "quick.toml"]
    command += ["--tag", "b"]
    flags = ("--encoder", "plugin:Net", "--noise", noise_directory, "--realign", "true", "--criteria", "ce")

    subprocess.run([*command, "--stage", "7", *flags], check=True)
    rows = {row["system"]: row for row in read_json(work_directory / "results.json")}
    assert rows.keys() >= {"dnn", "dnn_lfmmi", "dnn_b", "dnn_b_ce"}
    assert rows["dnn_b_ce"]["wer"] < 10
    assert rows["dnn_b_ce"]["streaming"] is False
    assert "dnn_b_ali" in (work_directory / "exp/dnn_b_ce/.step.json").read_text()
    assert any(read_json(path / "model.json")["family"] == "hybrid" for path in work_directory.glob("model*"))

    process = subprocess.run([*command, "--stage", "8", "--encoder", "lstm"], capture_output=True, text=True)
    assert "has no lstm encoder" in process.stderr

    # Editing the plugin's source invalidates the trained network.
    plugin_file.write_text(PLUGIN_ENCODER_SOURCE.format(width=8))
    subprocess.run([*command, "--stage", "7", "--stop-stage", "7", *flags], check=True)
    assert read_weights(work_directory / "exp/dnn_b")["output.weight"].shape[1] == 8
