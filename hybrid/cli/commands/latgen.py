"""`hybrid latgen`: a drop-in replacement for Kaldi's latgen-faster-mapped."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import kaldi_native_io
import kaldifst
import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option
from hybrid.execution.parallel_map import get_job_count, map_in_threads
from hybrid.graph.decoding_graph import DecodingGraph, compile_graph_in_place, validate_graph
from hybrid.graph.fst import CsrFst
from hybrid.graph.openfst_io import from_kaldifst, parse_fst
from hybrid.kaldi.lattice_writer import serialize_lattice
from hybrid.kaldi.table_io import (
    ArchiveWriter,
    is_table_specifier,
    open_input,
    open_table,
    open_table_writer,
    read_table,
)
from hybrid.kaldi.transition_model_reader import read_transition_model
from hybrid.lang.symbol_table import read_symbols
from hybrid.lattice.determinize import MAX_DETERMINIZE_BYTES, determinize_lattice
from hybrid.lattice.forward_backward import LatticeScales
from hybrid.search.beam_search import BeamSearch, BestPath
from hybrid.search.token_passing import BeamSearchConfig

_INT32_MAX = 2**31 - 1
_CHUNK_FRAMES = 64  # a chunk's scores stay in the CPU cache between the per-frame maximum and the search

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LatgenOptions:
    """The options of latgen-faster-mapped, with Kaldi's names and defaults."""

    acoustic_scale: float = define_option(0.1, "scale of the acoustic log-likelihoods", minimum=0.001)
    beam: float = define_option(16.0, "decoding beam; larger is slower and more accurate", minimum=0.1)
    lattice_beam: float = define_option(
        10.0, "lattice beam; larger gives deeper lattices, and 0 keeps only the best path", minimum=0
    )
    max_active: int = define_option(_INT32_MAX, "maximum active states per frame", minimum=1)
    min_active: int = define_option(
        200, "minimum active states per frame, for which the beam is at most doubled", minimum=0
    )
    allow_partial: bool = define_option(False, "write a result even if no path reaches a final state")
    determinize_lattice: bool = define_option(True, "keep only the best path of each word sequence")
    max_mem: int = define_option(
        MAX_DETERMINIZE_BYTES, "memory limit of determinization in bytes; reduces its beam", minimum=1
    )
    word_symbol_table: str = define_option("", "words.txt, to print each utterance's hypothesis")


class _UtteranceInput(NamedTuple):
    """An utterance's graph and its log-likelihoods, of shape (time, pdf_count)."""

    utterance_id: str
    graph: DecodingGraph
    scores: np.ndarray


class _UtteranceResult(NamedTuple):
    """An utterance's best path and serialized lattice. A partial result reached no final state."""

    utterance_id: str
    best_path: BestPath
    lattice_bytes: bytes
    is_partial: bool


class _UtteranceFailure(NamedTuple):
    """An utterance that could not be decoded, with the error message."""

    utterance_id: str
    message: str


def generate_lattices(
    model: Annotated[str, "Kaldi's final.mdl, of which only the transition model is read"],
    hclg: Annotated[str, "a vector or const FST, or an rspecifier of one FST per utterance"],
    scores: Annotated[str, "rspecifier of log-likelihood matrices of shape (frames, pdfs)"],
    lattices: Annotated[str, "wspecifier of the lattices, such as 'ark:|gzip -c >lat.1.gz'"],
    words: Annotated[str, "wspecifier of the best paths' word ids"] = "",
    alignments: Annotated[str, "wspecifier of the best paths' transition ids"] = "",
    *,
    options: LatgenOptions = LatgenOptions(),
) -> None:
    """Decode the Kaldi table `scores` with `hclg`, and write `lattices`, `words` and `alignments`."""
    transition_id_to_pdf = read_transition_model(model).transition_id_to_pdf
    pdf_count = int(transition_id_to_pdf.max()) + 1
    symbols = read_symbols(Path(options.word_symbol_table)) if options.word_symbol_table else None

    def validate_and_decode(utterance: _UtteranceInput) -> _UtteranceResult | _UtteranceFailure:
        if not len(utterance.scores):
            return _UtteranceFailure(utterance.utterance_id, "it has no frames")
        if utterance.scores.shape[1] != pdf_count:
            raise HybridError(
                f"{utterance.utterance_id} has scores for {utterance.scores.shape[1]} pdfs, "
                f"but {model} has {pdf_count}."
            )
        try:
            return _decode_utterance(utterance, options, lattice_writer.is_text)
        except HybridError as error:  # such as NaN scores; the other utterances are still decoded
            return _UtteranceFailure(utterance.utterance_id, str(error).rstrip("."))

    success_count = 0
    failure_count = 0
    with ExitStack() as stack:
        lattice_writer = ArchiveWriter(lattices, stack)
        write_words = stack.enter_context(open_table_writer(words, kaldi_native_io.Int32VectorWriter))
        write_alignment = stack.enter_context(
            open_table_writer(alignments, kaldi_native_io.Int32VectorWriter)
        )
        for result in map_in_threads(
            validate_and_decode, _iterate_inputs(hclg, scores, transition_id_to_pdf)
        ):
            utterance_id = result.utterance_id
            if isinstance(result, _UtteranceFailure):
                log.warning("could not decode %s: %s.", utterance_id, result.message)
                failure_count += 1
                continue
            if result.is_partial:
                log.warning("the result for %s is partial: no path reached a final state.", utterance_id)
            lattice_writer.write(utterance_id, result.lattice_bytes)
            write_words(utterance_id, result.best_path.words)
            write_alignment(utterance_id, result.best_path.tids)
            if symbols:
                hypothesis = [symbols.get(word_id, word_id) for word_id in result.best_path.words.tolist()]
                print(utterance_id, *hypothesis, file=sys.stderr)
            success_count += 1
    print(f"Done {success_count} utterances, failed for {failure_count}", file=sys.stderr)
    if not success_count:
        raise HybridError(f"nothing was decoded from '{scores}'.")


