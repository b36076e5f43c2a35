"""Per-utterance arrays in memory-mapped shards: the counterpart of Kaldi's ark and scp files.

An archive consists of `NAME.0.npy`, `NAME.1.npy`, ..., each the concatenation of its utterances' arrays
along axis 0, and the index `NAME.json`. Features, alignments and lattices are stored in this format.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.serialization import load_header, memory_map_array, save_header

UTTERANCES_PER_SHARD = 200


def split_into_shards[Value](items: Iterator[tuple[str, Value]]) -> Iterator[dict[str, Value]]:
    """Group (utterance id, value) `items` into dicts of up to `UTTERANCES_PER_SHARD` entries."""
    while shard := dict(itertools.islice(items, UTTERANCES_PER_SHARD)):
        yield shard


def write_archive(directory: Path, name: str, shards: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Write the archive `name` into `directory`, with one .npy file for each nonempty shard.

    Each of `shards` maps utterance ids to arrays whose shapes differ only in axis 0.
    """
    lengths_by_shard = []
    for shard_index, shard in enumerate(shard for shard in shards if shard):
        np.save(directory / f"{name}.{shard_index}.npy", np.concatenate(list(shard.values())))
        lengths_by_shard.append({utterance_id: len(array) for utterance_id, array in shard.items()})
    save_header(directory / f"{name}.json", shards=lengths_by_shard)


class ArrayArchive(Mapping[str, np.ndarray]):
    """A read-only mapping from utterance id to array, over the archive `name` in `directory`.

    Arrays are read on access. Iteration is in storage order.

    Attributes:
        lengths: The size of axis 0 of each array, by utterance id, in storage order.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._path_prefix = directory / name
        self._locations: dict[str, tuple[int, int]] = {}  # utterance id -> (shard index, row offset)
        self._map_shard = functools.lru_cache(maxsize=1)(memory_map_array)
        self.lengths: dict[str, int] = {}
        for shard_index, shard in enumerate(load_header(directory / f"{name}.json")["shards"]):
            offset = 0
            for utterance_id, length in shard.items():
                self._locations[utterance_id] = (shard_index, offset)
                self.lengths[utterance_id] = length
                offset += length

    def __reduce__(self) -> tuple:
        return ArrayArchive, (self._path_prefix.parent, self._path_prefix.name)

    def __getitem__(self, utterance_id: str) -> np.ndarray:
        return self.read([utterance_id])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __contains__(self, utterance_id: object) -> bool:
        return utterance_id in self.lengths

    # Compare by identity, as file objects do. Mapping's `==` would read every array, and then fail on them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def read(self, utterance_ids: Iterable[str]) -> list[np.ndarray]:
        """Return the arrays of `utterance_ids`, in the given order.

        The arrays are copies, so only one shard stays memory-mapped however many shards are read.

        Raises:
            KeyError: If an id is not in the archive.
        """
        arrays = []
        for utterance_id in utterance_ids:
            shard_index, offset = self._locations[utterance_id]
            length = self.lengths[utterance_id]
            path = Path(f"{self._path_prefix}.{shard_index}.npy")
            array = self._map_shard(path)[offset : offset + length].copy()
            if len(array) != length:
                message = f"{utterance_id} is truncated to {len(array)} of {length} rows."
                raise FileError(path, None, f"{message} Rerun the step that writes this file.")
            arrays.append(array)
        return arrays
