"""Tests of the paired bootstrap."""

import pytest

from hybrid.scoring.bootstrap import PairedBootstrap


def test_paired_bootstrap_distinguishes_consistent_gain_from_noise():
    references = {str(index): ["a", "b"] for index in range(100)}
    systems = [
        references | {str(index): ["a"] for index in error_indices}
        for error_indices in (range(30), range(20), range(80, 100))
    ]
    bootstrap = PairedBootstrap(references, systems)
    assert bootstrap.estimate_error_rate(0) == pytest.approx((15, 10.5, 19.5), abs=0.6)
    consistent = bootstrap.estimate_difference(0, 1)
    inconsistent = bootstrap.estimate_difference(0, 2)
    assert consistent.estimate == inconsistent.estimate == -5
    # The binomial 95% interval for 10 improved utterances in 100 is about 4 to 16.
    assert (consistent.low, consistent.high) == pytest.approx((-8, -2), abs=0.6)
    assert inconsistent.low < -5 < 0 < inconsistent.high
