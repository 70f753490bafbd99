"""Multi-panel SVG figures, and the plot of cut-off rate against delay."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from causalturn.evaluation.results import Metrics, SetResult
from causalturn.reporting.tables import format_set_title

COLORS = ("#c0392b", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#6b4c9a", "#8c6d31")
_CONTROL_COLOR = "#777777"
_MIN_DELAY_AXIS_SECONDS = 2.0
_LEGEND_HEIGHT_INCHES = 0.8


@dataclass
class PanelFigure:
    axes: list[Axes]
    #: Set when the `create_panels` block exits.
    svg: str = ""


@contextmanager
def create_panels(
    titles: Sequence[str], columns: int, size: tuple[float, float], min_width: float = 4.5
) -> Iterator[PanelFigure]:
    """Yield a figure with a panel for each of `titles`, in at most `columns` columns.

    `size` is a panel's width and height, and `min_width` is the figure's, in inches. The labels in the first panel
    form the legend.
    """
    with matplotlib.rc_context(
        {"svg.hashsalt": "causalturn", "svg.fonttype": "none", "font.size": 9, "text.parse_math": False}
    ):
        column_count = min(columns, len(titles))
        row_count = math.ceil(len(titles) / column_count)
        width, height = max(min_width, size[0] * column_count), size[1] * row_count + _LEGEND_HEIGHT_INCHES
        figure = Figure((width, height), layout="constrained")
        panels = PanelFigure(
            [figure.add_subplot(row_count, column_count, index, title=title) for index, title in enumerate(titles, 1)]
        )
        for axes in panels.axes:
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        yield panels
        handles, labels = panels.axes[0].get_legend_handles_labels()
        if handles:
            figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        panels.svg = svg.getvalue()


def plot_trade_off(metrics: Metrics) -> str | None:
    """Return an SVG with a panel for each set that has curves and pauses, or None if there is no such set."""
    sets = {name: result for name, result in metrics.sets.items() if result.curves and result.adapter_row.counts.pauses}
    if not sets:
        return None
    titles = [format_set_title(name, result.synthetic, result.model_transcribed) for name, result in sets.items()]
    adapter_delays = [
        point.mean_delay or 0
        for result in sets.values()
        for point in (result.adapter_row, *result.curves.get(metrics.adapter.name, ()))
    ]
    max_delay = max(_MIN_DELAY_AXIS_SECONDS, 1.05 * max(adapter_delays))
    with create_panels(titles, columns=3, size=(3.7, 3.3), min_width=6.5) as panels:
        for axes, result in zip(panels.axes, sets.values(), strict=True):
            _draw_trade_off(axes, result, max_delay, metrics.max_false_fires_per_min)
    return panels.svg


def _draw_trade_off(axes: Axes, result: SetResult, max_delay: float, max_false_fires: float) -> None:
    for index, row in enumerate(result.primary_rows):
        color = _CONTROL_COLOR if row.control else COLORS[index % len(COLORS)]
        curve = sorted((point.mean_delay or 0, point.cutoff_rate or 0) for point in result.curves.get(row.system, ()))
        line_width, zorder = (2.2, 3) if row is result.adapter_row else (1, 2)
        axes.plot([x for x, _ in curve], [y for _, y in curve], ".-", color=color, lw=line_width, ms=3)
        delay, label = row.mean_delay or 0, row.system
        if (row.false_fires_per_min or 0) > max_false_fires:
            label += " (fires in speech)"
        elif delay > max_delay:
            label += " (off the scale)"
        axes.plot(delay, row.cutoff_rate or 0, "x" if row.control else "o", color=color, label=label, zorder=zorder)
    axes.set(xlabel="Mean delay (s)", ylabel="Pauses cut off", xlim=(0, max_delay), ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