def _decode_utterance(
    utterance: _UtteranceInput, options: LatgenOptions, is_text: bool
) -> _UtteranceResult | _UtteranceFailure:
    """Decode `utterance`, and serialize its lattice in Kaldi's text format if `is_text`, else binary."""
    beams = BeamSearchConfig(
        options.acoustic_scale, options.beam, options.lattice_beam, options.max_active, options.min_active
    )
    search = BeamSearch.get_thread_local()
    search.init_decoding(utterance.graph, beams)
    for start_frame in range(0, len(utterance.scores), _CHUNK_FRAMES):
        search.advance_decoding(utterance.scores[start_frame : start_frame + _CHUNK_FRAMES])
    has_result = search.has_active_tokens if options.allow_partial else search.reached_final
    if not has_result:
        return _UtteranceFailure(
            utterance.utterance_id,
            "no path reached a final state. Increase --beam, or use --allow-partial=true",
        )
    raw_lattice = search.get_raw_lattice()
    if options.determinize_lattice:
        scales = LatticeScales(1 / options.acoustic_scale)
        word_lattice = determinize_lattice(raw_lattice, scales, options.lattice_beam, options.max_mem)
        lattice_bytes = serialize_lattice(word_lattice, is_text)
    else:
        lattice_bytes = serialize_lattice(raw_lattice, is_text)
    return _UtteranceResult(
        utterance.utterance_id, search.get_best_path(), lattice_bytes, is_partial=not search.reached_final
    )


def _iterate_inputs(
    hclg_specifier: str, scores_rspecifier: str, transition_id_to_pdf: np.ndarray
) -> Iterator[_UtteranceInput]:
    """Yield each utterance's graph and scores. `hclg_specifier` names one FST or a table of FSTs."""

    def compile_and_validate(fst: CsrFst) -> DecodingGraph:
        graph = compile_graph_in_place(fst, transition_id_to_pdf)
        message = validate_graph(graph, int(transition_id_to_pdf.max()) + 1, _INT32_MAX)
        if message:
            raise HybridError(
                f"{hclg_specifier} is unusable with this model: {message}. "
                "Specify a graph that was compiled for the model."
            )
        return graph

    def copy_if_threaded(scores: np.ndarray) -> np.ndarray:
        """Copy `scores` if threads decode them, because the table reader reuses its buffer."""
        return scores.copy() if get_job_count() > 1 else scores

    if not is_table_specifier(hclg_specifier):
        with open_input(hclg_specifier) as file:
            shared_graph = compile_and_validate(parse_fst(file, hclg_specifier))
        for utterance_id, scores in read_table(scores_rspecifier):
            yield _UtteranceInput(utterance_id, shared_graph, copy_if_threaded(scores))
        return
    with open_table(scores_rspecifier, kaldi_native_io.RandomAccessFloatMatrixReader) as score_table:
        for utterance_id, fst in read_table(hclg_specifier, kaldifst.SequentialVectorFstReader):
            if utterance_id in score_table:
                graph = compile_and_validate(from_kaldifst(fst).to_csr())
                yield _UtteranceInput(utterance_id, graph, copy_if_threaded(score_table[utterance_id]))
            else:
                log.warning("%s has no scores.", utterance_id)
