"""`hybrid decode`: decoding a data set to lattices and hypotheses."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option
from hybrid.core.serialization import save_header
from hybrid.corpus.audio import iterate_audio_files
from hybrid.corpus.dataset_identity import describe_utterances
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import RESULT_FILE, DecodeDirectory, make_relative_paths
from hybrid.decoding.engine import open_engine
from hybrid.decoding.lattice_decoder import FmllrDecodingOptions
from hybrid.decoding.lattice_scoring import LatticeScoringOptions
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.wfst_decoding import WfstDatasetDecoder
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import PerProcessLazyValue
from hybrid.execution.step_cache import run_step
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.store import hash_cached_features
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.model.asr_model import AsrModel, get_final_lm_directory, load_model_header
from hybrid.nnet.options import SelfTrainingOptions
from hybrid.search.beam_search import SearchOptions
from hybrid.search.k2_engine import EngineOptions
from hybrid.steps.data.prepare import DatasetArgument
from hybrid.steps.decode.scoring import (
    ScoringRequest,
    TuneFlag,
    WeightsFromFlag,
    print_wer,
    require_references,
)
from hybrid.steps.lang.oov import compute_graph_oov_statistics, read_vocabulary

_ADAPTATION_WARP_COUNT = 5
_OOV_RATE_WARNING_THRESHOLD = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodingMethodOptions:
    """Options that select the decoding algorithm and the normalization of references."""

    method: Literal["graph", "units"] = define_option(
        "graph", "units decodes an end-to-end model's tokens with no graph or external LM"
    )
    attention_beam: int = define_option(8, "beam size of the attention decoder", minimum=1)
    verbatim: bool = define_option(False, "do not normalize the letter case and punctuation of references")


def decode_dataset(
    model_directory: Annotated[Path, "a model directory"],
    data_directory: DatasetArgument,
    output_directory: Annotated[
        Path, "output directory for hyp.txt, words.ctm, lattices, result.json and, if DATA has text, wer.txt"
    ],
    *,
    graph: Annotated[Path | None, "a graph directory to use instead of MODEL/graph"] = None,
    adapt_to: Annotated[
        Path | None, "a first-pass decode of DATA, whose pseudo-labels adapt the network to each speaker"
    ] = None,
    tune: TuneFlag = False,
    weights_from: WeightsFromFlag = None,
    method_options: DecodingMethodOptions = DecodingMethodOptions(),
    scoring_options: LatticeScoringOptions = LatticeScoringOptions(),
    search_options: SearchOptions = SearchOptions(),
    fmllr_options: FmllrDecodingOptions = FmllrDecodingOptions(),
    self_training_options: SelfTrainingOptions = SelfTrainingOptions(),
    engine_options: EngineOptions = EngineOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Decode `data_directory` with the model in `model_directory`, and print the WER if it has references."""
    if self_training_options.warps:
        warp_count = self_training_options.warps
    elif adapt_to:
        warp_count = _ADAPTATION_WARP_COUNT
    else:
        warp_count = load_model_header(model_directory)["warps"]
    utterances = load_dataset(data_directory)
    if tune:
        require_references(utterances)
    if (adapt_to or tune or weights_from) and method_options.method == "units":
        raise HybridError("--adapt-to, --tune and --weights-from need a graph. Omit --method units.")

    graph_directory = graph or model_directory / GRAPH_DIRECTORY
    lm_directory = graph or get_final_lm_directory(model_directory)
    input_directories = {
        "model": model_directory,
        "graph": graph_directory,
        "lm": lm_directory,
        "data": data_directory,
    }
    lazy_model = PerProcessLazyValue(lambda: AsrModel.load(model_directory, device).with_warps(warp_count))

    def load_pipeline() -> DecodingPipeline:
        return DecodingPipeline.load(lazy_model.get(), graph_directory, lm_directory, search_options)

    def decode_with_graph(normalized_utterances: list[Utterance], staging_directory: Path) -> dict[str, Any]:
        lazy_pipeline = PerProcessLazyValue(load_pipeline)
        request = ScoringRequest(tune, weights_from, scoring_options)
        parameters = request.resolve_parameters(lazy_pipeline.get().scoring_parameters)
        with open_engine(engine_options, device) as k2_engine:
            decoder = WfstDatasetDecoder(
                lazy_pipeline, fmllr_options, adapt_to, self_training_options, k2_engine
            )
            return decoder.decode_and_score(
                normalized_utterances, data_directory, staging_directory, parameters, tune
            )

    def write_outputs(staging_directory: Path) -> None:
        normalized_utterances = utterances
        if (graph_directory / "lang.json").exists():
            normalized_utterances = _normalize_references(
                utterances, graph_directory, method_options.verbatim
            )
        if method_options.method == "units":
            from hybrid.decoding.token_decoding import decode_without_graph

            beam_size = method_options.attention_beam
            result = decode_without_graph(
                lazy_model, normalized_utterances, data_directory, staging_directory, beam_size
            )
        else:
            result = decode_with_graph(normalized_utterances, staging_directory)
        if adapt_to:
            result |= _make_second_pass_metadata(result, DecodeDirectory(adapt_to))
        relative_paths = make_relative_paths(output_directory, input_directories)
        save_header(staging_directory / RESULT_FILE, folders=relative_paths, warps=warp_count, **result)

    inputs = {role: path for role, path in input_directories.items() if path.exists()} | {
        "weights_from": weights_from,
        "adapt_to": adapt_to,
        "audio": list(iterate_audio_files(utterances)),
    }
    feature_options = FeaturePipeline.load(model_directory).feature_options
    settings = {
        "utterances": describe_utterances(utterances),
        "cached_features": hash_cached_features(data_directory, feature_options),
        "tune": tune,
        "method": method_options,
        "scoring": scoring_options,
        "search": search_options,
        "fmllr": fmllr_options,
        "self_training": self_training_options,
        "engine": engine_options.engine,
        "precision": device.precision,
    }
    run_step("decode", output_directory, write_outputs, inputs, settings, version=2)
    print_wer(output_directory)


def _normalize_references(
    utterances: list[Utterance], graph_directory: Path, verbatim: bool
) -> list[Utterance]:
    """Return `utterances` normalized to the vocabulary of `graph_directory`, unless `verbatim`.

    Logs a warning if the OOV rate exceeds `_OOV_RATE_WARNING_THRESHOLD`.
    """
    if not verbatim:
        utterances = TextNormalizer(read_vocabulary(graph_directory)).normalize_transcripts(utterances)
    oov_statistics = compute_graph_oov_statistics(utterances, graph_directory)
    if oov_statistics.oov_rate > _OOV_RATE_WARNING_THRESHOLD:
        log.warning("%s OOV words cannot be recognized.", oov_statistics)
    return utterances


def _make_second_pass_metadata(result: dict[str, Any], first_pass: DecodeDirectory) -> dict[str, Any]:
    """Return the entries that mark `result` as speaker-adapted, with the CPU time of `first_pass` added."""
    cpu_s = round(result["lattice_cpu_s"] + first_pass.result["lattice_cpu_s"], 3)
    return {"adapted": True, "streaming": False, "second_pass": True, "lattice_cpu_s": cpu_s}
