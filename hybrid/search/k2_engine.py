"""The k2 search backend. k2 runs in a worker process, which may use a different Python interpreter."""

import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.graph.k2_fsa import FINAL_LABEL, K2Fsa, to_k2
from hybrid.search import k2_worker
from hybrid.search.beam_search import compute_max_log_likelihoods
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice
from hybrid.search.token_passing import BeamSearchConfig

_INSTALL_HINT = "Set --k2-python to an interpreter with k2 installed; 'utils/install_k2.sh DIR' creates one."
_EXIT_TIMEOUT_S = 5


@dataclass(frozen=True)
class EngineOptions:
    """Selects the search implementation."""

    engine: Literal["hybrid", "k2"] = define_option("hybrid", "search backend; k2 is installed separately")
    k2_python: str = define_option(
        "", "Python interpreter with k2, as created by utils/install_k2.sh; empty means the current one"
    )


@dataclass(frozen=True)
class _LoadedGraph:
    """A decoding graph and its cached conversion to k2's format."""

    graph: DecodingGraph
    fsa: K2Fsa
    pdf_count: int
    has_final_arc: bool

    def is_same_graph(self, graph: DecodingGraph) -> bool:
        """Return whether `graph` has the same array objects and start state as the cached graph."""
        return (
            graph.offsets is self.graph.offsets
            and graph.arcs is self.graph.arcs
            and graph.tids is self.graph.tids
            and graph.final_costs is self.graph.final_costs
            and graph.start == self.graph.start
        )


class K2Engine:
    """A context manager for one k2 worker process. It serializes requests and caches the latest graph.

    Attributes:
        worker_cpu_s: The worker's CPU time in searches, which `time.process_time` here does not include.
    """

    def __init__(self, python_executable: str, device: str) -> None:
        """An empty `python_executable` selects the current one. `device` is auto, cpu, cuda or cuda:N."""
        self._python_executable = python_executable or sys.executable
        self._device = device
        self._lock = threading.Lock()
        self._loaded_graphs: dict[bool, _LoadedGraph] = {}  # keyed by `all_states_final`
        self.worker_cpu_s = 0.0

    def __enter__(self) -> Self:
        executable = self._python_executable
        with ExitStack() as stack:
            self._stderr_file = stack.enter_context(tempfile.TemporaryFile())
            try:
                self._worker = subprocess.Popen(
                    [executable, k2_worker.__file__, self._device],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr_file,
                )
            except OSError as error:
                raise HybridError(f"cannot run {executable} ({error.strerror}). {_INSTALL_HINT}") from None
            assert self._worker.stdin and self._worker.stdout
            self._request_pipe = self._worker.stdin
            self._reply_pipe = self._worker.stdout
            stack.callback(self._stop_worker)
            if self._reply_pipe.read(len(k2_worker.HANDSHAKE)) != k2_worker.HANDSHAKE:
                reason = self._read_worker_error()
                hint = "Use one of these devices." if reason.startswith("--device") else _INSTALL_HINT
                raise HybridError(f"cannot start k2 with {executable}: {reason}. {hint}")
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def decode_lattice(
        self, graph: DecodingGraph, config: BeamSearchConfig, scores: np.ndarray, partial: bool = True
    ) -> Lattice | None:
        """Decode one utterance and return its raw lattice.

        Args:
            scores: Log-likelihoods, shape (time, pdf_count).
            partial: Whether paths may end in any state when none reaches a final state.

        Returns:
            None if `scores` has no frames or no path survives.
        """
        if not len(scores):
            return None
        scores = np.ascontiguousarray(scores, np.float32)
        # k2 accumulates path scores in float32, so subtract each frame's maximum to preserve precision.
        max_scores = compute_max_log_likelihoods(scores)
        scaled_scores = np.float32(config.acoustic_scale) * (scores - max_scores[:, None])
        # k2 1.23 has no partial results, so they need a second search in which every state is final.
        attempts = [False, True] if partial else [False]
        for all_states_final in attempts:
            with self._lock:
                loaded_graph = self._load_graph(graph, all_states_final)
                k2_arcs = self._run_search(loaded_graph, all_states_final, config, scaled_scores)
            if len(k2_arcs):
                return convert_k2_lattice(loaded_graph.fsa, k2_arcs, scores)
        return None

    def _load_graph(self, graph: DecodingGraph, all_states_final: bool) -> _LoadedGraph:
        """Convert `graph` and send it to the worker, unless it is cached."""
        cached_graph = self._loaded_graphs.get(all_states_final)
        if cached_graph is not None and cached_graph.is_same_graph(graph):
            return cached_graph
        final_costs = np.zeros_like(graph.final_costs) if all_states_final else graph.final_costs
        fsa = to_k2(graph._replace(final_costs=final_costs))
        labels = fsa.arcs[:, 2]
        loaded_graph = _LoadedGraph(graph, fsa, int(labels.max(initial=0)), FINAL_LABEL in labels)
        if loaded_graph.has_final_arc:  # k2 needs one to identify the final state
            self._send_request(k2_worker.LOAD, all_states_final, fsa.arcs)
        self._loaded_graphs[all_states_final] = loaded_graph
        return loaded_graph

    def _run_search(
        self, loaded_graph: _LoadedGraph, all_states_final: bool, config: BeamSearchConfig, scores: np.ndarray
    ) -> np.ndarray:
        """Return the result of `k2_worker.intersect_pruned` for the scaled `scores`."""
        if scores.shape[1] < loaded_graph.pdf_count:
            raise HybridError(
                f"the graph needs {loaded_graph.pdf_count} pdfs and the scores have {scores.shape[1]}. "
                "Use the graph that was built for this model."
            )
        if not loaded_graph.has_final_arc:
            return np.empty((0, 4), np.int32)
        pruning_parameters = [config.beam, config.lattice_beam, config.max_active, config.min_active]
        k2_arcs, cpu_s = self._send_request(k2_worker.SEARCH, all_states_final, scores, pruning_parameters)
        self.worker_cpu_s += float(cpu_s)
        return k2_arcs

    def _send_request(self, *request: Any) -> list[np.ndarray]:
        """Send `request` to the worker and wait for its reply."""
        try:
            k2_worker.send_arrays(self._request_pipe, *request)
            return k2_worker.receive_arrays(self._reply_pipe)
        except EOFError, BrokenPipeError:
            hint = "If it ran out of memory, lower --beam or --max-active. Otherwise use --engine hybrid."
            raise HybridError(f"the k2 worker stopped: {self._read_worker_error()}. {hint}") from None

    def _read_worker_error(self) -> str:
        """Wait for the worker to exit, and return a one-line reason from its stderr or exit status."""
        with suppress(subprocess.TimeoutExpired):
            self._worker.wait(_EXIT_TIMEOUT_S)
        self._stderr_file.seek(0)
        lines = self._stderr_file.read().decode(errors="replace").strip().splitlines()
        for line in lines:
            if line.startswith("[F]"):  # a failed k2 assertion, which a stack trace follows
                return line.strip()
        return_code = self._worker.returncode
        if return_code is not None and return_code < 0:
            return f"signal {-return_code} terminated it"
        return lines[-1].strip(" .") if lines else "it wrote no error message"

    def _stop_worker(self) -> None:
        self._worker.kill()  # the worker has no state to flush
        self._worker.wait()
        self._reply_pipe.close()
        with suppress(BrokenPipeError):
            self._request_pipe.close()


