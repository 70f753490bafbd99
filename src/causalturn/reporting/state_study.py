"""The results of the state study: their record, and their tables, curves, HTML page and Markdown."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from causalturn.core.state_policy import StateName
from causalturn.evaluation.measures import Measure
from causalturn.reporting.figures import COLORS, create_panels
from causalturn.reporting.html import encode_image_uri, write_page
from causalturn.reporting.markdown import format_tables_markdown
from causalturn.reporting.tables import Cell, Table, format_number_cell, format_set_title
from causalturn.utils.files import write_bytes
from causalturn.utils.records import Record

#: The files that `write_state_report` writes.
REPORT_FILES = ("report.html", "results.md")
#: (x, WER) pairs. For a binned variable, x is the bin's lower edge.
Curve = list[tuple[float, float]]

_MEASURE_HEADERS = {
    "overall": "WER %",
    "first_word": "First word %",
    "after_long_pause": "After 5.6 s or more %",
    "after_short_turn": "After 1 or 2 words %",
}
_CURVE_LABELS = {
    "first_words": "First n words",
    "pause": "Preceding silence (s)",
    "previous_words": "Words in the previous turn",
}


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Significance(_Result):
    """Paired tests of two policies. A p-value is two-sided, and None if the differences have no variance."""

    turns: int
    speakers: int
    mapsswe: float | None
    wilcoxon: float | None


class SetResult(_Result):
    """One model's results on one set, with one source of turn boundaries and one look-ahead."""

    set: str
    #: "reference" or "silero".
    turns: str
    look_ahead_ms: int
    synthetic: bool
    #: The WER measures of each policy, by key. A measure is None if no turn qualifies for it.
    policies: dict[StateName, dict[str, Measure | None]]
    curves: dict[StateName, dict[str, Curve]]
    fresh_against_rollback: Significance


class ModelResult(_Result):
    #: The rollback threshold with the fewest errors on dev.
    k: int
    #: The error count on dev, by k.
    dev_errors: dict[int, int]
    state_bytes: int
    rows: list[SetResult]


class StateStudy(Record):
    """The content of `states.json`. A field's alias is its stored key."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    KIND = "states"

    #: A hash of the settings, the models and the sources.
    fingerprint: str = Field(validation_alias="settings", serialization_alias="settings")
    normalizer: str = Field(validation_alias="normaliser", serialization_alias="normaliser")
    models: dict[str, ModelResult]


def _format_measure(measure: Measure | None) -> Cell:
    return format_number_cell(measure.value, measure.interval, "percent") if measure else Cell("-")


def _get_primary_rows(model: ModelResult) -> list[SetResult]:
    return [row for row in model.rows if row.look_ahead_ms == model.rows[0].look_ahead_ms]


def _format_title(model_name: str, row: SetResult) -> str:
    return f"{model_name}: {format_set_title(row.set, row.synthetic)}, {row.turns} turns"


def _build_policy_table(model_name: str, model: ModelResult, row: SetResult) -> Table:
    tests = row.fresh_against_rollback
    mapsswe, wilcoxon = ("-" if p_value is None else f"{p_value:.2g}" for p_value in (tests.mapsswe, tests.wilcoxon))
    fresh_measures = [row.policies["fresh"][key] for key in _MEASURE_HEADERS]
    word_counts = ", ".join(str(measure.out_of if measure else 0) for measure in fresh_measures)
    note = (
        f"{row.look_ahead_ms} ms of look-ahead, k = {model.k} from dev, a state of {model.state_bytes / 1e6:.2f} MB. "
        f"Reference words by column: {word_counts}. Fresh against rollback: MAPSSWE p = {mapsswe} over {tests.turns} "
        f"turns, Wilcoxon p = {wilcoxon} over {tests.speakers} speakers."
    )
    cells = [
        [Cell(policy), *(_format_measure(measures[key]) for key in _MEASURE_HEADERS)]
        for policy, measures in row.policies.items()
    ]
    return Table(_format_title(model_name, row), note, ["State", *_MEASURE_HEADERS.values()], cells)


def _build_look_ahead_table(model_name: str, model: ModelResult) -> Table:
    rows = [row for row in model.rows if row.turns == model.rows[0].turns]
    cells = [
        [
            Cell(format_set_title(row.set, row.synthetic)),
            Cell(f"{row.look_ahead_ms} ms"),
            *(
                Cell(" / ".join(_format_measure(measures[key]).value for key in ("overall", "first_word")))
                for measures in row.policies.values()
            ),
        ]
        for row in sorted(rows, key=lambda row: (row.set, row.look_ahead_ms))
    ]
    note = f"Overall / first-word WER in %, on {rows[0].turns} turns."
    return Table(f"{model_name}: look-aheads", note, ["Set", "Look-ahead", *rows[0].policies], cells, 2)


def build_state_tables(study: StateStudy) -> list[Table]:
    """Return, for each model, one table per set and source of turns, and then a table of look-aheads."""
    tables = []
    for name, model in study.models.items():
        tables += [_build_policy_table(name, model, row) for row in _get_primary_rows(model)]
        tables.append(_build_look_ahead_table(name, model))
    return tables


def _plot_curves(row: SetResult) -> str:
    with create_panels([""] * len(_CURVE_LABELS), columns=3, size=(3.4, 2.6)) as panels:
        for axes, (key, label) in zip(panels.axes, _CURVE_LABELS.items(), strict=True):
            for color, (policy, curves) in zip(COLORS, row.curves.items(), strict=False):
                points = curves[key]
                axes.plot([x for x, _ in points], [100 * wer for _, wer in points], ".-", color=color, label=policy)
            axes.set(xlabel=label, ylabel="WER %")
    return panels.svg


def write_state_report(directory: Path, study: StateStudy) -> None:
    """Write the `REPORT_FILES` of `study` to `directory`."""
    tables = build_state_tables(study)
    preface = f"Test turns. Intervals are 95% bootstraps over turns. WER normalizer: {study.normalizer}."
    curves = [
        (_format_title(name, row), encode_image_uri(_plot_curves(row)))
        for name, model in study.models.items()
        for row in _get_primary_rows(model)
    ]
    html_name, markdown_name = REPORT_FILES
    write_page(directory / html_name, "states.html", preface=preface, tables=tables, curves=curves)
    write_bytes(directory / markdown_name, format_tables_markdown(preface, tables).encode())
