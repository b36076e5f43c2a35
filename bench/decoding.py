"""Search and rescoring benchmarks. Every decoder gets the same graph and the same precomputed scores."""

import os

import kaldi_native_io
import numpy as np

from bench.harness import BenchmarkContext, print_comparison
from bench.training import export_gmm_to_kaldi
from hybrid.corpus.datadir import read_data_dir
from hybrid.features.store import extract_features
from hybrid.graph.hclg_graph import load_decoding_graph
from hybrid.kaldi.table_io import open_table_writer, read_table
from hybrid.lm.arpa import write_arpa
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel

_DECODER_INPUTS = "final.mdl HCLG.fst ark:scores.ark"
_COMPUTE_WER = """utils/int2sym.pl -f 2- exported/words.txt |
    compute-wer --text --mode=present ark:work/data/dev/text ark:-"""
_PEER_UTTERANCE_COUNT = 5
_FRAMES_PER_MINUTE = 6000


def compute_utterance_scores(model: AsrModel, utterance_id: str, features: np.ndarray) -> np.ndarray:
    """Return the log-likelihoods, of shape (output_frames, pdf_count), for one utterance's raw `features`."""
    (model_input,) = model.front_end([features], [utterance_id])
    return np.concatenate(list(model.acoustic_model.iterate_scores(model_input)))


def _load_model(context: BenchmarkContext) -> AsrModel:
    return AsrModel.load(context.directory / "work/exp" / context.system)


def _get_graph_directory(context: BenchmarkContext) -> str:
    return f"work/exp/{context.system.removesuffix('/si')}/graph"


def _format_search_flags(context: BenchmarkContext, with_lattice_beam: bool = True) -> str:
    """Return the model's default search parameters as flags that both Kaldi and `hybrid latgen` accept."""
    config = _load_model(context).default_beams
    flags = f"--acoustic-scale={config.acoustic_scale} --beam={config.beam} --max-active={config.max_active}"
    flags += " --allow-partial=true"
    if with_lattice_beam:
        flags += f" --lattice-beam={config.lattice_beam}"
    return flags


def _prepare_decoder_inputs(context: BenchmarkContext) -> None:
    """Write final.mdl, HCLG.fst and the scores of dev, and compile hybrid's kernels by decoding once."""
    if (context.directory / "scores.ark").exists():
        return
    context.run_script(
        f"hybrid export kaldi work/exp/{context.system} search_model --graph {_get_graph_directory(context)}"
    )
    model = _load_model(context)
    utterances = read_data_dir(context.directory / "work/data/dev")
    wspecifier = f"ark,scp:{context.directory}/scores.ark,{context.directory}/scores.scp"
    frame_count = 0
    with open_table_writer(wspecifier, kaldi_native_io.FloatMatrixWriter) as write_matrix:
        for utterance_id, features in extract_features(model.front_end.extractor, utterances, {}).items():
            if frame_count >= context.search_minutes * _FRAMES_PER_MINUTE:
                break
            write_matrix(utterance_id, compute_utterance_scores(model, utterance_id, features))
            frame_count += len(features)
    print(f"({frame_count / _FRAMES_PER_MINUTE:.1f} minutes of dev for the search)")
    flags = _format_search_flags(context)
    context.run_script(f"""
        fstconvert --fst_type=const search_model/HCLG.fst HCLG.fst
        copy-transition-model search_model/final.mdl final.mdl
        hybrid latgen {flags} final.mdl HCLG.fst 'scp:head -n 1 scores.scp |' ark:/dev/null""")


def _score_lattices(context: BenchmarkContext, archive_name: str) -> str:
    """Return the best-path and oracle WERs of the lattice archive `archive_name`, formatted as a note."""
    export_gmm_to_kaldi(context)
    acoustic_scale = _load_model(context).default_beams.acoustic_scale
    best_path_wer = context.measure_wer(f"""
        lattice-best-path --acoustic-scale={acoustic_scale} ark:{archive_name} ark,t:- 2>/dev/null |
        {_COMPUTE_WER}""")
    oracle_wer = context.measure_wer(f"""
        utils/sym2int.pl --map-oov '<unk>' -f 2- exported/words.txt work/data/dev/text >dev.int
        lattice-oracle ark:{archive_name} ark:dev.int ark,t:- 2>/dev/null | {_COMPUTE_WER}""")
    return f"WER {best_path_wer}, oracle {oracle_wer}"


def benchmark_latgen(context: BenchmarkContext) -> None:
    """Compare the CPU time and peak memory of lattice generation with latgen-faster-mapped."""
    _prepare_decoder_inputs(context)
    flags = _format_search_flags(context)
    hybrid_usage = context.run_script(f"hybrid latgen {flags} {_DECODER_INPUTS} ark:hybrid.lat")
    kaldi_usage = context.run_script(f"latgen-faster-mapped {flags} {_DECODER_INPUTS} ark:kaldi.lat")
    note = f"{_score_lattices(context, 'hybrid.lat')}; Kaldi {_score_lattices(context, 'kaldi.lat')}"
    print_comparison("latgen", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)
    # The baseline memory is that of the same process, with its kernels loaded, on a one-state graph.
    baseline_usage = context.run_script(f"""
        printf '0 0 1 0\\n0\\n' | fstcompile | fstconvert --fst_type=const >tiny.fst
        head -n 1 scores.scp | subsample-feats --n=500 scp:- ark:tiny.ark
        hybrid latgen {flags} final.mdl tiny.fst ark:tiny.ark ark:/dev/null""")
    print_comparison(
        "latgen, peak memory",
        hybrid_usage.peak_mb - baseline_usage.peak_mb,
        kaldi_usage.peak_mb,
        f"excluding Python's baseline of {baseline_usage.peak_mb:.0f} MB",
        "MB",
    )


