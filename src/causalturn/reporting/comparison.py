"""The report of a comparison of compositions."""

from collections.abc import Mapping
from pathlib import Path

from causalturn.evaluation.results import Comparison, DifferenceEstimate, SeedEstimate
from causalturn.reporting.comparison_verdict import build_comparison_verdict
from causalturn.reporting.html import encode_image_uri, write_page
from causalturn.reporting.markdown import format_tables_markdown, format_verdict
from causalturn.reporting.tables import (
    METRIC_COLUMNS,
    Cell,
    Column,
    Table,
    format_number_cell,
    format_sample_size,
    format_set_title,
)
from causalturn.reporting.training_figures import (
    plot_accuracy_plane,
    plot_accuracy_trajectories,
    plot_end_probabilities,
)
from causalturn.utils.files import write_bytes

_TRAINING_COLUMNS = {
    "fire_accuracy": Column("Fire accuracy %", "percent"),
    "hold_accuracy": Column("Hold accuracy %", "percent"),
    "flips": Column("Mode flips", ".1f"),
    "correlation": Column("Correlation", ".2f"),
    "swinging": Column("Oscillating examples %", "percent"),
}
_CLIP_COLUMNS = {
    "clip_recall": Column("Clip recall %", "percent"),
    "appended_recall": Column("With 1 s added %", "percent"),
    "mid_speech_fires": Column("Fires halfway %", "percent"),
    "silence_markers": Column("Markers on silence %", "percent"),
    "errors_per_turn": Column("Replay errors per turn", ".2f"),
}


def build_comparison_tables(comparison: Comparison) -> list[Table]:
    """Return the tables of training, clips and paired differences, and a replay table for each set and condition."""
    training_table = Table(
        "Audit and training",
        "The audit tests that found a leak before training, then the last snapshot and the oscillation test on each "
        "composition's holdout. A forecast head's own snapshots are scored on the dev stops, and a composition with "
        "call_stop on those examples of its holdout alone.",
        ["Composition", "Leaks", *_get_headers(_TRAINING_COLUMNS)],
        [
            [Cell(name), Cell(", ".join(result.leaks) or "none"), *_format_cells(result.figures, _TRAINING_COLUMNS)]
            for name, result in comparison.compositions.items()
        ],
        label_count=2,
    )
    clip_table = Table(
        "Clips against replay",
        "Test turns as clips that stop at their last word, and the same turns replayed as streams. A replay error is "
        "a turn that the model did not end in time, or any other end. A rank is one more than the number of "
        "compositions that are clearly better.",
        ["Composition", *_get_headers(_CLIP_COLUMNS), "Clip rank", "Replay rank"],
        [
            [
                Cell(name),
                *_format_cells(result.figures, _CLIP_COLUMNS),
                *(Cell(str(rank or "-")) for rank in (result.clip_rank, result.replay_rank)),
            ]
            for name, result in comparison.compositions.items()
        ],
    )
    replay_tables = (
        _build_replay_table(comparison, set_name, condition)
        for set_name, test_set in comparison.sets.items()
        for condition in test_set.counts
    )
    difference_tables = [_build_difference_table(comparison)] if comparison.differences else []
    return [training_table, clip_table, *difference_tables, *replay_tables]


def write_comparison(directory: Path, comparison: Comparison) -> None:
    """Write report.html and results.md to `directory`."""
    preface, tables = _format_preface(comparison), build_comparison_tables(comparison)
    verdict = build_comparison_verdict(comparison)
    # A run that did not train its adapter has no training history.
    histories = {name: result.histories for name, result in comparison.compositions.items() if result.histories}
    write_page(
        directory / "report.html",
        "comparison.html",
        name=directory.resolve().name,
        preface=preface,
        verdict=verdict,
        tables=tables,
        trajectory_image=histories and encode_image_uri(plot_accuracy_trajectories(histories)),
        accuracy_plane_image=histories and encode_image_uri(plot_accuracy_plane(histories)),
        probability_image=histories and encode_image_uri(plot_end_probabilities(histories)),
        runs=[(name, seed) for name in comparison.compositions for seed in comparison.seeds],
    )
    markdown = format_tables_markdown(f"{format_verdict(verdict)}\n\n{preface}", tables)
    write_bytes(directory / "results.md", markdown.encode())


def _build_difference_table(comparison: Comparison) -> Table:
    columns = {
        name: (_CLIP_COLUMNS | METRIC_COLUMNS)[name] for name in ("errors_per_turn", "cutoff_rate", "mean_delay")
    }
    return Table(
        "Paired differences",
        "The first composition minus the second, on all sets under the first condition. Each 95% interval covers "
        "seeds and recordings, and is not adjusted for the number of pairs.",
        ["First", "Second", *_get_headers(columns)],
        [[Cell(pair.first), Cell(pair.second), *_format_cells(dict(pair), columns)] for pair in comparison.differences],
        label_count=2,
    )


def _build_replay_table(comparison: Comparison, set_name: str, condition: str) -> Table:
    test_set = comparison.sets[set_name]
    estimates = {name: result.replay[set_name][condition] for name, result in comparison.compositions.items()}
    columns = {metric: METRIC_COLUMNS[metric] for metric in next(iter(estimates.values()))}
    return Table(
        f"Replay: {format_set_title(set_name, test_set.synthetic)}, {comparison.conditions[condition]}",
        f"Test: {format_sample_size(test_set.counts[condition])}.",
        ["Composition", *_get_headers(columns)],
        [[Cell(name), *_format_cells(entry, columns)] for name, entry in estimates.items()],
    )


def _get_headers(columns: Mapping[str, Column]) -> list[str]:
    return [column.header for column in columns.values()]


def _format_cells(
    estimates: Mapping[str, SeedEstimate | DifferenceEstimate], columns: Mapping[str, Column]
) -> list[Cell]:
    return [
        format_number_cell(estimate.value, estimate.interval, column.number_format)
        if (estimate := estimates.get(key))
        else Cell("-")
        for key, column in columns.items()
    ]


def _format_preface(comparison: Comparison) -> str:
    speech = ", with synthetic speech in their training" if comparison.synthetic else ""
    method = (
        f"Figures are means over {len(comparison.seeds)} seeds. An interval covers both Student's 95% interval over "
        "the seeds and their mean interval on the test set."
        if len(comparison.seeds) > 1
        else "There is one seed, so the 95% intervals cover only the sampling of the test set."
    )
    return f"Adapters for {comparison.base}{speech}. {method}"
