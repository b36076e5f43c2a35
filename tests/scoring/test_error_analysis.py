"""Tests of error span extraction and error attribution."""

import numpy as np
import pytest

from hybrid.scoring.error_analysis import (
    AttributionInputs,
    PathCosts,
    attribute_errors,
    detect_truncated_edges,
    find_error_spans,
)


def test_error_spans_are_corrected_separately():
    actual = [
        (span.reference, span.hypothesis, "".join(span.corrected_hypothesis), span.touches_edges)
        for span in find_error_spans(tuple("abcde"), tuple("xbde"))
    ]
    assert actual == [(("a",), ("x",), "abde", (True, False)), (("c",), (), "xbcde", (False, False))]


def test_error_spans_ignore_han_word_segmentation():
    assert not find_error_spans(("中文",), ("中", "文"))


@pytest.mark.parametrize(
    ("vocabulary", "is_start_truncated", "reference_costs", "best_path", "expected_cause"),
    [
        ("b", False, PathCosts(0, 0), "xb", "lexicon"),
        ("ab", True, PathCosts(6, 3), "xb", "search"),
        ("ab", False, PathCosts(6, 3), "ab", "acoustics"),  # the best path is correct, but MBR replaced it
        ("ab", True, PathCosts(9, 5), "xb", "segmentation"),
        ("ab", False, PathCosts(4, 9), "xb", "lm"),
        ("ab", False, PathCosts(9, 2), "xb", "acoustics"),
    ],
)
def test_attribute_errors_selects_first_applicable_cause(
    vocabulary, is_start_truncated, reference_costs, best_path, expected_cause
):
    inputs = AttributionInputs(
        vocabulary,
        (is_start_truncated, True),
        {("a", "b"): reference_costs, ("x", "b"): PathCosts(5, 5)}.get,
        tuple(best_path),
    )
    assert attribute_errors(("a", "b"), ("x", "b"), inputs) == [(expected_cause, 1, ("a",), ("x",))]


def test_high_energy_edges_are_marked_truncated():
    log_energies = np.repeat([20.0, 12, 21, 19, 11], 20)
    assert detect_truncated_edges(log_energies) == (True, False)
    assert detect_truncated_edges(log_energies[::-1]) == (False, True)
