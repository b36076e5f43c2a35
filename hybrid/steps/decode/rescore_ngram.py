"""`hybrid rescore`: lattice rescoring with another n-gram LM."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from hybrid.core.array_archive import UTTERANCES_PER_SHARD
from hybrid.core.batching import split_into_batches
from hybrid.decoding.decode_directory import DecodeDirectory, make_relative_paths
from hybrid.decoding.lattice_scoring import LatticeScoringOptions
from hybrid.execution.parallel_map import PerProcessLazyValue, get_total_cpu_time, map_batches, map_in_threads
from hybrid.execution.step_cache import run_step
from hybrid.lattice.compact_lattice import CompactLattice, write_lattices
from hybrid.lattice.ngram_rescoring import NgramRescorer
from hybrid.lm.ngram import NgramModel
from hybrid.steps.decode.scoring import (
    DecodeDirectoryArgument,
    RescoringOutputArgument,
    ScoringRequest,
    TuneFlag,
    WeightsFromFlag,
    finish_rescoring,
    print_wer,
)


def rescore_with_ngram_lm(
    decode_directory: DecodeDirectoryArgument,
    lm_directory: Annotated[Path, "an n-gram LM directory from 'hybrid lm compile'"],
    output_directory: RescoringOutputArgument,
    *,
    tune: TuneFlag = False,
    weights_from: WeightsFromFlag = None,
    scoring_options: LatticeScoringOptions = LatticeScoringOptions(),
) -> None:
    """Replace the LM costs of the lattices in `decode_directory` with those of `lm_directory`."""

    def load_rescorer() -> Callable[[str], CompactLattice]:
        """Return a function from an utterance id to its rescored lattice."""
        source = DecodeDirectory(decode_directory)
        old_lm = NgramModel.load(source.input_directories["lm"])
        rescorer = NgramRescorer(old_lm, NgramModel.load(lm_directory), source.vocabulary)
        first_id = next(iter(source.lattices.utterance_ids))
        rescorer(source.lattices[first_id])  # warm up the JIT kernels
        return lambda utterance_id: rescorer(source.lattices[utterance_id])

    def write_outputs(staging_directory: Path) -> None:
        source = DecodeDirectory(decode_directory)
        source.require_ngram_costs()
        utterance_ids = list(source.lattices.utterance_ids)
        lazy_rescorer = PerProcessLazyValue(load_rescorer)
        lazy_rescorer.get()  # the RTF excludes loading

        def rescore_batch(batch_ids: list[str]) -> dict[str, CompactLattice]:
            return dict(zip(batch_ids, map_in_threads(lazy_rescorer.get(), batch_ids), strict=True))

        start_cpu_s = get_total_cpu_time()
        batches = split_into_batches(utterance_ids, UTTERANCES_PER_SHARD)
        write_lattices(staging_directory, map_batches(rescore_batch, batches))
        cpu_s = get_total_cpu_time() - start_cpu_s
        metadata = {
            "folders": make_relative_paths(output_directory, source.input_directories | {"lm": lm_directory}),
            "lm": lm_directory.resolve().name,
        }
        request = ScoringRequest(tune, weights_from, scoring_options)
        finish_rescoring(staging_directory, source, cpu_s, request, metadata)

    inputs = {"decode": decode_directory, "lm": lm_directory, "weights_from": weights_from}
    run_step("rescore", output_directory, write_outputs, inputs, {"tune": tune, "scoring": scoring_options})
    print_wer(output_directory)
