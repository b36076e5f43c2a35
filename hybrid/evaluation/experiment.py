"""The results and step timings in a recipe's work directory."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hybrid.decoding.decode_directory import RESULT_FILE, DecodeDirectory
from hybrid.evaluation.contamination import ContaminationDetector
from hybrid.execution.step_manifest import (
    STEP_MANIFEST_NAME,
    StepManifest,
    find_stale_step,
    find_upstream_steps,
)

ResultRow = dict[str, Any]  # one entry of results.json

log = logging.getLogger(__name__)


class Experiment:
    """The up-to-date steps of a work directory, ordered by stage and start time.

    Attributes:
        rows: The results.json entry of each scored decode.
        timings: The entries of timings.json.
    """

    def __init__(self, work_directory: Path) -> None:
        steps = _load_up_to_date_steps(work_directory)
        decodes = [
            DecodeDirectory(directory) for directory, manifest in steps if RESULT_FILE in manifest.files
        ]
        self.rows = {
            decode: make_result_row(decode, work_directory / "exp")
            for decode in decodes
            if decode.result["score"]
        }
        detector = ContaminationDetector(work_directory / "data")
        for decode, row in self.rows.items():
            row["contamination"] = detector.find_contamination(decode)
        self.timings = [
            {
                "stage": manifest.stage,
                "step": f"{manifest.step} {directory.relative_to(work_directory)}",
                "wall_s": manifest.wall_s,
                "cpu_s": manifest.cpu_s,
            }
            for directory, manifest in steps
            if manifest.step != "diagnose"
        ]

    @property
    def dev_ranking(self) -> list[DecodeDirectory]:
        """The dev decodes by increasing error count. Ties go to unadapted systems, then to the lower CER."""

        def get_sort_key(decode: DecodeDirectory) -> tuple[int, bool, float]:
            row = self.rows[decode]
            return row["errors"], row["adapted"], row["cer"]

        return sorted((decode for decode, row in self.rows.items() if row["set"] == "dev"), key=get_sort_key)

    def find_decodes_on_all_sets(self, decodes: Iterable[DecodeDirectory]) -> list[DecodeDirectory]:
        """Return the decodes of all data sets that have the same system and LM as one of `decodes`."""
        matches = []
        for decode in decodes:
            system = self.rows[decode]["system"]
            lm = self.rows[decode]["lm"]
            matches += [
                other for other, row in self.rows.items() if (row["system"], row["lm"]) == (system, lm)
            ]
        return matches


def _load_up_to_date_steps(work_directory: Path) -> list[tuple[Path, StepManifest]]:
    """Return the output directory and manifest of each step that is not stale. Warn about stale results."""
    directories = [
        manifest_file.parent
        for subdirectory in ("data", "exp")
        for manifest_file in (work_directory / subdirectory).rglob(STEP_MANIFEST_NAME)
    ]
    staleness_cache: dict[Path, Path | None] = {}
    stale_directories = {path for path in directories if find_stale_step(path.resolve(), staleness_cache)}
    stale_decodes = sorted(path for path in stale_directories if (path / RESULT_FILE).exists())
    if stale_decodes:
        log.warning("skipping %d stale results, such as %s.", len(stale_decodes), stale_decodes[0])
    steps = [(path, StepManifest.read(path)) for path in directories if path not in stale_directories]
    return sorted(steps, key=lambda step: (step[1].stage or 0, step[1].started))


def select_best_per_family(ranking: Iterable[DecodeDirectory]) -> list[DecodeDirectory]:
    """Return the first decode in `ranking` of each model family (GMM, hybrid, end-to-end)."""
    best_by_family: dict[str, DecodeDirectory] = {}
    for decode in ranking:
        best_by_family.setdefault(decode.result["family"], decode)
    return list(best_by_family.values())


def make_result_row(decode: DecodeDirectory, exp_directory: Path) -> ResultRow:
    """Return the results.json entry of a scored `decode`. Model names are relative to `exp_directory`."""
    result = decode.result
    model_directory = decode.input_directories["model"]
    model_name = os.path.relpath(model_directory, exp_directory.resolve()).replace(os.sep, "_")
    training_cpu_s = sum(manifest.cpu_s for manifest in find_upstream_steps(model_directory).values())
    scales = decode.scoring_parameters.weights._asdict() if decode.has_lattices else {}
    return {
        "system": f"{model_name}_adapted" if result.get("second_pass") else model_name,
        "family": result["family"],
        "set": decode.input_directories["data"].name,
        "lm": result["lm"],
        **result["score"],
        "rtf": round((result["lattice_cpu_s"] + result["reading_cpu_s"]) / result["audio_s"], 5),
        "adapted": result["adapted"],
        "streaming": result["streaming"],
        "pretrained": decode.is_pretrained,
        **scales,
        "parameters": result["parameters"],
        "failed": result["failed"],
        "audio_s": result["audio_s"],
        "model": model_name,
        "training_cpu_s": round(training_cpu_s, 1),
    }
