"""Splitting sequences into consecutive batches, by item count or by total size."""

from collections.abc import Iterable, Sequence


def split_into_batches[Item](items: Sequence[Item], batch_size: int) -> list[list[Item]]:
    """Split `items` into lists of `batch_size` items. The last list may be shorter."""
    return [list(items[start : start + batch_size]) for start in range(0, len(items), batch_size)]


def split_by_size(sizes: Iterable[float], target_size: float) -> list[range]:
    """Partition the indices of `sizes` into consecutive ranges.

    A range ends as soon as the sum of its sizes reaches `target_size`, so only the last can be smaller.
    """
    index_ranges = []
    start = 0
    stop = 0
    total_size = 0.0
    for stop, size in enumerate(sizes, 1):
        total_size += size
        if total_size >= target_size:
            index_ranges.append(range(start, stop))
            start = stop
            total_size = 0.0
    if start < stop:
        index_ranges.append(range(start, stop))
    return index_ranges
