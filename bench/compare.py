"""Benchmark hybrid against Kaldi, in CPU seconds on one core. KALDI_BIN and KALDI_ROOT must be set."""

import argparse
import os
import tempfile
from pathlib import Path

from bench import chain, decoding, deployed, flashlight, nnet3, serving, training
from bench.harness import BenchmarkContext, print_table_header

DEFAULT_TASKS = {
    "features": training.benchmark_features,
    "gmm": training.benchmark_gmm_training,
    "align": training.benchmark_alignment,
    "graph": training.benchmark_graph_compilation,
    "latgen": decoding.benchmark_latgen,
    "best_path": decoding.benchmark_best_path,
    "threads": decoding.benchmark_threads,
}
TASKS = DEFAULT_TASKS | {
    "rescore": decoding.benchmark_rescoring,
    "peers": decoding.benchmark_peer_decoders,
    "lfmmi": chain.benchmark_lfmmi_training,
    "audio_to_lattices": nnet3.benchmark_audio_to_lattices,
    "flashlight": flashlight.benchmark_ctc_search,
    "transcribe": deployed.benchmark_transcription,
    "int8": deployed.benchmark_int8,
    "start": deployed.benchmark_startup,
    "phrases": deployed.benchmark_biasing,
    "stream": deployed.benchmark_streaming,
    "live_streams": serving.benchmark_stream_latency,
    "batch_dispatch": serving.benchmark_dynamic_batching,
}


def main() -> None:
    """Run the tasks that the command line names, and print one table row per measurement."""
    parser = argparse.ArgumentParser("bench/run.sh", description=__doc__)
    parser.add_argument("work", type=Path, help="a recipe's work directory, completed through stage 6")
    parser.add_argument(
        "tasks", nargs="*", help=f"any of {' '.join(TASKS)}; the default is the first {len(DEFAULT_TASKS)}"
    )
    parser.add_argument("--minutes", type=float, default=20, help="duration of dev for the search tasks")
    parser.add_argument("--sizes", default="1800 9000", help="leaf count and Gaussian count for the gmm task")
    parser.add_argument(
        "--system", default="tri3/si", help="the model under exp/ whose scores are searched, e.g. dnn_lfmmi"
    )
    arguments = parser.parse_args()
    unknown_tasks = set(arguments.tasks) - TASKS.keys()
    if unknown_tasks:
        parser.error(f"unknown task '{min(unknown_tasks)}'")
    if not (os.environ.get("KALDI_BIN") and os.environ.get("KALDI_ROOT")):
        parser.error("set KALDI_BIN to the directory of Kaldi's programs, and KALDI_ROOT to a Kaldi checkout")
    with tempfile.TemporaryDirectory() as directory:
        context = BenchmarkContext(Path(directory), arguments.minutes, arguments.sizes, arguments.system)
        context.set_up_directory(
            arguments.work, Path(os.environ["KALDI_BIN"]), Path(os.environ["KALDI_ROOT"])
        )
        print_table_header()
        for name in arguments.tasks or DEFAULT_TASKS:
            TASKS[name](context)


if __name__ == "__main__":
    main()
