import numpy as np

from hybrid.features.transforms import make_delta_projection, splice_frames
from tests.features.make_kaldi_output import KALDI_OUTPUT_FILE

KALDI_FEATURES = np.load(KALDI_OUTPUT_FILE)


def test_deltas_match_kaldi():
    context, projection = make_delta_projection(13)
    deltas = splice_frames(KALDI_FEATURES["mfcc16000"], context) @ projection.T
    np.testing.assert_allclose(deltas, KALDI_FEATURES["deltas"], atol=1e-3)


def test_splicing_matches_kaldi():
    spliced_frames = splice_frames(KALDI_FEATURES["mfcc16000"], 2)
    np.testing.assert_allclose(spliced_frames, KALDI_FEATURES["spliced"], atol=1e-3)
