"""N-best rescoring of lattices with a neural LM or an attention model."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np

from hybrid.core.array_archive import split_into_shards
from hybrid.core.errors import FileError
from hybrid.core.options import define_option
from hybrid.corpus.audio import read_samples
from hybrid.decoding.decode_directory import DecodeDirectory, make_relative_paths
from hybrid.decoding.lattice_scoring import LatticeScoringOptions, get_references
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.lang.phones import PhoneSet
from hybrid.lang.tokenizer import Tokenizer
from hybrid.lattice.compact_lattice import write_lattices
from hybrid.lattice.nbest_rescoring import RescoredNbest, compute_lattice_lm_log_probs, rescore_nbest_paths
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel
from hybrid.scoring.wer import count_edits
from hybrid.steps.decode.scoring import (
    DecodeDirectoryArgument,
    RescoringOutputArgument,
    ScoringRequest,
    TuneFlag,
    WeightsFromFlag,
    finish_rescoring,
    print_wer,
    require_references,
)

type Sentences = Sequence[Sequence[str]]

_LM_WEIGHT_GRID = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8)
_ATTENTION_WEIGHT_GRID = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_DEFAULT_NEURAL_WEIGHT = 0.5
_ATTENTION_SUFFIX = "+attention"  # of the LM's name in result.json
_MAX_SENTENCE_COST = 1e4  # replaces the infinite cost of a sentence that is too long for the audio

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NeuralRescoringOptions:
    """Options of n-best rescoring with a neural LM."""

    nbest: int = define_option(50, "hypotheses to rescore; larger is slower and more accurate", minimum=1)
    neural_share: float | None = define_option(
        None,
        "interpolation weight of the neural LM against the n-gram LM; auto is the tuned value",
        minimum=0,
        less_than=1.001,
    )


@dataclass(frozen=True)
class AttentionRescoringOptions(NeuralRescoringOptions):
    """Options of n-best rescoring with an attention model."""

    nbest: int = define_option(10, "hypotheses to rescore; larger is slower and more accurate", minimum=1)
    neural_share: float | None = define_option(
        None, "weight of the attention model's cost; auto is the tuned value", minimum=0
    )


class NbestRescorer(NamedTuple):
    """A model that rescores n-best lists.

    Attributes:
        compute_cost_deltas: Maps an utterance id and its hypotheses to the costs to add at weight 1.
        weight_grid: The weights that tuning selects from.
        metadata: The model's entries of result.json.
    """

    compute_cost_deltas: Callable[[str, Sentences], np.ndarray]
    weight_grid: Sequence[float]
    metadata: dict[str, Any]


def rescore_with_neural_lm(
    decode_directory: DecodeDirectoryArgument,
    lm: Annotated[
        str, "a directory from 'hybrid train-lstm-lm', or the name or directory of a Hugging Face causal LM"
    ],
    output_directory: RescoringOutputArgument,
    *,
    tune: TuneFlag = False,
    weights_from: WeightsFromFlag = None,
    options: NeuralRescoringOptions = NeuralRescoringOptions(),
    scoring_options: LatticeScoringOptions = LatticeScoringOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Rescore the n-best lists of `decode_directory`, interpolating the n-gram costs with those of `lm`."""

    def write_outputs(staging_directory: Path) -> None:
        source = DecodeDirectory(decode_directory)
        rescorer = _load_neural_lm_rescorer(lm, source, device)
        request = ScoringRequest(tune, weights_from, scoring_options)
        _rescore_nbest_lists(source, rescorer, options, request, staging_directory, output_directory)

    lm_directory = Path(lm) if Path(lm).is_dir() else None
    lm_name = lm_directory.name if lm_directory else lm
    inputs = {"decode": decode_directory, "lm": lm_directory, "weights_from": weights_from}
    settings = {
        "lm_name": lm_name,
        "tune": tune,
        "options": options,
        "scoring": scoring_options,
        "precision": device.precision,
    }
    run_step("rescore_neural", output_directory, write_outputs, inputs, settings, version=2)
    print_wer(output_directory)


