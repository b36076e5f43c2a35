"""Loading of the report's data from decode directories."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hybrid.core.serialization import load_header, memory_map_array
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.decoding.decode_directory import (
    DIAGNOSIS_DIRECTORY,
    HYPOTHESES_FILE,
    ROBUSTNESS_DIRECTORY,
    ROBUSTNESS_TABLE_FILE,
    DecodeDirectory,
)
from hybrid.evaluation.experiment import ResultRow
from hybrid.evaluation.report.comparison import SystemComparison, SystemResult
from hybrid.evaluation.report.robustness_table import RobustnessTable
from hybrid.execution.step_manifest import find_stale_step
from hybrid.model.asr_model import CURVES_FILE


def _is_up_to_date(step_directory: Path) -> bool:
    return step_directory.exists() and not find_stale_step(step_directory.resolve())


def _load_error_analysis(directory: Path) -> dict[str, Any]:
    """Return the output of `hybrid diagnose` in `directory`, or {} if it is missing or stale."""
    if not _is_up_to_date(directory):
        return {}
    error_analysis = load_header(directory / "causes.json")
    if error_analysis["picture"]:
        error_analysis["picture"]["spectrogram"] = memory_map_array(directory / "spectrogram.npy")
    return error_analysis


def _load_robustness_table(directory: Path) -> RobustnessTable | None:
    """Return the output of `hybrid robustness` in `directory`, or None if it is missing or stale."""
    if not _is_up_to_date(directory):
        return None
    return RobustnessTable(load_header(directory / ROBUSTNESS_TABLE_FILE)["cells"])


def load_system_result(decode: DecodeDirectory, row: ResultRow, name_prefix: str = "") -> SystemResult:
    """Load the hypotheses and analyses of `decode`, whose results.json entry is `row`.

    `name_prefix` is prepended to the system and model names, to distinguish work directories.
    """
    curves_file = decode.input_directories["model"] / CURVES_FILE
    return SystemResult(
        name=f"{name_prefix}{row['system']}, LM {row['lm']}",
        hypotheses=KaldiTextTable(decode.path / HYPOTHESES_FILE).parse_transcripts(),
        metadata=row | {"model": name_prefix + row["model"]},
        learning_curves=load_header(curves_file) if curves_file.exists() else {},
        error_analysis=_load_error_analysis(decode.path / DIAGNOSIS_DIRECTORY),
        robustness_table=_load_robustness_table(decode.path / ROBUSTNESS_DIRECTORY),
    )


def build_comparison(
    name: str, systems: Mapping[DecodeDirectory, SystemResult], detailed_decodes: Sequence[DecodeDirectory]
) -> SystemComparison:
    """Return the comparison of `systems`, which must all be decodes of the data set `name`.

    Systems in `detailed_decodes` get error breakdowns, and the first of them is the baseline. If there is
    none, the first of `systems` is used.
    """
    decodes = list(systems)
    detailed_indices = [
        decodes.index(decode) for decode in dict.fromkeys(detailed_decodes) if decode in systems
    ]
    # By Kaldi's convention, a speaker id that equals the utterance id means that the speaker is unknown.
    speakers = {
        utterance_id: speaker
        for utterance_id, speaker in decodes[0].speakers.items()
        if speaker != utterance_id
    }
    return SystemComparison(
        name=name,
        references=decodes[0].references,
        systems=list(systems.values()),
        detailed_indices=detailed_indices or [0],
        speakers=speakers,
        durations_s=decodes[0].durations_s,
    )
