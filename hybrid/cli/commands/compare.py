"""`hybrid compare`: significance tests between hypothesis files, decode directories or experiments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from hybrid.cli.commands.score import read_hypotheses, read_references
from hybrid.core.atomic_write import write_atomically
from hybrid.core.errors import FileError, HybridError
from hybrid.evaluation.report.comparison import SystemComparison, SystemResult

_REPORT_TITLE = "<title>hybrid: results</title>"


def compare_systems(
    *systems: Annotated[
        Path, "a reference file, then hypothesis files or decode directories; or decode and work directories"
    ],
    html: Annotated[Path | None, "also write an HTML report to this file"] = None,
) -> None:
    """Print the WER of each of `systems`, and its difference from the baseline with a 95% interval."""
    if html and html.exists() and _REPORT_TITLE.encode() not in html.read_bytes():
        raise FileError(
            html, None, "the file exists and is not a hybrid report. Move it, or specify another --html."
        )
    if systems[0].is_dir():
        comparisons = _compare_directories(systems)
    else:
        comparisons = [_compare_files(systems[0], systems[1:])]
    for comparison in comparisons:
        if len(comparisons) > 1:
            print(f"{comparison.name}:")
        _print_comparison(comparison)
    if html:
        from hybrid.evaluation.report.html import render_report

        with write_atomically(html) as temporary_path:
            temporary_path.write_text(render_report(comparisons), encoding="utf-8")


def _print_comparison(comparison: SystemComparison) -> None:
    """Print each system's WER and its difference from the baseline, the first of `detailed_indices`."""
    for index, system in enumerate(comparison.systems):
        print(comparison.error_rates[index].words.format_line("WER"), system.name)
        baseline_index = comparison.detailed_indices[0]
        if index != baseline_index:
            difference = comparison.bootstrap.estimate_difference(baseline_index, index)
            print(
                f"WER changes by {difference.estimate:+.2f}; "
                f"95% interval {difference.low:+.2f} to {difference.high:+.2f}"
            )


def _compare_files(reference_file: Path, hypothesis_paths: Sequence[Path]) -> SystemComparison:
    """Compare `hypothesis_paths`, which are files or decode directories, against `reference_file`."""
    references = read_references(reference_file)
    if not hypothesis_paths:
        raise HybridError(
            f"{reference_file} is the reference file. Specify at least one hypothesis file after it."
        )
    systems = []
    for path in hypothesis_paths:
        hypothesis_file = path / "hyp.txt" if path.is_dir() else path
        systems.append(SystemResult(str(path), read_hypotheses(hypothesis_file, references)))
    return SystemComparison(str(reference_file), references.parse_transcripts(), systems, range(len(systems)))


def _compare_directories(directories: Sequence[Path]) -> list[SystemComparison]:
    """Return one comparison for each set of references in the decode or work `directories`.

    Each decode directory, and each work directory's best system on dev, is reported in detail.
    """
    from hybrid.decoding.decode_directory import DecodeDirectory
    from hybrid.evaluation.experiment import Experiment, make_result_row
    from hybrid.evaluation.report.load_comparison import build_comparison, load_system_result

    systems_by_references: dict[frozenset, dict[DecodeDirectory, SystemResult]] = {}
    detailed_decodes = []
    for directory in directories:
        if (directory / "exp").is_dir():
            experiment = Experiment(directory)
            rows = experiment.rows
            detailed_decodes += experiment.find_decodes_on_all_sets(experiment.dev_ranking[:1])
        else:
            decode = DecodeDirectory(directory)
            rows = {}
            if decode.result["score"]:
                rows[decode] = make_result_row(decode, decode.input_directories["model"].parent)
            detailed_decodes.append(decode)
        if not rows:
            raise FileError(
                directory, None, "the directory has no scored result. Decode data that has transcripts."
            )
        name_prefix = f"{directory}: " if len(directories) > 1 else ""
        for decode, row in rows.items():
            systems = systems_by_references.setdefault(frozenset(decode.references.items()), {})
            systems[decode] = load_system_result(decode, row, name_prefix)
    if len(directories) > 1 and all(len(systems) == 1 for systems in systems_by_references.values()):
        raise HybridError(
            "no two of these have the same references. Specify a reference file as the first argument."
        )
    comparisons = []
    for systems in systems_by_references.values():
        set_name = next(iter(systems.values())).metadata["set"]
        comparisons.append(build_comparison(set_name, systems, detailed_decodes))
    return comparisons
