"""Audio synthesis and streaming helpers of the recognizer tests."""

import numpy as np

from tests import synthetic


def synthesize_text(text):
    """Return the samples of synthetic speech for `text`."""
    samples, _ = synthetic.synthesize_speech(text.split(), 1.0, np.random.default_rng(0))
    return samples


def decode_in_blocks(stream, samples, block_size):
    """Feed `samples` to `stream` in blocks of `block_size`, finish it and return all its segments."""
    segments = []
    for offset in range(0, len(samples), block_size):
        segments += stream.accept(samples[offset : offset + block_size])
    return segments + stream.finish()
