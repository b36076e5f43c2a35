"""Conversion of the arrays that library calls accept, without importing torch."""

import sys
from typing import Any

import numpy as np


def to_numpy(array: Any) -> np.ndarray:
    """Return a NumPy array, a sequence or a torch tensor on any device as a NumPy array.

    A tensor is detached from autograd. bfloat16, which NumPy lacks, becomes float32.
    """
    torch = sys.modules.get("torch")  # no tensor can exist unless the caller has imported torch
    if torch is None or not isinstance(array, torch.Tensor):
        return np.asarray(array)
    if array.dtype == torch.bfloat16:
        array = array.float()
    return array.numpy(force=True)
