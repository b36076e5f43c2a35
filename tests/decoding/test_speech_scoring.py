"""Acoustic scores around pauses."""

import numpy as np
import pytest

from hybrid import Recognizer
from hybrid.decoding.speech_scoring import iterate_pause_scores, iterate_utterance_scores
from hybrid.features.endpointer import SpeechRuns
from tests.stored.make_format_1 import FIXTURE_DIRECTORY


@pytest.mark.parametrize(("model_name", "margin_frame_count"), [("tri3", 9), ("dnn_lfmmi", 3)])
def test_only_margin_after_pause_is_masked(model_name, margin_frame_count):
    model = Recognizer(FIXTURE_DIRECTORY / "exp" / model_name).pipeline.model
    samples = np.random.default_rng(0).normal(0, 1000, 8000).astype(np.float32)
    (features,) = model.front_end([model.front_end.extractor(samples)], [""])
    model_scores = np.concatenate(list(model.acoustic_model.iterate_scores(features)))

    def score_run(start_frame):
        runs = SpeechRuns([features], [start_frame], start_frame + len(features))
        return np.concatenate(list(iterate_utterance_scores(model, runs)))

    np.testing.assert_array_equal(score_run(0), model_scores)
    masked_frame_count = 90 // model.transition_model.subsampling_factor + margin_frame_count
    pause_scores = iterate_pause_scores(model.transition_model, masked_frame_count)
    expected = np.concatenate([*pause_scores, model_scores[margin_frame_count:]])
    np.testing.assert_array_equal(score_run(90), expected)
