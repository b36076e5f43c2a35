"""Exporting a system of a finished run as the work directory's `model/`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_values
from hybrid.core.serialization import load_header, save_header
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.evaluation.experiment import Experiment
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_manifest import hash_contents
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.lang.lang import Lang
from hybrid.model.asr_model import BIG_LM_DIRECTORY
from hybrid.model.model_directory import copy_model_files, list_component_directories
from hybrid.model.pronunciation_lookup import save_lang_g2p

BEST_SYSTEM = "best"

_SELECTION_FILE = "selection.json"


class ModelSelection(NamedTuple):
    """Which system a model directory holds. The fields are the keys of selection.json.

    Attributes:
        dev_hash: The hash of the dev references, on which the system made `dev_errors`.
        is_requested: Whether the user named the system.
    """

    system: str
    lm: str
    dev_errors: int
    dev_hash: str
    is_requested: bool


def export_models(experiment: Experiment, work_directory: Path, system: str | None) -> None:
    """Update `model/` and `model_streaming/` in `work_directory`, and print what `model/` holds.

    Args:
        system: The name of the system for `model/`, or BEST_SYSTEM for the best present result. None keeps
            an earlier request, and never replaces a model with one that is worse on the same dev set.
    """
    candidates = [decode for decode in experiment.dev_ranking if decode.is_reproducible_per_utterance]
    model_directory = work_directory / "model"
    previous = _load_selection(model_directory)
    requested_name = system or (previous.system if previous and previous.is_requested else BEST_SYSTEM)
    matches = [
        decode for decode in candidates if requested_name in (BEST_SYSTEM, experiment.rows[decode]["system"])
    ]
    if system and system != BEST_SYSTEM and not matches:
        names = dict.fromkeys(experiment.rows[decode]["system"] for decode in candidates)
        raise HybridError(
            f"--system is '{system}', which has no unadapted n-gram result on dev. "
            f"Use one of: {' '.join([BEST_SYSTEM, *names])}."
        )
    if not matches:
        if (model_directory / "model.json").exists():
            print(
                model_directory, "is from an earlier run: this one has no result on dev to replace it with."
            )
        return
    selection = _make_selection(experiment, matches[0], is_requested=requested_name != BEST_SYSTEM)
    if not system and previous and _is_worse(selection, previous):
        print(
            f"{model_directory} keeps {previous.system} of an earlier run, with {previous.dev_errors} "
            f"dev errors against {selection.dev_errors} for {selection.system}. "
            f"--system {selection.system} replaces it."
        )
    else:
        _export_model(matches[0], selection, model_directory)
        reason = "as requested" if selection.is_requested else "the best unadapted n-gram system"
        print(f"{model_directory} holds {selection.system}, LM {selection.lm}: {reason}.")
    _export_streaming_model(experiment, candidates, matches[0], work_directory / "model_streaming")


def _export_streaming_model(
    experiment: Experiment, candidates: Sequence[DecodeDirectory], selected: DecodeDirectory, directory: Path
) -> None:
    """Export the best streaming model of `candidates`, if `selected` is not one or `directory` exists."""
    decode = next((decode for decode in candidates if decode.result["streaming"]), None)
    if decode and (directory.exists() or not selected.result["streaming"]):
        selection = _make_selection(experiment, decode, is_requested=False)
        previous = _load_selection(directory)
        if not (previous and _is_worse(selection, previous)):
            _export_model(decode, selection, directory)


def _make_selection(experiment: Experiment, decode: DecodeDirectory, is_requested: bool) -> ModelSelection:
    row = experiment.rows[decode]
    dev_hash = hash_values(sorted(decode.references.items()))
    return ModelSelection(row["system"], row["lm"], row["errors"], dev_hash, is_requested)


def _load_selection(model_directory: Path) -> ModelSelection | None:
    path = model_directory / _SELECTION_FILE
    return ModelSelection(**load_header(path)) if path.exists() else None


def _is_worse(selection: ModelSelection, previous: ModelSelection) -> bool:
    return selection.dev_hash == previous.dev_hash and selection.dev_errors > previous.dev_errors


def _export_model(decode: DecodeDirectory, selection: ModelSelection, output_directory: Path) -> None:
    """Write the model, graph, LMs and tuned parameters of `decode` as one model directory."""
    model_directory = decode.input_directories["model"]
    graph_directory = decode.input_directories["graph"]
    lm_directory = decode.input_directories["lm"]
    big_lm_directory = None if lm_directory == graph_directory else lm_directory
    tuned_parameters = {key: decode.result[key] for key in ("readout", "beams", "warps")}

    def write_outputs(staging_directory: Path) -> None:
        copy_model_files(model_directory, staging_directory)
        copy_model_files(graph_directory, staging_directory / GRAPH_DIRECTORY)
        if big_lm_directory:
            copy_model_files(big_lm_directory, staging_directory / BIG_LM_DIRECTORY)
        save_lang_g2p(Lang.load(graph_directory), staging_directory)
        header_path = staging_directory / "model.json"
        save_header(header_path, **(load_header(header_path) | tuned_parameters))
        save_header(staging_directory / _SELECTION_FILE, **selection._asdict())
        if (output_directory / GRAPH_DIRECTORY / "graph.json").exists():
            _keep_previous_model(output_directory)

    inputs = {"model": model_directory, "graph": graph_directory, "big_lm": big_lm_directory}
    settings = tuned_parameters | {"selection": selection._asdict()}
    run_step("export_model", output_directory, write_outputs, inputs, settings, standalone=True)


def _keep_previous_model(model_directory: Path) -> None:
    """Copy `model_directory`, which is about to be replaced, to a sibling with the suffix `.previous`."""

    def write_outputs(staging_directory: Path) -> None:
        for directory in list_component_directories(model_directory):
            copy_model_files(directory, staging_directory / directory.relative_to(model_directory))

    # The caller holds the model's lock, so the model is keyed by its hash and is not an input.
    settings = {"model": hash_contents(model_directory)}
    output_directory = model_directory.with_name(f"{model_directory.name}.previous")
    run_step("keep_previous_model", output_directory, write_outputs, {}, settings, standalone=True)
