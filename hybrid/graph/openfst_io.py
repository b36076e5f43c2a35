"""Reading and writing OpenFst's binary format, which is also the fast path to and from kaldifst."""

import math
import struct
import tempfile
from pathlib import Path
from typing import IO

import kaldifst
import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.jit import jit_kernel
from hybrid.graph.fst import OPENFST_ARC_DTYPE, CsrFst, Fst

_MAGIC_NUMBER = 2125659606
_HEADER_STRUCT = struct.Struct("<iiQqqq")  # version, flags, properties, start, state count, arc count
_VECTOR_VERSION = 2
_ALIGNED_CONST_VERSION = 1
_EXPANDED_AND_MUTABLE = 3  # the property bits kExpanded | kMutable
_SYMBOL_TABLE_FLAGS = (1, 2)  # an input, or output, symbol table follows the header
_ALIGNED_FLAG = 4
_ALIGNMENT_BYTES = 16
_CONST_STATE_DTYPE = np.dtype(
    [("final_cost", "f4"), ("first_arc", "u4"), ("arc_count", "u4"), ("epsilon_counts", "u4", 2)]
)
# A vector FST's body, in 32-bit words: each state has a final cost and a 64-bit arc count, then its arcs.
_STATE_WORDS = 3
_ARC_WORDS = 4
_CHUNK_BYTES = 20 << 16


def make_vector_fst_header(arc_type: str, start: int, state_count: int, arc_count: int) -> bytes:
    """Return the header of a vector FST with the OpenFst `arc_type`, `start` state and given sizes."""
    type_names = b"".join(struct.pack("<i", len(name)) + name.encode() for name in ("vector", arc_type))
    fields = _HEADER_STRUCT.pack(_VECTOR_VERSION, 0, _EXPANDED_AND_MUTABLE, start, state_count, arc_count)
    return struct.pack("<i", _MAGIC_NUMBER) + type_names + fields


def write_fst(path: Path, fst: CsrFst) -> None:
    """Write `fst` to `path` as an OpenFst vector FST with standard arcs."""
    state_count = len(fst.final_costs)
    body = np.zeros(_STATE_WORDS * state_count + _ARC_WORDS * len(fst.arcs), np.int32)
    state_offsets = _STATE_WORDS * np.arange(state_count) + _ARC_WORDS * fst.offsets[:-1]
    body[state_offsets] = fst.final_costs.view(np.int32)
    body[state_offsets + 1] = np.diff(fst.offsets)
    is_arc = np.ones(len(body), bool)
    is_arc[state_offsets[:, None] + np.arange(_STATE_WORDS)] = False
    body[is_arc] = fst.arcs.view(np.int32)
    with path.open("wb") as file:
        file.write(make_vector_fst_header("standard", fst.start, state_count, len(fst.arcs)))
        file.write(body.data)


def read_fst(path: Path) -> CsrFst:
    """Read the OpenFst vector or const FST at `path`."""
    with path.open("rb") as file:
        return parse_fst(file, str(path))


def parse_fst(file: IO[bytes], source_name: str) -> CsrFst:
    """Parse a vector or const FST with standard arcs from `file`, which may be a pipe.

    Symbol tables are skipped. Raises HybridError, prefixed with `source_name`, for invalid content.
    """
    try:
        if file.read(4) != struct.pack("<i", _MAGIC_NUMBER):
            raise HybridError(f"{source_name}: this is not a binary FST. Pass one such as graph/HCLG.fst.")
        fst_type = _read_string(file)
        arc_type = _read_string(file)
        if fst_type not in (b"vector", b"const") or arc_type != b"standard":
            raise HybridError(
                f"{source_name}: only vector and const FSTs with standard arcs are supported. Use fstconvert."
            )
        version, flags, _, start, state_count, arc_count = _HEADER_STRUCT.unpack(
            file.read(_HEADER_STRUCT.size)
        )
        for flag in _SYMBOL_TABLE_FLAGS:
            if flags & flag:
                _skip_symbol_table(file)
        if fst_type == b"vector":
            return _parse_vector_fst(file, start, state_count)
        is_aligned = bool(flags & _ALIGNED_FLAG) or version == _ALIGNED_CONST_VERSION
        if is_aligned and not file.seekable():  # the padding depends on the file offset
            raise HybridError(
                f"{source_name}: an aligned FST cannot be read from a pipe. Pass its file path."
            )
        return _parse_const_fst(file, start, state_count, arc_count, is_aligned)
    except ValueError, struct.error:
        raise HybridError(f"{source_name}: the FST is truncated or corrupt. Copy or rebuild it.") from None


