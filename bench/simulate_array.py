"""Simulate a four-microphone array in noisy rooms: writes array/ (all channels) and single/ (channel 0)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyroomacoustics
import soundfile

from hybrid.cli.main import run_script
from hybrid.corpus.audio import FULL_SCALE, read_samples
from hybrid.corpus.datadir import read_transcribed_data_dir, write_data_dir
from hybrid.corpus.utterance import Recording
from hybrid.features.augmentation.noise_reverb import (
    crop_randomly,
    list_audio_files,
    make_babble_noise,
    read_noise_or_rir,
)
from hybrid.features.augmentation.waveform import make_seeded_rng

SAMPLE_RATE = 16000
SNR_DB = 10
RT60_S = 0.3
MICROPHONE_COUNT = 4
ARRAY_RADIUS_M = 0.1
ARRAY_HEIGHT_M = 1.0
SPEAKER_DISTANCE_M = 1.5  # horizontally, from the center of the array
SPEAKER_HEIGHT_M = 1.5


def simulate_recording(
    speech: np.ndarray, noises: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Return `speech` and `noises` as recorded in a random room, with shape (samples, microphones).

    `speech` is on the 16-bit scale. The result has the same peak level, on the scale [-1, 1]. Each noise is
    a point source at a random position.
    """
    room_size = np.append(rng.uniform(5, 8, 2), 3)
    absorption, max_order = pyroomacoustics.inverse_sabine(RT60_S, room_size)
    room = pyroomacoustics.ShoeBox(
        room_size, SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=max_order
    )
    array_center = room_size[:2] / 2 + rng.uniform(-0.5, 0.5, 2)
    microphone_xy = pyroomacoustics.circular_2D_array(array_center, MICROPHONE_COUNT, 0, ARRAY_RADIUS_M)
    room.add_microphone_array(np.vstack([microphone_xy, [ARRAY_HEIGHT_M] * MICROPHONE_COUNT]))
    azimuth = rng.uniform(0, 2 * np.pi)
    speaker_xy = array_center + SPEAKER_DISTANCE_M * np.array([np.cos(azimuth), np.sin(azimuth)])
    room.add_source([*speaker_xy, SPEAKER_HEIGHT_M], speech)
    for noise in noises:
        room.add_source(rng.uniform(0.3, room_size - 0.3), noise / noise.std())
    reverberant_speech, *reverberant_noises = room.simulate(return_premix=True)[:, :, : len(speech)]
    noise = np.sum(reverberant_noises, axis=0)
    mixture = reverberant_speech + noise * reverberant_speech[0].std() / noise[0].std() * 10 ** (-SNR_DB / 20)
    mixture += 0.01 * reverberant_speech.std() * rng.standard_normal(mixture.shape)  # sensor noise
    return mixture.T * np.abs(speech).max() / np.abs(mixture).max() / FULL_SCALE


def simulate_array(data_directory: Path, noise_directory: Path, output_directory: Path) -> None:
    """Mix each utterance with two files of `noise_directory` and with babble from the other speakers."""
    utterances = read_transcribed_data_dir(data_directory)
    noise_signals = [read_noise_or_rir(path, SAMPLE_RATE) for path in list_audio_files(noise_directory)]
    (output_directory / "audio").mkdir(parents=True)
    array_utterances = []
    single_channel_utterances = []
    for utterance in utterances:
        speech = read_samples(utterance, SAMPLE_RATE)
        rng = make_seeded_rng("array", utterance.id)
        noises = [
            crop_randomly(noise_signals[index], len(speech), rng)
            for index in rng.integers(len(noise_signals), size=2)
        ]
        babble_sources = [candidate for candidate in utterances if candidate.speaker != utterance.speaker]
        noises.append(make_babble_noise(babble_sources, len(speech), SAMPLE_RATE, rng))
        audio_path = output_directory / f"audio/{utterance.id}.flac"
        soundfile.write(audio_path, simulate_recording(speech, noises, rng), SAMPLE_RATE)
        array_utterances.append(replace(utterance, recording=Recording.from_file(utterance.id, audio_path)))
        single_channel_utterances.append(
            replace(utterance, recording=Recording.from_file(utterance.id, audio_path, channel=0))
        )
    write_data_dir(output_directory / "array", array_utterances)
    write_data_dir(output_directory / "single", single_channel_utterances)


if __name__ == "__main__":
    run_script(simulate_array)
