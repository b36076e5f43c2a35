"""Forced alignment. A GMM's pdfs are scored lazily, for active states only; other models score all pdfs."""

from collections.abc import Callable, Sequence

import numpy as np

from hybrid.core.batching import split_by_size
from hybrid.core.jit import jit_kernel
from hybrid.core.ragged import Ragged
from hybrid.core.simd import VECTOR_WIDTH
from hybrid.execution.parallel_map import map_in_threads, map_shards
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.kernels import FrameBlock, PackedGmm, allocate_frame_block, load_frames, score_pdf_column
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.graph.training_graphs import compile_training_graphs
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lattice.forward_backward import LatticeScales, find_shortest_path
from hybrid.search.acoustic_model import AcousticModel
from hybrid.search.beam_search import BeamSearch
from hybrid.search.k2_engine import K2Engine
from hybrid.search.token_passing import BeamSearchConfig, decode_frame
from hybrid.search.token_store import TokenStore, get_active_token_range

# The next beam is tried only if the previous one pruned every path to a final state.
_RETRY_CONFIGS = [
    BeamSearchConfig(acoustic_scale=0.1, beam=beam, lattice_beam=0.0, max_active=10_000, min_active=0)
    for beam in (10.0, 40.0, 160.0)
]
_SHARD_WORDS = 1000


class ForcedAligner:
    """Align fixed transcripts repeatedly, compiling their training graphs only once.

    Args:
        transcripts: The word ids of each utterance.
        lang: The lexicon that the word ids refer to.
        transition_model: The transition model of the acoustic models to align with.
        k2_engine: If given, the search runs in k2.
    """

    def __init__(
        self,
        transcripts: Sequence[np.ndarray],
        lang: Lang,
        transition_model: TransitionModel,
        k2_engine: K2Engine | None = None,
    ) -> None:
        self._k2_engine = k2_engine
        self._shards = split_by_size((len(word_ids) + 1 for word_ids in transcripts), _SHARD_WORDS)
        # Compute the cached properties here, so that the threads don't each compute them.
        _ = transition_model.transition_costs, transition_model.transition_id_to_pdf, lang.variants

        def compile_shard(shard: range) -> list[DecodingGraph]:
            return compile_training_graphs(transcripts[shard.start : shard.stop], lang, transition_model)

        self._graphs = [graph for graphs in map_in_threads(compile_shard, self._shards) for graph in graphs]

    def __call__(self, model: AcousticModel, features: Ragged) -> list[np.ndarray | None]:
        """Return each utterance's transition ids under `model`, or None if no path reaches a final state.

        `features` has one (time, dim) row per transcript.
        """
        if isinstance(model, AmDiagGmm) and not self._k2_engine:
            packed_gmm = model.packed

            def align_shard_lazily(shard: range) -> list[np.ndarray | None]:
                block = allocate_frame_block(packed_gmm)
                score_cache = np.empty((VECTOR_WIDTH, model.pdf_count), np.float32)
                return [
                    _align_with_lazy_scores(
                        self._graphs[index], packed_gmm, block, score_cache, features[index]
                    )
                    for index in shard
                ]

            shard_alignments = list(map_shards(align_shard_lazily, self._shards))
        else:

            def align_shard(shard: range) -> list[np.ndarray | None]:
                return [
                    self._align_with_full_scores(self._graphs[index], model, features[index])
                    for index in shard
                ]

            shard_alignments = list(map_in_threads(align_shard, self._shards))
        return [alignment for alignments in shard_alignments for alignment in alignments]

    def _align_with_full_scores(
        self, graph: DecodingGraph, model: AcousticModel, frames: np.ndarray
    ) -> np.ndarray | None:
        scores = np.concatenate(list(model.iterate_scores(frames)))
        if self._k2_engine:
            return _align_with_k2(self._k2_engine, graph, scores)
        return _align_with_retries(graph, lambda search: search.advance_decoding(scores))


def _align_with_retries(
    graph: DecodingGraph, decode_utterance: Callable[[BeamSearch], None]
) -> np.ndarray | None:
    """Call `decode_utterance` with increasing beams, and return the first complete path's transition ids."""
    search = BeamSearch.get_thread_local()
    for config in _RETRY_CONFIGS:
        search.init_decoding(graph, config)
        decode_utterance(search)
        if search.reached_final:
            return search.get_best_path().tids
    return None


def _align_with_lazy_scores(
    graph: DecodingGraph, gmm: PackedGmm, block: FrameBlock, score_cache: np.ndarray, frames: np.ndarray
) -> np.ndarray | None:
    def decode_utterance(search: BeamSearch) -> None:
        def decode_from_frame(start_frame: int) -> int:
            return _decode_with_lazy_scores(
                graph, search.store, search.config, gmm, block, score_cache, frames[start_frame:]
            )

        search.run_kernel(len(frames), decode_from_frame)

    return _align_with_retries(graph, decode_utterance)


def _align_with_k2(k2_engine: K2Engine, graph: DecodingGraph, scores: np.ndarray) -> np.ndarray | None:
    for config in _RETRY_CONFIGS:
        lattice = k2_engine.decode_lattice(graph, config, scores, partial=False)
        if lattice is not None:
            best_arcs = find_shortest_path(lattice, LatticeScales(1 / config.acoustic_scale))
            transition_ids = lattice.arcs["tid"][best_arcs]
            return transition_ids[transition_ids > 0]
    return None


@jit_kernel
def _decode_with_lazy_scores(
    graph: DecodingGraph,
    store: TokenStore,
    config: BeamSearchConfig,
    gmm: PackedGmm,
    block: FrameBlock,
    score_cache: np.ndarray,
    frames: np.ndarray,
) -> int:
    """Decode `frames` until `store` is full, and return the number of frames decoded.

    When an active state needs a pdf, it is scored for the current block of VECTOR_WIDTH frames into
    `score_cache`, of shape (VECTOR_WIDTH, pdf_count).
    """
    cached_block_starts = np.full(score_cache.shape[1], -1, np.int32)  # by pdf
    for frame in range(len(frames)):
        block_offset = frame % VECTOR_WIDTH
        block_start = frame - block_offset
        if block_offset == 0:
            load_frames(block, frames[frame : frame + VECTOR_WIDTH])
        max_log_likelihood = np.float32(-np.inf)
        for token in range(*get_active_token_range(store)):
            state = store.tokens[token].state
            for arc_index in range(graph.offsets[2 * state], graph.offsets[2 * state + 1]):  # emitting arcs
                pdf = graph.arcs[arc_index].pdf
                if cached_block_starts[pdf] != block_start:
                    cached_block_starts[pdf] = block_start
                    score_pdf_column(gmm, pdf, block, score_cache)
                max_log_likelihood = max(max_log_likelihood, score_cache[block_offset, pdf])
        if not decode_frame(graph, store, config, score_cache[block_offset], max_log_likelihood):
            return frame
    return len(frames)
