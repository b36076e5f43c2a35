"""Test signals for augmentation and enhancement."""

import numpy as np

from tests.synthetic import SAMPLE_RATE


def make_noise_bursts(rng, sample_count=4 * SAMPLE_RATE):
    """Return `sample_count` samples that alternate between 0.5 s of silence and 0.5 s of white noise."""
    return rng.standard_normal(sample_count) * (np.arange(sample_count) // (SAMPLE_RATE // 2) % 2)
