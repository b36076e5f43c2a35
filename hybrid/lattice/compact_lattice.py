"""Word-level lattices (Kaldi's `CompactLattice`) and their archives on disk."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid.core.array_archive import ArrayArchive, write_archive
from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice

_ARCHIVE_NAME = "lattices"
_INT32S_PER_ARC = LATTICE_ARC_DTYPE.itemsize // 4


class CompactLattice(NamedTuple):
    """A word lattice with one path per word sequence, and a string of transition ids on each arc.

    As in Kaldi, arcs are not word-aligned: an arc's frames need not be those of its word. Only the
    transition ids of a complete path correspond to its words.

    Attributes:
        lattice: The arcs and states. Every arc has a word, except the arcs into the final state, and
            spans any number of frames.
        tids: The concatenated transition ids of all arcs, in arc order.
    """

    lattice: Lattice
    tids: np.ndarray

    @property
    def arc_tids(self) -> Ragged:
        """The transition ids, with one row per arc."""
        arcs, state_frames = self.lattice
        arc_frame_counts = state_frames[arcs["target"]] - state_frames[arcs["source"]]
        return Ragged(self.tids, compute_row_splits(arc_frame_counts))

    @property
    def frame_count(self) -> int:
        """The number of frames on every path."""
        return int(self.lattice.state_frames[-1])


def _serialize_lattice(compact_lattice: CompactLattice) -> np.ndarray:
    """Return one int32 array: the arc count, the state count, the arcs, the state frames and the tids."""
    arcs, state_frames = compact_lattice.lattice
    header = [len(arcs), len(state_frames)]
    return np.concatenate([header, arcs.view(np.int32), state_frames, compact_lattice.tids], dtype=np.int32)


def _deserialize_lattice(array: np.ndarray) -> CompactLattice:
    """Invert `_serialize_lattice`. The result holds views of `array`."""
    arc_count, state_count = array[:2]
    arcs, state_frames, tids = np.split(array[2:], np.cumsum([_INT32S_PER_ARC * arc_count, state_count]))
    return CompactLattice(Lattice(arcs.view(LATTICE_ARC_DTYPE), state_frames), tids)


def write_lattices(directory: Path, shards: Iterable[Mapping[str, CompactLattice]]) -> None:
    """Write a lattice archive into `directory`. Each of `shards` maps utterance ids to lattices."""
    serialized_shards = (
        {utterance_id: _serialize_lattice(lattice) for utterance_id, lattice in shard.items()}
        for shard in shards
    )
    write_archive(directory, _ARCHIVE_NAME, serialized_shards)


class LatticeArchive:
    """Reads the lattices in a decode directory by utterance id. Iteration yields (id, lattice) pairs."""

    def __init__(self, directory: Path) -> None:
        self._archive = ArrayArchive(directory, _ARCHIVE_NAME)
        self.utterance_ids = self._archive.lengths.keys()

    def __getitem__(self, utterance_id: str) -> CompactLattice:
        (array,) = self._archive.read([utterance_id])
        return _deserialize_lattice(array)

    def __iter__(self) -> Iterator[tuple[str, CompactLattice]]:
        return ((utterance_id, self[utterance_id]) for utterance_id in self.utterance_ids)
