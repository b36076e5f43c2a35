"""Grid search for the LM weight and the word insertion penalty on a dev set."""

import numpy as np

from hybrid.lattice.forward_backward import LatticeScales

LM_WEIGHTS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 27, 30)
WORD_PENALTIES = (-2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0)
SCALES_GRID = [LatticeScales(float(weight), penalty) for weight in LM_WEIGHTS for penalty in WORD_PENALTIES]


def select_scales_index(error_counts: np.ndarray, default_scales: LatticeScales) -> int:
    """Return the index of the best entry of SCALES_GRID, given `error_counts` with one value per entry.

    The counts are smoothed with a [1, 2, 1] kernel along both axes, because an isolated minimum on a small
    dev set is mostly noise. Ties go to the entry closest to the default LM weight with no word penalty.
    """
    padded = np.pad(error_counts.reshape(len(LM_WEIGHTS), len(WORD_PENALTIES)), 1, mode="edge")
    smoothed = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    smoothed = smoothed[:, :-2] + 2 * smoothed[:, 1:-1] + smoothed[:, 2:]
    distances = [
        abs(np.log(weight / default_scales.lm_weight)) + abs(penalty) for weight, penalty in SCALES_GRID
    ]
    return int(np.lexsort((distances, smoothed.ravel()))[0])
