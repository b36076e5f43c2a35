"""Tests of `hybrid beamform`."""

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from tests.steps.recipe_outputs import count_word_errors


def write_array_recordings(source_directory, output_directory):
    """Simulate a four-microphone array, with speech and white noise arriving from different directions."""
    rng = np.random.default_rng(0)
    output_directory.mkdir()
    for line in (source_directory / "text").read_text().splitlines():
        utterance_id, _, transcript = line.partition(" ")
        speech, sample_rate = soundfile.read(source_directory / f"{utterance_id}.wav")
        noise = rng.normal(0, 0.05, len(speech))
        channels = [np.roll(speech, 2 * channel) + np.roll(noise, -3 * channel) for channel in range(4)]
        audio_path = output_directory / f"{utterance_id}.wav"
        soundfile.write(audio_path, np.column_stack(channels), sample_rate, "FLOAT")
        (output_directory / f"{utterance_id}.txt").write_text(transcript)


def test_beamform_halves_errors_and_rejects_single_channel(recipe, run_hybrid, tmp_path):
    model_directory = recipe.work / "model"
    array_directory = tmp_path / "array"
    beamformed_directory = tmp_path / "beamformed"
    write_array_recordings(recipe.directory / "test", array_directory)
    run_hybrid("beamform", array_directory, beamformed_directory)
    beamformed_error_count = count_word_errors(run_hybrid, model_directory, beamformed_directory, tmp_path)
    baseline_error_count = count_word_errors(run_hybrid, model_directory, array_directory, tmp_path)
    assert beamformed_error_count < baseline_error_count / 2
    with pytest.raises(HybridError, match="only one channel"):
        run_hybrid("beamform", beamformed_directory, tmp_path / "invalid")
