import numpy as np
import pytest

from hybrid.features.augmentation.noise_reverb import list_audio_files, mix_noise
from tests.features.signals import make_noise_bursts


def test_mix_noise_reaches_requested_snr():
    rng = np.random.default_rng(0)
    speech = make_noise_bursts(rng)
    added_noise = mix_noise(speech, 50 * rng.random(len(speech)) - 25, snr_db=10) - speech
    assert speech.var() / added_noise.var() == pytest.approx(10, rel=1e-3)


def test_noise_directory_lists_every_container(tmp_path):
    for name in ("a.m4a", "b.wav", "c.webm", "notes.txt"):
        (tmp_path / name).write_bytes(b"content")
    assert [path.name for path in list_audio_files(tmp_path)] == ["a.m4a", "b.wav", "c.webm"]
