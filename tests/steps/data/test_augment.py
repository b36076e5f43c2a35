"""Tests of waveform augmentation and of training on the output of `hybrid augment`."""

import numpy as np
import pytest
import soundfile

from hybrid.features.augmentation.waveform import AugmentationOptions, WaveformAugmenter
from tests.steps.recipe_outputs import read_error_count
from tests.synthetic import SAMPLE_RATE

TONE = 1000 * np.sin(np.arange(SAMPLE_RATE, dtype=np.float32))
NOISE_AND_RIR_OPTIONS = AugmentationOptions(
    least_snr_db=12, most_snr_db=12, speed=0, volume_db=0, room_share=1, noise_share=1, babble_share=0
)


def write_noisy_copy(source_directory, output_directory, rng):
    """Copy `source_directory` to `output_directory`, adding white noise from `rng` to its audio."""
    output_directory.mkdir()
    for path in source_directory.iterdir():
        output_path = output_directory / path.name
        if path.suffix == ".wav":
            samples, _ = soundfile.read(path)
            soundfile.write(output_path, samples + 0.1 * rng.standard_normal(len(samples)), SAMPLE_RATE)
        else:
            output_path.write_text(path.read_text().replace(str(source_directory), str(output_directory)))


def test_augmenter_adds_noise_at_requested_snr(tmp_path):
    rng = np.random.default_rng(0)
    soundfile.write(tmp_path / "noise.wav", 0.1 * rng.standard_normal((700, 2)), 2 * SAMPLE_RATE)
    augmenter = WaveformAugmenter([tmp_path / "noise.wav"], [], [], SAMPLE_RATE, NOISE_AND_RIR_OPTIONS)
    noise = augmenter(TONE, rng) - TONE
    assert 10 * np.log10(TONE.var() / noise.var()) == pytest.approx(12, abs=0.1)


def test_augmenter_compensates_rir_delay(tmp_path):
    soundfile.write(tmp_path / "rir.wav", np.bincount([50, 450], [0.8, 0.4]), SAMPLE_RATE)
    augmenter = WaveformAugmenter([], [tmp_path / "rir.wav"], [], SAMPLE_RATE, NOISE_AND_RIR_OPTIONS)
    impulse = 1000 * np.eye(1, SAMPLE_RATE, 100, np.float32)[0]
    reverberated = augmenter(impulse, np.random.default_rng(0))
    assert np.flatnonzero(reverberated > 100).tolist() == [100, 500]


def test_augmenter_perturbs_speed_and_volume():
    rng = np.random.default_rng(0)
    augmenter = WaveformAugmenter([], [], [], SAMPLE_RATE, AugmentationOptions())
    copies = [augmenter(TONE, rng) for _ in range(20)]
    assert {round(SAMPLE_RATE / len(samples), 2) for samples in copies} == {0.9, 1, 1.1}
    amplitudes = [samples.std() for samples in copies]
    assert 1.5 < max(amplitudes) / min(amplitudes) < 4.1


def test_training_on_augmented_copies_halves_errors_in_noise(recipe, run_hybrid, tmp_path):
    rng = np.random.default_rng(0)
    noise_directory = tmp_path / "noise"
    noise_directory.mkdir()
    soundfile.write(noise_directory / "white.flac", 0.1 * rng.standard_normal(5 * SAMPLE_RATE), SAMPLE_RATE)
    write_noisy_copy(recipe.directory / "test", tmp_path / "test", rng)
    noise_flags = ("--noise", noise_directory, "--least-snr-db", -3, "--most-snr-db", 6)
    run_hybrid("augment", recipe.work / "data/train", tmp_path / "augmented", *noise_flags)

    def train_and_count_errors(model_directory, *flags):
        input_directories = [recipe.work / name for name in ("data/train", "data/lang", "exp/tri3_ali")]
        config_path = recipe.directory / "quick.toml"
        flags = (*flags, "--nonspeech", 0)  # the synthetic phones are tones, like generated non-speech
        run_hybrid("train-dnn", *input_directories, model_directory, "--config", config_path, *flags)
        decode_directory = model_directory / "decode"
        graph_directory = recipe.work / "exp/tri3/graph"
        run_hybrid("decode", model_directory, tmp_path / "test", decode_directory, "--graph", graph_directory)
        return read_error_count(decode_directory)

    baseline_error_count = train_and_count_errors(tmp_path / "baseline")
    error_count = train_and_count_errors(tmp_path / "multi_condition", "--augmented", tmp_path / "augmented")
    assert error_count < baseline_error_count / 2
