"""Frame splicing, deltas and PCA whitening."""

import numpy as np

_DELTA_FILTER = np.arange(-2, 3) / 10


def splice_frames(frames: np.ndarray, context: int, frame_slice: slice = slice(None)) -> np.ndarray:
    """Concatenate each frame with `context` frames on each side, in time order, repeating the edge frames.

    `frames` has shape (time, dim). The result has (2 * context + 1) * dim columns, and one row for each
    frame in `frame_slice`.
    """
    indices = np.arange(*frame_slice.indices(len(frames)))[:, None] + np.arange(-context, context + 1)
    spliced_dim = (2 * context + 1) * frames.shape[1]
    return frames.take(indices, axis=0, mode="clip").reshape(len(indices), spliced_dim)


def make_delta_projection(dim: int, order: int = 2) -> tuple[int, np.ndarray]:
    """Express Kaldi's `add-deltas` up to `order` as a linear map of spliced `dim`-dimensional frames.

    Returns:
        The splice context, and a matrix of shape ((order + 1) * dim, (2 * context + 1) * dim).
    """
    filters = [np.ones(1)]
    for _ in range(order):
        filters.append(np.convolve(filters[-1], _DELTA_FILTER))
    width = len(filters[-1])
    padded_filters = np.stack([np.pad(taps, (width - len(taps)) // 2) for taps in filters])
    return width // 2, np.kron(padded_filters, np.eye(dim)).astype(np.float32)


def estimate_pca_whitening(frames: np.ndarray, component_count: int) -> np.ndarray:
    """Return the (component_count, dim) projection onto the top principal components of `frames`.

    `frames` has shape (time, dim). Each output has unit variance.
    """
    variances, components = np.linalg.eigh(np.cov(frames.T))
    whitened_components = components / np.sqrt(np.maximum(variances, 0) + 1e-6)
    return whitened_components[:, -component_count:].T.astype(np.float32)
