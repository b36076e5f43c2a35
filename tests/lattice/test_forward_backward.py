"""Tests of the shortest path and the posteriors against path enumeration."""

import numpy as np
import pytest

from hybrid.lattice.forward_backward import LatticeScales, compute_pdf_posteriors, find_best_words
from tests.oracles import enumerate_lattice_paths, make_random_lattice

pytestmark = [
    pytest.mark.parametrize("seed", range(10)),
    pytest.mark.parametrize(
        "scales", [LatticeScales(1.0, 0.0), LatticeScales(7.0, 1.5), LatticeScales(0.5, -1.0)]
    ),
]


def enumerate_paths_and_costs(lattice, scales):
    paths = enumerate_lattice_paths(lattice, scales.lm_weight)
    return paths, np.array([cost + scales.word_penalty * len(words) for cost, _, words in paths])


def test_best_words_match_enumeration(seed, scales):
    lattice = make_random_lattice(seed)
    paths, costs = enumerate_paths_and_costs(lattice, scales)
    _, _, expected_words = paths[costs.argmin()]
    assert tuple(find_best_words(lattice, scales)) == expected_words


def test_pdf_posteriors_match_enumeration(seed, scales):
    lattice = make_random_lattice(seed)
    paths, costs = enumerate_paths_and_costs(lattice, scales)
    transition_id_to_pdf = np.array([-1, 0, 0, 1, 1, 2, 2])
    expected = np.zeros((lattice.state_frames[-1], 3))
    for probability, (_, tids, _) in zip(np.exp(-costs) / np.exp(-costs).sum(), paths, strict=True):
        expected[np.arange(len(tids)), transition_id_to_pdf[list(tids)]] += probability

    frames, pdfs, posteriors = compute_pdf_posteriors(lattice, scales, transition_id_to_pdf, min_posterior=0)
    actual = np.zeros_like(expected)
    actual[frames, pdfs] = posteriors
    np.testing.assert_allclose(actual, expected, atol=1e-5)
