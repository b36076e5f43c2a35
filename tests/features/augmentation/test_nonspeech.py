import numpy as np
import pytest

from hybrid.corpus.audio import FULL_SCALE
from hybrid.features.augmentation.nonspeech import extract_nonspeech_features, synthesize_nonspeech
from hybrid.features.fbank_mfcc import FbankOptions
from hybrid.features.registry import make_extractor


@pytest.mark.parametrize("rate_hz", [2000, 8000, 44100])
def test_synthesized_clips_are_finite_and_vary_in_level(rate_hz):
    clips = [synthesize_nonspeech(rate_hz + 1, rate_hz, np.random.default_rng(seed)) for seed in range(40)]
    assert {clip.shape for clip in clips} == {(rate_hz + 1,)}
    assert np.abs(clips).max() <= FULL_SCALE
    assert np.ptp(20 * np.log10(np.std(clips, axis=1))) > 30


def test_longer_duration_extends_the_same_clips():
    extractor = make_extractor(FbankOptions(8000, pitch=False))
    short, long = (extract_nonspeech_features(extractor, duration_s) for duration_s in (5, 12))
    assert (len(short), len(long)) == (2, 3)
    np.testing.assert_array_equal(short, long[:2])