def rescore_with_attention(
    decode_directory: DecodeDirectoryArgument,
    model_directory: Annotated[Path, "a model directory from 'hybrid train-attention'"],
    output_directory: RescoringOutputArgument,
    *,
    tune: TuneFlag = False,
    weights_from: WeightsFromFlag = None,
    options: AttentionRescoringOptions = AttentionRescoringOptions(),
    scoring_options: LatticeScoringOptions = LatticeScoringOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Rescore the n-best lists of `decode_directory` with the CTC/attention costs of `model_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        source = DecodeDirectory(decode_directory)
        rescorer = _load_attention_rescorer(model_directory, source, device)
        request = ScoringRequest(tune, weights_from, scoring_options)
        _rescore_nbest_lists(source, rescorer, options, request, staging_directory, output_directory)

    inputs = {"decode": decode_directory, "model": model_directory, "weights_from": weights_from}
    settings = {"tune": tune, "options": options, "scoring": scoring_options, "precision": device.precision}
    run_step("rescore_attention", output_directory, write_outputs, inputs, settings)
    print_wer(output_directory)


def _load_neural_lm_rescorer(lm: str, source: DecodeDirectory, device: DeviceOptions) -> NbestRescorer:
    """Return a rescorer whose deltas replace the n-gram costs of `source` with the costs of `lm`."""
    from hybrid.nnet.lm.causal_lm import load_sentence_scorer

    source.require_ngram_costs()
    neural_lm = load_sentence_scorer(lm, device)
    first_pass_lm = NgramModel.load(source.input_directories["graph"])
    ngram_lm = NgramModel.load(source.input_directories["lm"])

    def compute_cost_deltas(_utterance_id: str, sentences: Sentences) -> np.ndarray:
        ngram_log_probs = compute_lattice_lm_log_probs(ngram_lm, sentences, first_pass_lm)
        return ngram_log_probs - neural_lm.compute_log_probs(sentences)

    metadata = {"lm": Path(lm).name, "pretrained": neural_lm.is_pretrained or source.is_pretrained}
    return NbestRescorer(compute_cost_deltas, _LM_WEIGHT_GRID, metadata)


def _load_attention_rescorer(
    model_directory: Path, source: DecodeDirectory, device: DeviceOptions
) -> NbestRescorer:
    """Return a rescorer whose deltas are negative joint CTC/attention log-probabilities."""
    from hybrid.nnet.acoustic_model import TorchAcousticModel
    from hybrid.nnet.ctc_attention_search import compute_joint_log_probs

    if source.result["lm"].endswith(_ATTENTION_SUFFIX):
        message = "these lattices already have an attention model's costs. Rescore those that they came from."
        raise FileError(source.path, None, message)
    model = AsrModel.load(model_directory, device)
    acoustic_model = model.acoustic_model
    if not (isinstance(acoustic_model, TorchAcousticModel) and acoustic_model.attention_decoder):
        raise FileError(
            model_directory, None, "the model has no attention decoder. Specify one such as exp/attention."
        )
    if model.is_adapted:
        raise FileError(
            model_directory,
            None,
            "the model uses per-speaker CMVN, which rescoring does not support. "
            "Train it with another --cmvn.",
        )
    tokenizer = Tokenizer(PhoneSet(model.transition_model.phones))
    extractor = model.front_end.extractor
    utterances = {utterance.id: utterance for utterance in source.utterances}

    def compute_costs(utterance_id: str, sentences: Sentences) -> np.ndarray:
        raw_features = extractor(read_samples(utterances[utterance_id], extractor.rate_hz))
        (features,) = model.front_end([raw_features], [utterance_id])
        token_ids = [tokenizer.encode(sentence) for sentence in sentences]
        return np.minimum(-compute_joint_log_probs(acoustic_model, features, token_ids), _MAX_SENTENCE_COST)

    metadata = {
        "lm": source.result["lm"] + _ATTENTION_SUFFIX,
        "streaming": False,
        "pretrained": model.provenance.pretrained or source.is_pretrained,
    }
    return NbestRescorer(compute_costs, _ATTENTION_WEIGHT_GRID, metadata)


def _rescore_nbest_lists(
    source: DecodeDirectory,
    rescorer: NbestRescorer,
    options: NeuralRescoringOptions,
    request: ScoringRequest,
    staging_directory: Path,
    output_directory: Path,
) -> None:
    """Write the rescored n-best lists of `source` to `staging_directory` as lattices, and score them.

    The paths in result.json are relative to `output_directory`, where the step publishes the files.
    """

    def rescore_utterance(utterance_id: str) -> tuple[str, RescoredNbest]:
        return utterance_id, rescore_nbest_paths(
            source.lattices[utterance_id],
            source.scoring_parameters.weights,
            options.nbest,
            source.vocabulary,
            functools.partial(rescorer.compute_cost_deltas, utterance_id),
        )

    start_cpu_s = time.process_time()
    utterance_ids = track_progress(list(source.lattices.utterance_ids), "rescoring")
    nbest_lists: Iterable[tuple[str, RescoredNbest]] = map(rescore_utterance, utterance_ids)
    if options.neural_share is not None:
        weight = options.neural_share
    elif request.tune:
        nbest_lists = list(nbest_lists)
        weight = _tune_neural_weight(nbest_lists, source, rescorer.weight_grid)
    elif request.weights_from:
        weight = DecodeDirectory(request.weights_from).result.get("neural_share", _DEFAULT_NEURAL_WEIGHT)
    else:
        weight = _DEFAULT_NEURAL_WEIGHT
    lattices = ((utterance_id, nbest.to_lattice(weight)) for utterance_id, nbest in nbest_lists)
    write_lattices(staging_directory, split_into_shards(lattices))
    metadata = {
        "folders": make_relative_paths(output_directory, source.input_directories),
        "neural_share": weight,
        **rescorer.metadata,
    }
    finish_rescoring(staging_directory, source, time.process_time() - start_cpu_s, request, metadata)


def _tune_neural_weight(
    nbest_lists: Iterable[tuple[str, RescoredNbest]], source: DecodeDirectory, weight_grid: Sequence[float]
) -> float:
    """Return the weight in `weight_grid` with the fewest word errors against the references of `source`."""
    require_references(source.utterances)
    references = get_references(source.utterances)
    error_counts = np.zeros(len(weight_grid), np.int64)
    for utterance_id, nbest in nbest_lists:
        if utterance_id in references:
            hypotheses = [nbest.find_best_sentence(weight) for weight in weight_grid]
            error_counts += [sum(count_edits(references[utterance_id], words)) for words in hypotheses]
    log.info(
        "word errors by rescoring weight: %s", dict(zip(weight_grid, error_counts.tolist(), strict=True))
    )
    return weight_grid[int(error_counts.argmin())]
