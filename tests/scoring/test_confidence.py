"""Tests of confidence calibration."""

import numpy as np
import pytest

from hybrid.scoring.confidence import (
    calibrate_posteriors,
    fit_calibration,
    label_correct_words,
    measure_calibration,
)


def test_calibration_corrects_overconfident_posteriors():
    rng = np.random.default_rng(0)
    posteriors = 1 / (1 + np.exp(-rng.normal(3, 3, 20_000)))
    confidences = calibrate_posteriors(posteriors, 0.5, -0.5)
    is_correct = rng.random(len(posteriors)) < confidences
    assert fit_calibration(posteriors, is_correct) == pytest.approx((0.5, -0.5), abs=0.05)
    uncalibrated = measure_calibration(posteriors, is_correct)
    calibrated = measure_calibration(confidences, is_correct)
    assert calibrated["ece"] < 0.02 < 0.1 < uncalibrated["ece"]
    assert calibrated["nce"] > max(uncalibrated["nce"], 0)


def test_word_labels_compare_han_by_character():
    labels = label_correct_words(["我们", "用python写代码"], ["我", "门", "用", "pythons", "写代", "码"])
    assert labels == [True, False, True, False, True, True]
