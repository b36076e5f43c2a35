"""The charts of the HTML report, rendered as inline SVG."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from hybrid.evaluation.report.comparison import SystemComparison, SystemResult

_FAMILY_COLORS = {"gmm": "#7a8594", "hybrid": "#1f6fc5", "end_to_end": "#d9730d"}
_CURVE_COLUMN_COUNT = 4
_SPECTROGRAM_DYNAMIC_RANGE = 14  # in natural-log energy, about 61 dB
_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # keep text as text, because the browser has fonts for all writing systems
    "svg.hashsalt": "hybrid",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _render_svg(size_inches: tuple[float, float], draw_figure: Callable[[Figure], None]) -> Markup:
    """Return the `<svg>` element of a figure that `draw_figure` fills. The output is deterministic."""
    buffer = io.StringIO()
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(size_inches, layout="constrained")
        draw_figure(figure)
        empty_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=100, metadata=empty_metadata)
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])


def plot_error_rate_vs_speed(comparison: SystemComparison) -> Markup:
    """Plot each system's error rate and confidence interval against 1 / RTF, labeled with its table row."""

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        for index, system in enumerate(comparison.systems):
            if system.metadata.get("rtf"):
                speed = 1 / system.metadata["rtf"]
                error_rate, low, high = comparison.bootstrap.estimate_error_rate(index)
                color = _FAMILY_COLORS[system.family]
                axes.plot([speed, speed], [low, high], color=color, alpha=0.4)
                axes.plot(speed, error_rate, "o", color=color, markersize=14)
                axes.text(speed, error_rate, str(index + 1), color="white", ha="center", va="center_baseline")
        axes.set(xscale="log", xlabel="times real time, on one core", ylabel=f"{comparison.metric_name}, %")
        axes.set_ylim(bottom=0)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))

    return _render_svg((10, 3.4), draw_figure)


def plot_learning_curves(systems_by_model: Mapping[str, SystemResult]) -> Markup:
    """Plot train and dev loss by epoch. Each model has its own subplot, as different losses don't compare."""
    row_count = math.ceil(len(systems_by_model) / _CURVE_COLUMN_COUNT)

    def draw_figure(figure: Figure) -> None:
        for position, (model_name, system) in enumerate(systems_by_model.items(), 1):
            axes = figure.add_subplot(
                row_count, _CURVE_COLUMN_COUNT, position, title=model_name, xlabel="epoch"
            )
            color = _FAMILY_COLORS[system.family]
            for split, line_style in (("train", "--"), ("dev", "-")):
                losses = system.learning_curves[split]
                axes.plot(range(1, len(losses) + 1), losses, line_style, color=color, label=split)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        figure.axes[0].legend(frameon=False)

    return _render_svg((10, 2.1 * row_count), draw_figure)


def plot_aligned_spectrogram(plot_data: Mapping[str, Any]) -> Markup:
    """Plot a spectrogram above its phone and word alignment.

    `plot_data` is the `picture` entry of causes.json, with an added `spectrogram` of shape (time, bins).
    """
    duration_s = plot_data["extent"][1]
    log_energies = plot_data["spectrogram"].T

    def draw_tier(
        axes: Axes, spans: Sequence[Sequence[Any]], bottom: float, font_size: int, rotation: int
    ) -> None:
        for label, start_s, end_s in spans:
            if start_s < duration_s:
                center_s = (start_s + min(end_s, duration_s)) / 2
                axes.text(
                    center_s, bottom + 0.5, label, ha="center", va="center", size=font_size, rotation=rotation
                )
                axes.vlines([start_s, end_s], bottom, bottom + 1, color="#b8c0cc", linewidth=0.6)

    def draw_figure(figure: Figure) -> None:
        spectrogram_axes, alignment_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        spectrogram_axes.imshow(
            log_energies,
            origin="lower",
            aspect="auto",
            extent=plot_data["extent"],
            cmap="Greys",
            vmin=log_energies.max() - _SPECTROGRAM_DYNAMIC_RANGE,
            interpolation="none",
        )
        spectrogram_axes.set(ylabel="kHz")
        draw_tier(alignment_axes, plot_data["phones"], bottom=1, font_size=7, rotation=90)
        draw_tier(alignment_axes, plot_data["words"], bottom=0, font_size=9, rotation=0)
        alignment_axes.set(xlim=(0, duration_s), ylim=(0, 2), yticks=[], xlabel="seconds")

    return _render_svg((10, 3.6), draw_figure)