def benchmark_best_path(context: BenchmarkContext) -> None:
    """Compare the CPU time of one-best decoding with decode-faster-mapped."""
    _prepare_decoder_inputs(context)
    flags = _format_search_flags(context, with_lattice_beam=False)
    hybrid_usage = context.run_script(f"""
        hybrid latgen {flags} --min-active=20 --lattice-beam=0 \\
          {_DECODER_INPUTS} ark:/dev/null ark,t:hybrid.txt""")
    kaldi_usage = context.run_script(f"decode-faster-mapped {flags} {_DECODER_INPUTS} ark,t:kaldi.txt")
    hybrid_lines = set(context.read_text("hybrid.txt").splitlines())
    kaldi_lines = set(context.read_text("kaldi.txt").splitlines())
    note = f"{len(hybrid_lines & kaldi_lines)} of {len(kaldi_lines)} hypotheses identical"
    print_comparison("best path", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)


def benchmark_threads(context: BenchmarkContext) -> None:
    """Compare the wall-clock time of `hybrid latgen` with two threads and with one."""
    _prepare_decoder_inputs(context)
    flags = _format_search_flags(context)
    wall_s = {}
    for thread_count in (2, 1):
        script = f"hybrid latgen {flags} --nj={thread_count} {_DECODER_INPUTS} ark:/dev/null"
        wall_s[thread_count] = context.run_script(script, core_count=thread_count).wall_s
    print_comparison("latgen, two threads against one", wall_s[2], wall_s[1], "wall-clock")


def benchmark_rescoring(context: BenchmarkContext) -> None:
    """Compare n-gram rescoring of the stored dev lattices, with both LMs compiled beforehand.

    hybrid's time also includes decoding the words from the rescored lattices.
    """
    export_gmm_to_kaldi(context)
    for name in ("lm", "lm_big"):
        write_arpa(
            context.directory / f"{name}.arpa", NgramModel.load(context.directory / "work/data" / name)
        )
    context.run_script("""
        hybrid export lattices work/exp/tri3/decode_dev ark:dev.lat
        arpa2fst --disambig-symbol=#0 --read-symbol-table=exported/words.txt lm.arpa |
          fstproject --project_output=true >G.fst
        get_word_id() { awk -v word="$1" '$1 == word {print $2}' exported/words.txt; }
        utils/map_arpa_lm.pl exported/words.txt <lm_big.arpa |
          arpa-to-const-arpa --bos-symbol=$(get_word_id '<s>') --eos-symbol=$(get_word_id '</s>') \\
            --unk-symbol=$(get_word_id '<unk>') - G.carpa
        hybrid rescore work/exp/tri3/decode_dev work/data/lm_big rescored_warmup""")
    hybrid_usage = context.run_script("hybrid rescore work/exp/tri3/decode_dev work/data/lm_big rescored")
    kaldi_usage = context.run_script("""
        lattice-lmrescore --lm-scale=-1 ark:dev.lat G.fst ark:- |
        lattice-lmrescore-const-arpa ark:- G.carpa ark:kaldi_big.lat""")
    context.run_script("hybrid export lattices rescored ark:hybrid_big.lat")
    note = f"{_score_lattices(context, 'hybrid_big.lat')}; Kaldi {_score_lattices(context, 'kaldi_big.lat')}"
    print_comparison("big-LM rescoring", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)


def benchmark_peer_decoders(context: BenchmarkContext) -> None:
    """Compare the search alone with k2 and kaldi-decoder. Requires K2_PYTHON and kaldi-decoder."""
    from bench.peer_decoders import time_hybrid, time_k2, time_kaldi_decoder

    _prepare_decoder_inputs(context)
    model = _load_model(context)
    graph, _ = load_decoding_graph(context.directory / _get_graph_directory(context), model.transition_model)
    rspecifier = f"scp:head -n {_PEER_UTTERANCE_COUNT} {context.directory}/scores.scp |"
    scores = [matrix.copy() for _, matrix in read_table(rspecifier)]
    lattice_config = model.default_beams
    best_path_config = lattice_config._replace(lattice_beam=0.0)
    k2_result = time_k2(graph, scores, lattice_config, os.environ.get("K2_PYTHON", ""))
    kaldi_result = time_kaldi_decoder(
        context.directory / "HCLG.fst", model.transition_model.transition_id_to_pdf, scores, best_path_config
    )
    for label, config, peer_result in (
        ("k2, lattices", lattice_config, k2_result),
        ("kaldi-decoder, best path", best_path_config, kaldi_result),
    ):
        hybrid_result = time_hybrid(graph, scores, config)
        match_count = sum(
            list(peer_words) == list(hybrid_words)
            for peer_words, hybrid_words in zip(peer_result.hypotheses, hybrid_result.hypotheses, strict=True)
        )
        note = f"{match_count} of {len(scores)} hypotheses identical"
        print_comparison(label, hybrid_result.cpu_s, peer_result.cpu_s, note)
