"""In-process timing of the beam searches of hybrid, k2 and kaldi-decoder.

`scores` is one matrix of unscaled log-likelihoods per utterance, with shape (frames, pdf_count). Loading
and converting the graph are not timed.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import kaldifst
import numpy as np

from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.graph.openfst_io import from_kaldifst, to_kaldifst
from hybrid.lattice.forward_backward import LatticeScales, find_best_words
from hybrid.search.beam_search import BeamSearch
from hybrid.search.k2_engine import K2Engine
from hybrid.search.token_passing import BeamSearchConfig

_WARMUP_FRAME_COUNT = 10


class TimedHypotheses(NamedTuple):
    """A decoder's total CPU time, and the word ids of each utterance's best path."""

    cpu_s: float
    hypotheses: list[list[int]]


def time_hybrid(
    graph: DecodingGraph, scores: Sequence[np.ndarray], config: BeamSearchConfig
) -> TimedHypotheses:
    """Time hybrid's search of `graph`. It generates lattices unless `config.lattice_beam` is 0."""
    search = BeamSearch()

    def decode_utterance(matrix: np.ndarray) -> list[int]:
        search.init_decoding(graph, config)
        search.advance_decoding(matrix)
        if not config.lattice_beam:
            return search.get_best_path().words.tolist()
        return find_best_words(search.get_raw_lattice(), LatticeScales(1 / config.acoustic_scale)).tolist()

    decode_utterance(scores[0][:_WARMUP_FRAME_COUNT])  # loads the kernels
    start_time = time.process_time()
    hypotheses = [decode_utterance(matrix) for matrix in scores]
    return TimedHypotheses(time.process_time() - start_time, hypotheses)


def time_k2(
    graph: DecodingGraph, scores: Sequence[np.ndarray], config: BeamSearchConfig, k2_python: str = ""
) -> TimedHypotheses:
    """Time k2's `intersect_dense_pruned` on the CPU, one utterance at a time, in the interpreter `k2_python`.

    Only the search in the worker process is timed, not the pipe I/O or the conversion to hybrid's lattices.
    """
    scales = LatticeScales(1 / config.acoustic_scale)
    hypotheses = []
    with K2Engine(k2_python, "cpu") as engine:
        engine.decode_lattice(graph, config, scores[0][:_WARMUP_FRAME_COUNT], partial=False)
        warmup_cpu_s = engine.worker_cpu_s
        for matrix in scores:
            lattice = engine.decode_lattice(graph, config, matrix)
            hypotheses.append(find_best_words(lattice, scales).tolist() if lattice else [])
        return TimedHypotheses(engine.worker_cpu_s - warmup_cpu_s, hypotheses)


def time_kaldi_decoder(
    hclg_path: Path, transition_id_to_pdf: np.ndarray, scores: Sequence[np.ndarray], config: BeamSearchConfig
) -> TimedHypotheses:
    """Time the kaldi-decoder package on the OpenFst file `hclg_path`. `transition_id_to_pdf[0]` is unused.

    Its only lattice decoder, LatticeSimpleDecoder, has no max-active or min-active. If `config.lattice_beam`
    is 0, FasterDecoder is used instead, which has both.
    """
    import kaldi_decoder

    fst = _read_fst_with_pdf_labels(hclg_path, transition_id_to_pdf)  # the decoder holds no reference to it
    if config.lattice_beam:
        lattice_config = kaldi_decoder.LatticeSimpleDecoderConfig(config.beam, config.lattice_beam)
        decoder = kaldi_decoder.LatticeSimpleDecoder(fst, lattice_config)
    else:
        options = kaldi_decoder.FasterDecoderOptions(config.beam, config.max_active, config.min_active)
        decoder = kaldi_decoder.FasterDecoder(fst, options)
    cpu_s = 0.0
    hypotheses = []
    for matrix in scores:
        scaled_scores = np.ascontiguousarray(config.acoustic_scale * matrix, np.float32)
        decodable = kaldi_decoder.DecodableCtc(scaled_scores)
        start_time = time.process_time()
        decoder.decode(decodable)
        has_path, best_path = decoder.get_best_path()
        cpu_s += time.process_time() - start_time
        hypotheses.append(kaldifst.get_linear_symbol_sequence(best_path)[2] if has_path else [])
    return TimedHypotheses(cpu_s, hypotheses)


def _read_fst_with_pdf_labels(hclg_path: Path, transition_id_to_pdf: np.ndarray) -> kaldifst.StdConstFst:
    """Read HCLG with each transition id replaced by pdf + 1, because DecodableCtc reads column label - 1."""
    fst = from_kaldifst(kaldifst.StdVectorFst(kaldifst.StdFst.read(str(hclg_path))))
    arcs = fst.arcs.copy()
    arcs["input"] = np.where(arcs["input"] > 0, transition_id_to_pdf[arcs["input"]] + 1, 0)
    return kaldifst.StdConstFst(to_kaldifst(replace(fst, arcs=arcs)))
