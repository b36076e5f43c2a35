"""Augmentation for multi-condition training: random speed, reverberation, noise and volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_values
from hybrid.core.options import define_option
from hybrid.corpus.audio import FULL_SCALE
from hybrid.corpus.utterance import Utterance
from hybrid.features.augmentation.noise_reverb import (
    apply_rir,
    crop_randomly,
    make_babble_noise,
    mix_noise,
    read_noise_or_rir,
)


@dataclass(frozen=True)
class NoiseOptions:
    """The probabilities of reverberation and of additive noise, and the SNR range."""

    room_share: float = define_option(
        0.5, "probability of reverberating a copy with an RIR", minimum=0, less_than=1.001
    )
    noise_share: float = define_option(
        0.7, "probability of adding noise to a copy", minimum=0, less_than=1.001
    )
    babble_share: float = define_option(
        0.25, "probability that the added noise is babble of other utterances", minimum=0, less_than=1.001
    )
    least_snr_db: float = define_option(5.0, "minimum signal-to-noise ratio in dB")
    most_snr_db: float = define_option(25.0, "maximum signal-to-noise ratio in dB")

    def __post_init__(self) -> None:
        if self.least_snr_db > self.most_snr_db:
            raise HybridError(
                f"{format_option_name('least_snr_db')} is {self.least_snr_db:g}, "
                f"which exceeds {format_option_name('most_snr_db')} of {self.most_snr_db:g}. Swap them."
            )


@dataclass(frozen=True)
class AugmentationOptions(NoiseOptions):
    """`NoiseOptions` with speed and volume perturbation, and the number of augmented copies."""

    copies: int = define_option(2, "number of augmented copies of each utterance", minimum=1)
    speed: float = define_option(
        0.1, "speed perturbation: the factor is 1 - speed, 1 or 1 + speed", minimum=0, less_than=0.5
    )
    volume_db: float = define_option(6.0, "volume perturbation: maximum gain change in dB", minimum=0)
    seed: int = define_option(0, "random seed", minimum=0)


def make_seeded_rng(*keys: object) -> np.random.Generator:
    """Return a generator seeded by the hash of `keys`, so that draws don't depend on processing order."""
    return np.random.default_rng(int(hash_values(*keys), 16))


class WaveformAugmenter:
    """Generate augmented copies of waveforms. All noise recordings and RIRs are loaded into memory.

    Args:
        noise_files: Noise recordings. If there are none, no noise is added, not even babble.
        rir_files: Room impulse responses. If there are none, no reverberation is applied.
        babble_utterances: The source of babble noise.
        rate_hz: The sample rate of the waveforms.
        options: The probabilities and ranges of the perturbations.
    """

    def __init__(
        self,
        noise_files: Sequence[Path],
        rir_files: Sequence[Path],
        babble_utterances: Sequence[Utterance],
        rate_hz: int,
        options: AugmentationOptions,
    ) -> None:
        self._noises = [read_noise_or_rir(path, rate_hz) for path in noise_files]
        self._rirs = [read_noise_or_rir(path, rate_hz) for path in rir_files]
        self._babble_utterances = babble_utterances
        self._rate_hz = rate_hz
        self._options = options

    def __call__(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one augmented copy of `samples`, drawn with `rng`. Both are on the 16-bit scale."""
        from lhotse.augmentation import Speed

        options = self._options
        speed_factor = 1 + options.speed * int(rng.integers(-1, 2))
        if speed_factor != 1:
            samples = Speed(speed_factor)(samples[None] / FULL_SCALE, self._rate_hz)[0] * FULL_SCALE
        if self._rirs and rng.random() < options.room_share:
            samples = apply_rir(samples, self._rirs[rng.integers(len(self._rirs))], self._rate_hz)
        if self._noises and rng.random() < options.noise_share:
            snr_db = rng.uniform(options.least_snr_db, options.most_snr_db)
            samples = mix_noise(samples, self._make_noise(len(samples), rng), snr_db)
        gain_db = options.volume_db * rng.uniform(-1, 1)
        return (samples * 10 ** (gain_db / 20)).astype(np.float32)

    def _make_noise(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < self._options.babble_share:
            return make_babble_noise(self._babble_utterances, sample_count, self._rate_hz, rng)
        return crop_randomly(self._noises[rng.integers(len(self._noises))], sample_count, rng)