def convert_k2_lattice(fsa: K2Fsa, k2_arcs: np.ndarray, scores: np.ndarray) -> Lattice:
    """Convert the worker's result to a raw lattice, restoring the epsilon arcs that `to_k2` removed.

    Each k2 arc expands to a chain with one lattice arc per entry of its row in `fsa.arc_map`.

    Args:
        k2_arcs: Rows of (source, target, arc index in `fsa`, frame), shape (arc_count, 4).
        scores: Unscaled log-likelihoods, shape (time, pdf_count).
    """
    sources, targets, fsa_arc_indices, frames = k2_arcs[np.argsort(k2_arcs[:, 1], kind="stable")].T
    chain_ids, graph_arc_indices = fsa.arc_map.gather_rows(fsa_arc_indices)
    graph_arcs = fsa.source_arcs[graph_arc_indices]
    chain_lengths = fsa.arc_map.lengths[fsa_arc_indices]
    last_indices = np.cumsum(chain_lengths) - 1
    first_indices = last_indices - chain_lengths + 1

    # A chain's interior states are numbered immediately before its target state.
    interior_counts = np.bincount(targets, chain_lengths - 1).astype(np.int64)
    state_map = np.arange(len(interior_counts)) + np.cumsum(interior_counts)
    arcs = np.zeros(len(graph_arcs), LATTICE_ARC_DTYPE)
    arcs["target"] = np.arange(len(graph_arcs)) - chain_ids + targets[chain_ids]
    arcs["source"] = arcs["target"] - 1
    arcs["source"][first_indices] = state_map[sources]
    arcs["target"][last_indices] = state_map[targets]

    is_emitting = graph_arcs["label"] > 0
    arcs["tid"] = graph_arcs["tid"]
    arcs["word"] = graph_arcs["word"]
    arcs["graph"] = graph_arcs["cost"]
    pdfs = graph_arcs["label"][is_emitting] - 1
    arcs["acoustic"][is_emitting] = -scores[frames[chain_ids[is_emitting]], pdfs]

    emitting_counts = np.cumsum(is_emitting)
    chain_frame_offsets = frames - emitting_counts[first_indices] + is_emitting[first_indices]
    state_frames = np.zeros(state_map[-1] + 1, np.int32)
    state_frames[arcs["target"]] = emitting_counts + chain_frame_offsets[chain_ids]
    return Lattice(arcs[np.argsort(arcs["target"], kind="stable")], state_frames)
