"""The tables of `causalturn score`. A run's report also has the table of operating points."""

from collections.abc import Sequence

from causalturn.evaluation.results import LogScore, OperatingPoint, UnreachedPoint
from causalturn.reporting.tables import (
    METRIC_COLUMNS,
    Cell,
    Table,
    format_metric_cell,
    format_sample_size,
    format_setting,
    get_metric_headers,
)

SUMMARY_METRICS = ("cutoff_rate", "mean_delay", "recall", "false_fires_per_min")


def build_log_table(score: LogScore) -> Table:
    """Return a row for each metric, with the paired difference if `score` has one."""
    headers = ["Metric", "Value"]
    rows = [[Cell(column.header), format_metric_cell(score, metric)] for metric, column in METRIC_COLUMNS.items()]
    if score.minus_other:
        headers.append("Minus the other log")
        for row, metric in zip(rows, METRIC_COLUMNS, strict=True):
            row.append(format_metric_cell(score.minus_other, metric, signed=True))
    counts = score.counts
    note = f"{format_sample_size(counts)}. {counts.duplicates} duplicate ends, {counts.silence_fires} in silence."
    return Table("Score", note, headers, rows)


def build_points_table(points: Sequence[OperatingPoint | UnreachedPoint]) -> Table:
    """Return a row for each of `points`."""
    rows = []
    for point in points:
        scores = point if isinstance(point, OperatingPoint) else None
        setting = format_setting(scores.setting) if scores else "not reached on dev"
        labels = map(Cell, (point.system or "", point.point, setting))
        rows.append([*labels, *(format_metric_cell(scores, metric) for metric in SUMMARY_METRICS)])
    note = (
        "Settings for a delay or cut-off target are selected on dev and measured on test, where they may miss the "
        "target. Other points are fixed by their names."
    )
    headers = ["System", "Point", "Setting", *get_metric_headers(SUMMARY_METRICS)]
    return Table("Operating points", note, headers, rows, label_count=3)
