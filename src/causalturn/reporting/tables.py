"""The table model that HTML, Markdown and the terminal all render, and the formatting of its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from causalturn.evaluation.results import Counts, Estimates

#: Cut-off rates on fewer pauses are too uncertain to compare.
MIN_COMPARABLE_PAUSES = 200

NumberFormat = Literal["percent", ".1f", ".2f", ".3f"]


class Column(NamedTuple):
    header: str
    number_format: NumberFormat


METRIC_COLUMNS = {
    "cutoff_rate": Column("Cut-offs %", "percent"),
    "mean_delay": Column("Mean delay s", ".2f"),
    "recall": Column("Recall %", "percent"),
    "model_recall": Column("By model %", "percent"),
    "latency_p50": Column("P50 s", ".2f"),
    "latency_p95": Column("P95 s", ".2f"),
    "false_fires_per_min": Column("False /min", ".1f"),
    "resume_rate": Column("Resume %", "percent"),
    "wer": Column("WER %", "percent"),
    "first_word_wer": Column("First word %", "percent"),
}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} [{self.interval}]" if self.interval else self.value


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    headers: list[str]
    rows: list[list[Cell]]
    #: The number of leading columns that label a row. They are left-aligned.
    label_count: int = 1


def format_number_cell(
    value: float | None, interval: Sequence[float] | None, number_format: NumberFormat, signed: bool = False
) -> Cell:
    """Format `value`, or "-" if it is None, with its `interval`. If `signed`, positive numbers get a plus sign."""
    scale, specification = (100, ".1f") if number_format == "percent" else (1, number_format)

    def format_number(number: float) -> str:
        return f"{scale * number:{'+' if signed else ''}z{specification}}"

    return Cell("-") if value is None else Cell(format_number(value), ", ".join(map(format_number, interval or ())))


def format_metric_cell(estimates: Estimates | None, metric: str, signed: bool = False) -> Cell:
    """Format the field `metric` of `estimates` with its interval."""
    if estimates is None:
        return Cell("-")
    number_format = METRIC_COLUMNS[metric].number_format
    return format_number_cell(getattr(estimates, metric), estimates.intervals[metric], number_format, signed)


def get_metric_headers(metrics: Sequence[str]) -> list[str]:
    return [METRIC_COLUMNS[metric].header for metric in metrics]


def format_setting(setting: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in setting.items()
    )


def format_set_title(name: str, synthetic: bool, model_transcribed: bool = False) -> str:
    return name + " (synthetic speech)" * synthetic + " (transcribed by a model)" * model_transcribed


def format_sample_size(counts: Counts) -> str:
    warning = "; too few pauses to compare cut-offs" if counts.pauses < MIN_COMPARABLE_PAUSES else ""
    return f"{counts.recordings} recordings, {counts.turn_ends} turn ends, {counts.pauses} pauses{warning}"
