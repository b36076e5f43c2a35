"""Rendering of the report as one self-contained HTML page, without scripts or network requests."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from hybrid.evaluation.report import charts
from hybrid.evaluation.report.comparison import SystemComparison
from hybrid.evaluation.results_table import CONTAMINATION_LABELS


def render_report(comparisons: Sequence[SystemComparison], timings: Sequence[Mapping[str, Any]] = ()) -> str:
    """Return the HTML page with one section for each of `comparisons`. `timings` is as in timings.json."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hybrid.evaluation.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    systems_by_model = {
        system.metadata["model"]: system
        for comparison in comparisons
        for system in comparison.systems
        if system.learning_curves
    }
    return environment.get_template("page.html").render(
        comparisons=comparisons,
        systems_by_model=systems_by_model,
        timings=timings,
        charts=charts,
        contamination_labels=CONTAMINATION_LABELS,
    )
