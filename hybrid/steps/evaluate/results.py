"""The final recipe step, which writes results.json, timings.json, report.html and the best model."""

import logging
from pathlib import Path
from typing import Annotated

from hybrid.core.atomic_write import write_json
from hybrid.core.errors import HybridError
from hybrid.decoding.decode_directory import DIAGNOSIS_DIRECTORY, ROBUSTNESS_DIRECTORY, DecodeDirectory
from hybrid.evaluation.experiment import Experiment, select_best_per_family
from hybrid.evaluation.report.comparison import SystemComparison, SystemResult
from hybrid.evaluation.report.load_comparison import build_comparison, load_system_result
from hybrid.evaluation.results_table import print_results
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_manifest import hash_contents
from hybrid.steps.evaluate.error_analysis import analyze_errors
from hybrid.steps.evaluate.model_export import BEST_SYSTEM, export_models

log = logging.getLogger(__name__)


def collect_results(
    work_directory: Annotated[Path, "a recipe's work directory"],
    *,
    system: Annotated[str | None, f"the system for model/, such as dnn_lfmmi, or {BEST_SYSTEM}"] = None,
    unfinished: Annotated[bool, "the run was interrupted, so leave model/ as it is"] = False,
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Write the result files and the report, print the results table, and export a model.

    `export_models` describes `system`.
    """
    experiment = Experiment(work_directory)
    if not experiment.timings:
        return
    ranking = experiment.dev_ranking
    exportable_ranking = [decode for decode in ranking if decode.is_reproducible_per_utterance]
    analyzed_decodes = _analyze_best_systems(experiment, exportable_ranking, device)
    _write_reports(work_directory, experiment, analyzed_decodes)

    if experiment.rows:
        print_results(list(experiment.rows.values()))
    if ranking:
        row = experiment.rows[ranking[0]]
        print(f"Best on dev: {row['system']}, LM {row['lm']}. See {work_directory / 'report.html'}")
    if not unfinished:
        export_models(experiment, work_directory, system)


def _analyze_best_systems(
    experiment: Experiment, ranking: list[DecodeDirectory], device: DeviceOptions
) -> list[DecodeDirectory]:
    """Analyze the non-dev errors of each family's best system in `ranking`. Return the analyzed decodes."""
    analyzed_decodes = []
    for decode in experiment.find_decodes_on_all_sets(select_best_per_family(ranking)):
        if experiment.rows[decode]["set"] == "dev":
            continue
        try:
            analyze_errors(decode.path, device=device)
        except HybridError as error:
            log.warning("the report omits the error analysis of %s: %s", decode.path, error)
        else:
            analyzed_decodes.append(decode)
    return analyzed_decodes


def _build_comparisons(
    experiment: Experiment, analyzed_decodes: list[DecodeDirectory]
) -> list[SystemComparison]:
    """Return one comparison per data set, with the test sets first."""
    best_decodes = experiment.find_decodes_on_all_sets(select_best_per_family(experiment.dev_ranking))
    systems_by_set: dict[str, dict[DecodeDirectory, SystemResult]] = {}
    for decode, row in experiment.rows.items():
        systems_by_set.setdefault(row["set"], {})[decode] = load_system_result(decode, row)
    set_names = sorted(systems_by_set, key=lambda name: (name == "dev_part", name == "dev"))
    return [
        build_comparison(name, systems_by_set[name], best_decodes + analyzed_decodes) for name in set_names
    ]


def _write_reports(
    work_directory: Path, experiment: Experiment, analyzed_decodes: list[DecodeDirectory]
) -> None:
    """Write results.json, timings.json and report.html to `work_directory`, unless they are up to date."""
    tables = {"results.json": list(experiment.rows.values()), "timings.json": experiment.timings}

    def write_outputs(staging_directory: Path) -> None:
        from hybrid.evaluation.report.html import render_report

        for file_name, table in tables.items():
            write_json(staging_directory / file_name, table)
        page = render_report(_build_comparisons(experiment, analyzed_decodes), experiment.timings)
        (staging_directory / "report.html").write_text(page, encoding="utf-8")

    input_directories = [decode.path for decode in experiment.rows]
    input_directories += [decode.path / DIAGNOSIS_DIRECTORY for decode in analyzed_decodes]
    robustness_directories = [decode.path / ROBUSTNESS_DIRECTORY for decode in experiment.rows]
    input_directories += [directory for directory in robustness_directories if directory.exists()]
    input_hashes = [hash_contents(directory) for directory in input_directories]
    run_step("results", work_directory, write_outputs, {}, {"tables": tables, "decodes": input_hashes})
