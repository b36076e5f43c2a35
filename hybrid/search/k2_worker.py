"""A worker process that runs k2's pruned intersection. `python k2_worker.py DEVICE` serves stdin and stdout.

k2's wheels are tied to one torch build, so this file must run under Python 3.9 or later without importing
the rest of hybrid. torch and k2 are imported lazily, because the client imports the wire protocol from here.
"""

from __future__ import annotations

import io
import os
import struct
import sys
import time
from typing import IO, Any

import numpy as np

HANDSHAKE = b"hybrid k2 worker\n"
LOAD = "load"
SEARCH = "search"

_LENGTH_PREFIX = struct.Struct("<Q")
_MIN_OUTPUT_BEAM = 0.5  # k2 prunes in float32, and a smaller beam can remove even the best path


def send_arrays(pipe: IO[bytes], *arrays: Any) -> None:
    """Write one message to `pipe`: the number of `arrays`, then each as length-prefixed .npy bytes."""
    pipe.write(_LENGTH_PREFIX.pack(len(arrays)))
    for array in arrays:
        buffer = io.BytesIO()  # np.save and np.load seek in real files, which fails on a pipe
        np.save(buffer, array, allow_pickle=False)
        pipe.write(_LENGTH_PREFIX.pack(buffer.tell()))
        pipe.write(buffer.getbuffer())
    pipe.flush()


def receive_arrays(pipe: IO[bytes]) -> list[np.ndarray]:
    """Read one message written by `send_arrays`. Raise EOFError if the peer closed `pipe`."""

    def read_bytes(byte_count: int) -> bytes:
        content = pipe.read(byte_count)
        if len(content) < byte_count:
            raise EOFError
        return content

    def read_length() -> int:
        return _LENGTH_PREFIX.unpack(read_bytes(_LENGTH_PREFIX.size))[0]

    array_count = read_length()
    return [np.load(io.BytesIO(read_bytes(read_length())), allow_pickle=False) for _ in range(array_count)]


def resolve_device(name: str) -> str:
    """Return the torch device for `name` (auto, cpu, cuda or cuda:N). Raise ValueError if k2 lacks it."""
    import k2
    import torch

    gpu_count = torch.cuda.device_count() if k2.with_cuda and torch.cuda.is_available() else 0
    devices = ["cpu"]
    if gpu_count:
        devices += ["cuda", *(f"cuda:{index}" for index in range(gpu_count))]
    if name == "auto":
        name = "cuda" if gpu_count else "cpu"
    if name not in devices:
        raise ValueError(f"--device is '{name}', but this k2 build supports: {', '.join(devices)}")
    return "cuda:0" if name == "cuda" else name


def load_fsa(arcs: np.ndarray, device: str) -> Any:
    """Return a k2 FsaVec with one FSA on `device`. Its `arc_index` attribute holds each arc's row in `arcs`.

    `arcs` has sorted int32 rows of (source, target, label, bits of a float32 score).
    """
    import k2
    import torch

    fsa = k2.Fsa(torch.from_numpy(arcs))
    fsa.arc_index = torch.arange(len(arcs), dtype=torch.int32)
    return k2.create_fsa_vec([fsa]).to(device)


def intersect_pruned(
    fsa: Any, scores: np.ndarray, beam: float, lattice_beam: float, max_active: float, min_active: float
) -> np.ndarray:
    """Intersect `fsa` with `scores` (time, pdf_count), in which column n - 1 scores label n.

    A `lattice_beam` of 0 keeps only the best path.

    Returns:
        The lattice arcs as rows of (source, target, arc index in `fsa`, frame), with no rows if no path
        reaches the final state. The lattice is connected, and its states are ordered by time.
    """
    import k2
    import torch

    max_active = min(max_active, 2 * fsa.arcs.tot_size(1))  # k2 sizes a hash table from max_active
    label_scores = torch.nn.functional.pad(torch.from_numpy(scores).to(fsa.device), (1, 0))
    dense_fsa = k2.DenseFsaVec(label_scores[None], torch.tensor([[0, 0, len(scores)]], dtype=torch.int32))
    lattice = k2.intersect_dense_pruned(
        fsa,
        dense_fsa,
        search_beam=beam,
        output_beam=max(lattice_beam, _MIN_OUTPUT_BEAM),
        min_active_states=int(min(min_active, max_active - 1)),  # k2 aborts unless min_active < max_active
        max_active_states=int(max_active),
        frame_idx_name="frame",
    )
    if lattice.num_arcs:
        lattice = k2.connect(lattice)
    if not lattice.num_arcs:
        return np.empty((0, 4), np.int32)
    if not lattice_beam:
        lattice = k2.shortest_path(lattice, use_double_scores=True)
    columns = [lattice.arcs.values()[:, :2], lattice.arc_index[:, None], lattice.frame[:, None].int()]
    return torch.cat(columns, dim=1).cpu().numpy()


def serve_requests(request_pipe: IO[bytes], reply_pipe: IO[bytes], device_name: str) -> None:
    """Handle requests until `request_pipe` is closed.

    (LOAD, key, arcs) stores an FSA under `key`. (SEARCH, key, scores, pruning parameters) decodes with that
    FSA, and the reply holds the lattice arcs and the CPU seconds used.
    """
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    device = resolve_device(device_name)
    fsas = {}
    reply_pipe.write(HANDSHAKE)
    reply_pipe.flush()
    while True:
        try:
            action, fsa_key, *arguments = receive_arrays(request_pipe)
        except EOFError:
            return
        if action.item() == LOAD:
            fsas[fsa_key.item()] = load_fsa(arguments[0], device)
            send_arrays(reply_pipe)
        else:
            scores, pruning_parameters = arguments
            start_time = time.process_time()
            arcs = intersect_pruned(fsas[fsa_key.item()], scores, *pruning_parameters.tolist())
            send_arrays(reply_pipe, arcs, time.process_time() - start_time)


def main() -> None:
    """Serve requests on the device named by the first argument. On an error, exit with a one-line message."""
    # Redirect stdout to stderr, so that output from k2 cannot corrupt the replies.
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        serve_requests(sys.stdin.buffer, reply_pipe, sys.argv[1])
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)  # K2Engine reports only the last line


if __name__ == "__main__":
    main()
