"""Tests of the grid search for the LM weight and word penalty."""

import numpy as np

from hybrid.lattice.forward_backward import LatticeScales
from hybrid.scoring.lm_weight_search import SCALES_GRID, select_scales_index


def test_grid_search_ignores_isolated_minimum():
    error_counts = np.array(
        [50 + abs(weight - 14) + 4 * abs(penalty - 0.5) for weight, penalty in SCALES_GRID]
    )
    error_counts[SCALES_GRID.index((6, 1.0))] = 48
    assert SCALES_GRID[select_scales_index(error_counts, LatticeScales(10))] == (14, 0.5)


def test_grid_search_breaks_ties_toward_default():
    assert SCALES_GRID[select_scales_index(np.zeros(len(SCALES_GRID)), LatticeScales(10))] == (10, 0)
