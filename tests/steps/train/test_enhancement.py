"""Tests of `hybrid add-wiener` and `hybrid add-denoiser`, measured with `hybrid robustness`."""

import shutil

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.features.augmentation.noise_reverb import mix_noise
from hybrid.features.pipeline import FeaturePipeline
from tests.steps.recipe_outputs import copy_system, read_error_count, read_json
from tests.synthetic import SAMPLE_RATE

ROBUSTNESS_TABLE_TAG = '<table class="grid">'


def write_white_noise(directory, seed):
    directory.mkdir()
    soundfile.write(directory / "white.wav", np.random.default_rng(seed).normal(0, 0.1, 20_000), SAMPLE_RATE)
    return directory


def measure_robustness(run_hybrid, decode_directory, noise_directory, with_reverberation):
    """Return the word error counts at 0 dB SNR, by (is_reverberant, noise type)."""
    flags = ("--noise", noise_directory, "--snrs", "0", "--reverberation", str(with_reverberation).lower())
    run_hybrid("robustness", decode_directory, *flags)
    cells = read_json(decode_directory / "robustness/grid.json")["cells"]
    return {(cell["reverberant"], cell["noise"]): cell["errors"] for cell in cells}


def test_enhancement_improves_robustness_and_appears_in_report(recipe, run_hybrid, tmp_path, capsys):
    baseline = copy_system(recipe, "dnn_lfmmi", tmp_path / "baseline")
    train_noise = write_white_noise(tmp_path / "train_noise", 1)
    test_noise = write_white_noise(tmp_path / "test_noise", 2)
    flags = ["--noise", train_noise, "--width", 64, "--context", 2, "--epochs", 12]
    flags += ["--least-snr-db", -5, "--most-snr-db", 10]
    run_hybrid("add-denoiser", baseline, recipe.work / "data/train", tmp_path / "denoiser", *flags)
    run_hybrid("add-wiener", baseline, tmp_path / "wiener")

    # The Wiener filter halves the word errors in noise.
    error_counts = {}
    for name in ("baseline", "denoiser", "wiener"):
        decode_directory = tmp_path / f"{name}.test"
        run_hybrid("decode", tmp_path / name, recipe.work / "data/test", decode_directory)
        error_counts[name] = measure_robustness(run_hybrid, decode_directory, test_noise, name == "baseline")
        assert error_counts[name][False, ""] == read_error_count(decode_directory)
    assert len(error_counts["baseline"]) == 8
    assert "babble, reverberant" in capsys.readouterr().out
    assert error_counts["wiener"][False, "recorded"] < error_counts["baseline"][False, "recorded"] / 2

    # The denoiser halves the mean squared error of the features.
    baseline_pipeline = FeaturePipeline.load(baseline)
    denoiser_pipeline = FeaturePipeline.load(tmp_path / "denoiser")
    samples = 32768 * soundfile.read(recipe.directory / "test/s2-0-0.wav", dtype="float32")[0]
    noisy_samples = mix_noise(samples, np.random.default_rng(3).normal(size=len(samples)), 0)
    noisy_features = baseline_pipeline.extractor(noisy_samples)
    (clean_features,) = baseline_pipeline([baseline_pipeline.extractor(samples)], [""])
    baseline_mse = np.square(baseline_pipeline([noisy_features], [""])[0] - clean_features).mean()
    denoiser_mse = np.square(denoiser_pipeline([noisy_features], [""])[0] - clean_features).mean()
    assert denoiser_mse < baseline_mse / 2

    report_path = tmp_path / "report.html"
    run_hybrid("compare", tmp_path / "baseline.test", tmp_path / "denoiser.test", "--html", report_path)
    assert report_path.read_text().count(ROBUSTNESS_TABLE_TAG) == 2

    # Training noise is identified by its contents, and is rejected as test noise.
    renamed_train_noise = shutil.copytree(train_noise, tmp_path / "renamed")
    with pytest.raises(HybridError, match="used to augment the training data"):
        run_hybrid("robustness", tmp_path / "denoiser.test", "--noise", renamed_train_noise)


def test_recipe_report_includes_robustness_of_last_network(recipe):
    assert (recipe.work / "exp/dnn_smbr/decode_other/robustness/grid.json").exists()
    assert (recipe.work / "report.html").read_text().count(ROBUSTNESS_TABLE_TAG) == 2
