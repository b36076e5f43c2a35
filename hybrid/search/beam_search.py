"""The incremental beam search: initialize it, advance it chunk by chunk, then get a best path or lattice."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.search.raw_lattice import Lattice, extract_lattice, has_final_token, trace_best_path
from hybrid.search.token_passing import BeamSearchConfig, decode_frames, init_decoding
from hybrid.search.token_store import allocate_token_store, grow_token_store, prune_tokens

_INITIAL_TOKEN_CAPACITY = 1 << 19  # untouched pages take no physical memory in a small search
_MIN_TOKEN_CAPACITY = 1 << 10  # the scratch space must also hold the histogram for `max_active`
_INITIAL_FRAME_CAPACITY = 1 << 12


@dataclass(frozen=True)
class SearchOptions:
    """Beam search options. `auto` selects the model's tuned value, or else the default for its type."""

    acoustic_scale: float | None = define_option(
        None, "scale of the acoustic log-likelihoods during pruning", minimum=0.001
    )
    beam: float | None = define_option(None, "decoding beam; larger is slower and more accurate", minimum=0.1)
    lattice_beam: float | None = define_option(
        None, "lattice pruning beam; larger gives deeper lattices, 0 keeps only the best path", minimum=0
    )
    max_active: int | None = define_option(
        None, "maximum active states per frame; larger is slower and more accurate", minimum=1
    )
    min_active: int | None = define_option(
        None, "minimum active states per frame; the beam widens up to a factor of 2 to reach it", minimum=0
    )


class BestPath(NamedTuple):
    """The labels of the best path, without epsilons: one transition id per frame, and the word ids."""

    tids: np.ndarray
    words: np.ndarray


def compute_max_log_likelihoods(scores: np.ndarray) -> np.ndarray:
    """Return the per-frame maximum of `scores` (time, pdf_count). Raise HybridError if one is not finite."""
    max_scores = scores.max(axis=1)
    if not np.isfinite(max_scores).all():
        invalid_value = max_scores[~np.isfinite(max_scores)][0]
        raise HybridError(
            f"the acoustic scores must be finite, but a frame's maximum is {invalid_value}. "
            "Check the model and its features."
        )
    return max_scores


class BeamSearch:
    """A lattice-generating Viterbi decoder. It is not thread-safe, and reuses memory across utterances."""

    _thread_local = threading.local()

    def __init__(self, token_capacity: int = _INITIAL_TOKEN_CAPACITY) -> None:
        """Allocate storage for `token_capacity` tokens. It grows on demand."""
        token_capacity = max(token_capacity, _MIN_TOKEN_CAPACITY)
        self.store = allocate_token_store(0, token_capacity, _INITIAL_FRAME_CAPACITY)

    @classmethod
    def get_thread_local(cls) -> BeamSearch:
        """Return the calling thread's shared instance, creating it on first use."""
        if not hasattr(cls._thread_local, "search"):
            cls._thread_local.search = cls()
        return cls._thread_local.search

    def init_decoding(self, graph: DecodingGraph, config: BeamSearchConfig) -> None:
        """Start a new utterance at the start state of `graph`, discarding the previous utterance."""
        self.graph = graph
        self.config = config
        state_count = len(graph.final_costs)
        if len(self.store.state_to_token) < state_count:
            self.store = self.store._replace(state_to_token=np.zeros(state_count, np.int32))
        while not init_decoding(graph, self.store, config):
            self._grow_store(token_factor=2)

    def advance_decoding(self, scores: np.ndarray) -> None:
        """Decode the log-likelihoods `scores` (time, pdf_count), which must cover every pdf of the graph."""
        scores = np.ascontiguousarray(scores, np.float32)
        max_scores = compute_max_log_likelihoods(scores)

        def decode_from_frame(start: int) -> int:
            return decode_frames(self.graph, self.store, self.config, scores[start:], max_scores[start:])

        self.run_kernel(len(scores), decode_from_frame)

    def run_kernel(self, frame_count: int, kernel: Callable[[int], int]) -> None:
        """Decode `frame_count` frames with `kernel`, pruning or growing the token store whenever it is full.

        `kernel(start)` must decode from frame `start` and return the number of frames that it decoded. It
        must read `self.store` on every call, because growing replaces the store.
        """
        while self.store.counts[0]["frame_count"] + frame_count >= len(self.store.cost_offsets):
            self._grow_store(frame_factor=2)
        next_frame = kernel(0)
        while next_frame < frame_count:
            prune_tokens(self.store, self.config.lattice_beam)
            counts = self.store.counts[0]
            token_count = self.store.frame_offsets[counts["frame_count"] + 1]
            # Growing at a third of the capacity keeps the interval between prunings from shrinking to zero.
            if max(token_count, counts["alternative_count"]) > len(self.store.tokens) // 3:
                self._grow_store(token_factor=2)
                decoded_count = kernel(next_frame)
            else:
                decoded_count = kernel(next_frame)
                if decoded_count == 0:
                    self._grow_store(token_factor=2)
                    decoded_count = kernel(next_frame)
            next_frame += decoded_count

    def _grow_store(self, token_factor: int = 1, frame_factor: int = 1) -> None:
        token_capacity = token_factor * len(self.store.tokens)
        frame_capacity = frame_factor * len(self.store.cost_offsets)
        self.store = grow_token_store(self.store, token_capacity, frame_capacity)

    @property
    def reached_final(self) -> bool:
        """Whether an active token is in a final state of the graph."""
        return has_final_token(self.graph, self.store, False)

    @property
    def has_active_tokens(self) -> bool:
        """Whether any path reaches the current frame, which `get_best_path` and `get_raw_lattice` require."""
        return has_final_token(self.graph, self.store, True)

    def get_best_path(self, partial: bool = False) -> BestPath:
        """Return the lowest-cost path. Final costs are ignored if `partial` or no final state is active."""
        assert self.has_active_tokens
        arc_indices = trace_best_path(self.graph, self.store, partial or not self.reached_final)
        tids = self.graph.tids[arc_indices]
        words = self.graph.arcs["word"][arc_indices]
        return BestPath(tids[tids > 0], words[words > 0])

    def get_raw_lattice(self) -> Lattice:
        """Return the state-level lattice. Final costs are ignored if no final state is active."""
        assert self.has_active_tokens
        return extract_lattice(self.graph, self.store, self.config, not self.reached_final)
