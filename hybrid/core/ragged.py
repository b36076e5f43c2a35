"""Ragged arrays: rows of different lengths in one flat array, as in k2's RaggedTensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def compute_row_splits(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the start offset of each row and then the total length: int64, shape (len(lengths) + 1,)."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(starts[i], starts[i] + lengths[i])` over all `i`.

    Returns:
        The row ids (the `i` of each element) and the elements, both of shape (sum(lengths),).
    """
    row_ids = np.repeat(np.arange(len(lengths)), lengths)
    return row_ids, np.arange(len(row_ids)) + (starts - compute_row_splits(lengths)[:-1])[row_ids]


@dataclass(frozen=True)
class Ragged:
    """A sequence of variable-length rows. Row `i` is the view `values[offsets[i] : offsets[i + 1]]`.

    Attributes:
        values: The concatenated rows, shape (total_length, ...).
        offsets: The row splits, shape (row_count + 1,).
    """

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray]) -> Self:
        """Concatenate `rows`, of which there must be at least one, along axis 0."""
        return cls(np.concatenate(rows), compute_row_splits([len(row) for row in rows]))

    @classmethod
    def group_indices(cls, keys: np.ndarray, key_count: int) -> Self:
        """Return `key_count` rows, where row `k` holds the ascending indices at which `keys == k`."""
        # NumPy uses radix sort, which takes linear time, for 16-bit keys.
        indices = np.argsort(keys.astype(np.uint16) if key_count < 1 << 16 else keys, kind="stable")
        return cls(indices, compute_row_splits(np.bincount(keys, minlength=key_count)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row_index: int) -> np.ndarray:
        return self.values[self.offsets[row_index] : self.offsets[row_index + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row_index] for row_index in range(len(self)))

    @property
    def lengths(self) -> np.ndarray:
        """The length of each row, shape (row_count,)."""
        return np.diff(self.offsets)

    def gather_rows(self, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Concatenate the rows `row_indices`, which may repeat.

        Returns:
            The row ids (each value's position in `row_indices`) and the values.
        """
        row_ids, value_indices = expand_ranges(self.offsets[row_indices], self.lengths[row_indices])
        return row_ids, self.values[value_indices]