def _read_bytes(file: IO[bytes], max_size: float) -> bytearray:
    """Read up to `max_size` bytes in chunks, so that a corrupt size field cannot cause a huge allocation."""
    content = bytearray()
    while len(content) < max_size:
        chunk = file.read(int(min(max_size - len(content), _CHUNK_BYTES)))
        if not chunk:
            break
        content += chunk
    return content


def _read_string(file: IO[bytes]) -> bytes:
    """Read a string that is prefixed with its int32 length."""
    (length,) = struct.unpack("<i", file.read(4))
    return bytes(_read_bytes(file, length))


def _skip_symbol_table(file: IO[bytes]) -> None:
    file.read(4)  # magic number
    _read_string(file)  # table name
    _, symbol_count = struct.unpack("<qq", file.read(16))
    for _ in range(symbol_count):
        _read_string(file)  # symbol
        file.read(8)  # id


def _parse_const_fst(
    file: IO[bytes], start: int, state_count: int, arc_count: int, is_aligned: bool
) -> CsrFst:
    """Parse the body of a const FST. Raises ValueError if it is inconsistent."""

    def read_array(dtype: np.dtype, length: int) -> np.ndarray:
        if is_aligned:
            file.read(-file.tell() % _ALIGNMENT_BYTES)
        return np.frombuffer(_read_bytes(file, length * dtype.itemsize), dtype, max(length, 0))

    states = read_array(_CONST_STATE_DTYPE, state_count)
    offsets = np.append(states["first_arc"].astype(np.int64), arc_count)
    final_costs = states["final_cost"].copy()
    if offsets[0] != 0 or (np.diff(offsets) != states["arc_count"]).any():
        raise ValueError("the arc ranges of the states are not contiguous")
    del states  # lowers peak memory while the arcs are read
    return CsrFst(offsets, read_array(OPENFST_ARC_DTYPE, arc_count), final_costs, start)


def _parse_vector_fst(file: IO[bytes], start: int, state_count: int) -> CsrFst:
    """Parse the body of a vector FST. Raises ValueError if it is inconsistent."""
    body = np.frombuffer(_read_bytes(file, math.inf), np.int32)
    if not 0 <= _STATE_WORDS * state_count <= len(body):
        raise ValueError(f"state_count {state_count} does not fit the body size")
    offsets = np.zeros(state_count + 1, np.int64)
    final_costs = np.empty(state_count, np.float32)
    if not _compact_arcs(body, offsets, final_costs.view(np.int32)):
        raise ValueError("the arc counts do not match the body size")
    return CsrFst(offsets, body[: _ARC_WORDS * offsets[-1]].view(OPENFST_ARC_DTYPE), final_costs, start)


@jit_kernel
def _compact_arcs(body: np.ndarray, offsets: np.ndarray, final_cost_bits: np.ndarray) -> bool:
    """Move the arcs to the front of `body` in place, and fill `offsets` and `final_cost_bits`.

    Returns whether the states and their arcs account for exactly the size of `body`.
    """
    position = 0
    remaining_words = len(body) - _STATE_WORDS * len(final_cost_bits)
    for state in range(len(final_cost_bits)):
        final_cost_bits[state] = body[position]
        arc_words = _ARC_WORDS * int(body[position + 1])
        if not 0 <= arc_words <= remaining_words:
            return False
        for index in range(arc_words):
            body[_ARC_WORDS * offsets[state] + index] = body[position + _STATE_WORDS + index]
        offsets[state + 1] = offsets[state] + arc_words // _ARC_WORDS
        position += _STATE_WORDS + arc_words
        remaining_words -= arc_words
    return remaining_words == 0


def to_kaldifst(fst: Fst) -> kaldifst.StdVectorFst:
    """Convert `fst` to a kaldifst FST, through a temporary file."""
    with tempfile.NamedTemporaryFile() as file:
        write_fst(Path(file.name), fst.to_csr())
        return kaldifst.StdVectorFst.read(file.name)


def from_kaldifst(fst: kaldifst.StdVectorFst) -> Fst:
    """Convert the kaldifst `fst` to an Fst, through a temporary file."""
    with tempfile.NamedTemporaryFile() as file:
        fst.write(file.name)
        return read_fst(Path(file.name)).to_fst()
