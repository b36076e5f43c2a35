"""Simulated noise and reverberation for robustness evaluation.

Random draws are seeded by the utterance id, so every model and every SNR gets the same noise and RIR.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid.corpus.utterance import Utterance
from hybrid.features.augmentation.noise_reverb import (
    apply_rir,
    crop_randomly,
    make_babble_noise,
    mix_noise,
    read_noise_or_rir,
)
from hybrid.features.augmentation.waveform import make_seeded_rng

_RT60_S = 0.5


class NoiseCondition(NamedTuple):
    """One test condition. The field names are keys of the stored results.

    Attributes:
        reverberant: Whether an RIR is applied before the noise.
        noise: One of `NoiseSimulator.noise_types`, or an empty string for no noise.
        snr_db: The signal-to-noise ratio in dB.
    """

    reverberant: bool
    noise: str
    snr_db: float


def synthesize_rir(rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Return an RIR at `rate_hz`: a unit impulse, then equal-energy noise that decays by 60 dB in 0.5 s."""
    sample_count = round(_RT60_S * rate_hz)
    tail = rng.standard_normal(sample_count) * 1000 ** (-np.arange(sample_count) / sample_count)
    return np.append(1, tail / np.linalg.norm(tail)).astype(np.float32)


class NoiseSimulator:
    """Apply test conditions to utterances deterministically.

    Args:
        noise_files: Recordings for the noise type "recorded".
        rir_files: Room impulse responses. If there are none, RIRs are synthesized.
        babble_utterances: The source of the noise type "babble", which needs at least two.
        rate_hz: The sample rate of the audio to process.
    """

    def __init__(
        self,
        noise_files: Sequence[Path],
        rir_files: Sequence[Path],
        babble_utterances: Sequence[Utterance],
        rate_hz: int,
    ) -> None:
        self._noises = [read_noise_or_rir(path, rate_hz) for path in noise_files]
        self._rirs = [read_noise_or_rir(path, rate_hz) for path in rir_files]
        self._babble_utterances = babble_utterances
        self._rate_hz = rate_hz
        self.noise_types = ["white"]
        if len(babble_utterances) > 1:
            self.noise_types.append("babble")
        if self._noises:
            self.noise_types.append("recorded")

    def apply_condition(
        self, condition: NoiseCondition, utterance: Utterance, samples: np.ndarray
    ) -> np.ndarray:
        """Return the `samples` of `utterance` with the reverberation and noise of `condition`."""
        if condition.reverberant:
            rng = make_seeded_rng("room", utterance.id)
            rirs = self._rirs or [synthesize_rir(self._rate_hz, rng)]
            samples = apply_rir(samples, rirs[rng.integers(len(rirs))], self._rate_hz)
        if not condition.noise:
            return samples
        noise = self._make_noise(condition.noise, utterance, len(samples))
        return mix_noise(samples, noise, condition.snr_db)

    def _make_noise(self, noise_type: str, utterance: Utterance, sample_count: int) -> np.ndarray:
        rng = make_seeded_rng(noise_type, utterance.id)
        if noise_type == "white":
            return rng.standard_normal(sample_count)
        if noise_type == "recorded":
            return crop_randomly(self._noises[rng.integers(len(self._noises))], sample_count, rng)
        sources = [source for source in self._babble_utterances if source.speaker != utterance.speaker]
        if not sources:
            sources = [source for source in self._babble_utterances if source != utterance]
        return make_babble_noise(sources, sample_count, self._rate_hz, rng)
