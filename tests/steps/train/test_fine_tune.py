"""Tests of `hybrid adapt`."""

import shutil

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from tests import synthetic
from tests.steps.recipe_outputs import NO_VTLP_OR_SPEC_AUGMENT, copy_system, count_word_errors, read_weights


@pytest.fixture(scope="module")
def high_pitch_corpus(tmp_path_factory):
    """A directory with `train` and `test` sets whose pitch is outside the recipe's training range."""
    directory = tmp_path_factory.mktemp("high_pitch")
    synthetic.write_corpus(directory / "train", 2, 30, seed=5, pitch_range=(1.15, 1.16))
    synthetic.write_corpus(directory / "test", 2, 15, seed=6, pitch_range=(1.15, 1.16))
    return directory


def compute_weight_changes(source_directory, adapted_directory):
    """Return the L1 distance of each tensor that differs between two models, by tensor name."""
    source_weights = read_weights(source_directory)
    adapted_weights = read_weights(adapted_directory)
    assert source_weights.keys() == adapted_weights.keys()
    return {
        name: np.abs(adapted_weights[name] - tensor).sum()
        for name, tensor in source_weights.items()
        if (adapted_weights[name] != tensor).any()
    }


def adapt_layers(run_hybrid, model_directory, data_directory, output_directory, *flags):
    """Adapt `model_directory` to `data_directory` for three epochs, and return the weight changes."""
    run_hybrid(
        "adapt", model_directory, data_directory, output_directory, "--rounds", 1, "--epochs", 3, *flags
    )
    changes = compute_weight_changes(model_directory, output_directory)
    phone_lm_change = changes.pop("phone_lm")
    assert phone_lm_change  # The phone LM adapts to the transcripts regardless of --layers.
    return changes


@pytest.mark.parametrize("system_name", ["dnn_lfmmi", "dnn", "dnn_ctc", "ds2", "attention"])
def test_adapt_halves_errors_on_new_speakers(recipe, run_hybrid, high_pitch_corpus, tmp_path, system_name):
    model_directory = copy_system(recipe, system_name, tmp_path / "model")
    flags = ("--learning-rate", 0.01, "--epochs", 6, "--batch-frames", 600, *NO_VTLP_OR_SPEC_AUGMENT)
    run_hybrid("adapt", model_directory, high_pitch_corpus / "train", *flags)
    test_directory = high_pitch_corpus / "test"
    adapted_error_count = count_word_errors(run_hybrid, tmp_path / "model_train", test_directory, tmp_path)
    assert adapted_error_count < count_word_errors(run_hybrid, model_directory, test_directory, tmp_path) / 2


def test_adapt_updates_only_selected_layers_and_hold_limits_the_update(
    recipe, run_hybrid, high_pitch_corpus, tmp_path
):
    model_directory = copy_system(recipe, "dnn_lfmmi", tmp_path / "model")
    directories = (model_directory, high_pitch_corpus / "test", tmp_path / "adapted")
    unregularized = adapt_layers(run_hybrid, *directories, "--layers", "encoder.0 output", "--hold", 0)
    regularized = adapt_layers(run_hybrid, *directories, "--layers", "encoder.0 output", "--hold", 900)
    assert set(unregularized) == {"encoder.0.weight", "encoder.0.bias", "output.weight", "output.bias"}
    assert regularized["output.weight"] < unregularized["output.weight"] / 2


def test_adapt_lhuc_only_scales_channels(recipe, run_hybrid, high_pitch_corpus, tmp_path):
    model_directory = copy_system(recipe, "dnn_lfmmi", tmp_path / "model")
    directories = (model_directory, high_pitch_corpus / "test", tmp_path / "adapted")
    changes = adapt_layers(run_hybrid, *directories, "--layers", "lhuc")
    source_weights = read_weights(model_directory)
    adapted_weights = read_weights(tmp_path / "adapted")
    assert changes
    assert all(source_weights[name].ndim == 1 for name in changes)
    weight_scales = adapted_weights["encoder.2.weight"] / source_weights["encoder.2.weight"]
    bias_scales = adapted_weights["encoder.2.bias"] / source_weights["encoder.2.bias"]
    np.testing.assert_allclose(weight_scales, bias_scales, rtol=1e-4)


def test_adapt_rejects_unknown_layer_name(recipe, run_hybrid, high_pitch_corpus, tmp_path):
    model_directory = copy_system(recipe, "dnn_lfmmi", tmp_path / "model")
    directories = (model_directory, high_pitch_corpus / "test", tmp_path / "adapted")
    with pytest.raises(HybridError, match=r"any of: all .*encoder\.0"):
        adapt_layers(run_hybrid, *directories, "--layers", "top")


def test_adapt_without_transcripts_trains_on_pseudo_labels(recipe, run_hybrid, tmp_path):
    model_directory = copy_system(recipe, "dnn_lfmmi", tmp_path / "model")
    adapted_directory = tmp_path / "adapted"
    kaldi_files = shutil.ignore_patterns("wav.scp", "text", "utt*")
    shutil.copytree(recipe.directory / "test", tmp_path / "audio", ignore=kaldi_files)
    run_hybrid("adapt", model_directory, tmp_path / "audio", adapted_directory)
    assert "20 are pseudo-labeled" in (adapted_directory / "log/adapt.log").read_text()
    assert compute_weight_changes(model_directory, adapted_directory)
    test_directory = recipe.work / "data/test"
    adapted_error_count = count_word_errors(run_hybrid, adapted_directory, test_directory, tmp_path)
    assert adapted_error_count <= count_word_errors(run_hybrid, model_directory, test_directory, tmp_path) + 1


def test_adapt_does_not_overwrite_default_output_of_other_data(recipe, run_hybrid, tmp_path):
    model_directory = copy_system(recipe, "dnn_lfmmi", tmp_path / "model")
    run_hybrid("adapt", model_directory, recipe.work / "data/test", "--rounds", 1, "--epochs", 1)
    with pytest.raises(HybridError, match="adapted to other data"):
        run_hybrid("adapt", model_directory, recipe.directory / "test")


def test_adapt_rejects_gmm(recipe, run_hybrid, tmp_path):
    model_directory = copy_system(recipe, "tri3/si", tmp_path / "gmm")
    with pytest.raises(HybridError, match="is a GMM or an ONNX export"):
        run_hybrid("adapt", model_directory, recipe.work / "data/test")
