"""Beam search for a character CTC model, against flashlight-text's lexicon decoder with KenLM."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bench.decoding import compute_utterance_scores
from bench.harness import BenchmarkContext, print_comparison
from bench.peer_decoders import TimedHypotheses, time_hybrid
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.features.store import extract_features
from hybrid.graph.hclg_graph import load_decoding_graph
from hybrid.hmm.transition_model import BLANK_PDF
from hybrid.lang.lang import Lang
from hybrid.lang.tokenizer import WORD_START, Tokenizer
from hybrid.lattice.forward_backward import LatticeScales
from hybrid.lm.arpa import write_arpa
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel
from hybrid.scoring.wer import count_edits

_HYBRID_BEAMS = (4, 6, 8, 10, 12, 15)
_FLASHLIGHT_BEAM_SIZES = (2, 3, 5, 10, 25, 50, 100, 250)
_REPEAT_COUNT = 5


class _DecoderBenchmarkResult(NamedTuple):
    """The word errors of one decoder setting on dev, and its minimum CPU time."""

    error_count: int
    cpu_s: float


def _make_flashlight_decoder(
    context: BenchmarkContext, lang: Lang, lm: NgramModel, scales: LatticeScales
) -> Callable[[Sequence[np.ndarray], int], TimedHypotheses]:
    """Return a function that decodes score matrices with flashlight at a given beam size.

    flashlight expects the word boundary token after each word instead of before it, so one frame that
    contains only that token is appended to each utterance.
    """
    from flashlight.lib.text import decoder, dictionary
    from flashlight.lib.text.decoder.kenlm import KenLM

    write_arpa(context.directory / "ctc.arpa", lm)
    kenlm = KenLM(str(context.directory / "ctc.arpa"), dictionary.Dictionary(lang.words))
    tokenizer = Tokenizer(lang.phones)
    token_count = len(lang.phones.names)
    boundary_id = lang.phones.names.index(WORD_START)
    unknown_word_id = lang.word_to_id["<unk>"]
    trie = decoder.Trie(token_count, boundary_id)
    lm_start_state = kenlm.start(False)
    for word_id in set(lang.pronunciation_word_ids.tolist()) - {unknown_word_id}:
        word = lang.words[word_id]
        if word in lm.word_to_id:
            _, unigram_score = kenlm.score(lm_start_state, word_id)
            trie.insert([*tokenizer.encode([word])[1:], boundary_id], word_id, unigram_score)
    trie.smear(decoder.SmearingMode.MAX)
    boundary_frame = np.where(np.arange(token_count) == boundary_id, 0, -100)

    def time_flashlight(scores: Sequence[np.ndarray], beam_size: int) -> TimedHypotheses:
        options = decoder.LexiconDecoderOptions(
            beam_size=beam_size,
            beam_size_token=token_count,
            beam_threshold=15,
            lm_weight=math.log(10),  # KenLM's scores are base-10 logarithms
            word_score=-scales.word_penalty - lang.silence_costs[1],
            unk_score=-math.inf,
            sil_score=0,
            log_add=False,
            criterion_type=decoder.CriterionType.CTC,
        )
        search = decoder.LexiconDecoder(
            options, trie, kenlm, boundary_id, BLANK_PDF, unknown_word_id, [], False
        )
        emissions = [
            np.vstack([matrix / scales.lm_weight, boundary_frame]).astype(np.float32) for matrix in scores
        ]
        start_time = time.process_time()
        best_paths = [search.decode(matrix.ctypes.data, *matrix.shape)[0].words for matrix in emissions]
        cpu_s = time.process_time() - start_time
        return TimedHypotheses(cpu_s, [[word_id for word_id in path if word_id >= 0] for path in best_paths])

    return time_flashlight


def benchmark_ctc_search(context: BenchmarkContext) -> None:
    """Compare the CPU time of the one-best search alone. Requires flashlight-text and --system ds2.

    flashlight uses the smallest beam size that minimizes its errors, and hybrid the smallest beam that
    gives no more errors than that.
    """
    model_directory = context.directory / "work/exp" / context.system
    model = AsrModel.load(model_directory)
    dev_decode = DecodeDirectory(model_directory / "decode_dev")
    graph, lang = load_decoding_graph(model_directory / "graph", model.transition_model)
    scales = dev_decode.scoring_parameters.weights._replace(word_penalty=0)
    features = extract_features(model.front_end.extractor, dev_decode.utterances, {})
    scores = [
        compute_utterance_scores(model, utterance_id, features[utterance_id]) for utterance_id in features
    ]

    def measure_decoder(run_decoder: Callable[[], TimedHypotheses]) -> _DecoderBenchmarkResult:
        fastest_run = min(run_decoder() for _ in range(_REPEAT_COUNT))
        error_count = 0
        for utterance_id, word_ids in zip(features, fastest_run.hypotheses, strict=True):
            hypothesis = [lang.words[word_id] for word_id in word_ids]
            error_count += sum(count_edits(dev_decode.references[utterance_id], hypothesis))
        return _DecoderBenchmarkResult(error_count, fastest_run.cpu_s)

    time_flashlight = _make_flashlight_decoder(
        context, lang, NgramModel.load(model_directory / "graph"), scales
    )
    peer_results = {
        beam_size: measure_decoder(partial(time_flashlight, scores, beam_size))
        for beam_size in _FLASHLIGHT_BEAM_SIZES
    }
    peer_beam_size = min(peer_results, key=lambda beam_size: peer_results[beam_size].error_count)
    peer_result = peer_results[peer_beam_size]
    config = model.default_beams._replace(acoustic_scale=1 / scales.lm_weight, lattice_beam=0.0, min_active=0)
    for beam in _HYBRID_BEAMS:
        result = measure_decoder(partial(time_hybrid, graph, scores, config._replace(beam=float(beam))))
        if result.error_count <= peer_result.error_count:
            break
    note = (
        f"{result.error_count} errors at beam {beam}; "
        f"flashlight {peer_result.error_count} with {peer_beam_size} hypotheses"
    )
    print_comparison("CTC search", 1000 * result.cpu_s, 1000 * peer_result.cpu_s, note, "ms")
