"""The tables of a run's report."""

from collections import defaultdict
from collections.abc import Sequence

from causalturn.evaluation.measures import Measure
from causalturn.evaluation.results import PREVIOUS_ADAPTER_NAME, Metrics, SetResult, SystemResult
from causalturn.models.forecast_head import ForecastRecord
from causalturn.reporting.score_tables import SUMMARY_METRICS, build_points_table
from causalturn.reporting.tables import (
    METRIC_COLUMNS,
    Cell,
    Table,
    format_metric_cell,
    format_number_cell,
    format_sample_size,
    format_set_title,
    format_setting,
    get_metric_headers,
)
from causalturn.utils.statistics import compute_wilson_interval


def build_main_tables(metrics: Metrics, set_name: str) -> list[Table]:
    """Return a set's results under the first condition, and its comparison at the same delay."""
    return _drop_empty_tables(
        _build_primary_table(metrics, set_name), _build_same_delay_table(metrics, metrics.sets[set_name])
    )


def build_detail_tables(metrics: Metrics, set_name: str) -> list[Table]:
    """Return a set's paired differences, operating points and later conditions."""
    result = metrics.sets[set_name]
    return _drop_empty_tables(
        _build_difference_table(result), build_points_table(result.points), _build_conditions_table(metrics, result)
    )


def build_run_level_tables(metrics: Metrics) -> list[Table]:
    """Return the tables that belong to no one set: calibration, probes, the silence intervention and compute."""
    tables = [_build_calibration_table(metrics.forecast)] if metrics.forecast else []
    if metrics.probes:
        note = (
            f"On {metrics.probes.split} voices and names, through the live session at the adapter's policy. Offline "
            "WER is from one decode of each clip, under Whisper's English normalizer."
        )
        tables.append(_build_measure_table("Probes", note, metrics.probes.measures))
    note = (
        "Test turns in one decode each. A causal model writes no end marker before it receives silence, so a high "
        "first figure means that the model has learned where clips are cut."
    )
    tables.append(_build_measure_table("Silence-append intervention", note, metrics.clips))
    return _drop_empty_tables(*tables, _build_compute_table(metrics))


def _drop_empty_tables(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]


def _format_system_cell(row: SystemResult) -> Cell:
    return Cell(row.system + " (control)" * row.control)


def _build_primary_table(metrics: Metrics, set_name: str) -> Table:
    result = metrics.sets[set_name]
    title = format_set_title(set_name, result.synthetic, result.model_transcribed)
    return Table(
        f"{title}, {metrics.conditions[result.adapter_row.condition]}",
        f"Test: {format_sample_size(result.adapter_row.counts)}. {_describe_matching(metrics, result)}".strip(),
        ["System", *get_metric_headers(list(METRIC_COLUMNS))],
        [
            [_format_system_cell(row), *(format_metric_cell(row, metric) for metric in METRIC_COLUMNS)]
            for row in result.primary_rows
        ],
    )


def _describe_matching(metrics: Metrics, result: SetResult) -> str:
    """Say how the settings of the systems other than the adapter were selected."""
    if result.dev_recordings:
        data = "this set's dev data"
    elif metrics.has_dev_data:
        data = "the other sets' dev data"
    else:
        data = "this test data, which favors them"
    tuned_systems = [row.system for row in result.primary_rows[1:] if row.setting]
    # Version 1, which has no `policy_selection`, matched that adapter like any other system.
    has_previous_adapter = PREVIOUS_ADAPTER_NAME in tuned_systems and bool(metrics.adapter.policy_selection)
    variants = [system for system in tuned_systems if system.startswith(f"{metrics.adapter.name}, ")]
    sentences = [f"The adapter named {PREVIOUS_ADAPTER_NAME} uses its own policy."] if has_previous_adapter else []
    if len(tuned_systems) > len(variants) + has_previous_adapter:
        sentences.append(
            "Other systems use the setting with the fewest cut-offs within the adapter's mean delay, or else their "
            f"fastest one, on {data}."
        )
    if variants:
        sentences.append(
            "The adapter's rollback variant uses the adapter's policy, and the substantial_tokens with the lowest WER "
            f"on all {'dev' if metrics.has_dev_data else 'test'} data."
        )
    return " ".join(sentences)


def _build_same_delay_table(metrics: Metrics, result: SetResult) -> Table:
    metric_names = ("cutoff_rate", "mean_delay", "false_fires_per_min")
    rows = [
        [
            Cell(metrics.conditions[row.condition]),
            _format_system_cell(row),
            Cell(format_setting(row.setting)),
            *(format_metric_cell(row, metric) for metric in metric_names),
            format_metric_cell(row.minus_adapter, "cutoff_rate", signed=True),
        ]
        for adapter_row in result.adapter_rows
        if (baseline_rows := result.get_same_delay_rows(adapter_row.condition))
        for row in (adapter_row, *baseline_rows)
    ]
    note = (
        "Each baseline's lowest cut-off rate within the adapter's mean delay on test. Selecting on test favors the "
        "baselines; the adapter's policy is the same as above. Baselines with no setting that fast are omitted."
    )
    headers = ["Condition", "System", "Setting", *get_metric_headers(metric_names), "Cut-offs minus the adapter's"]
    return Table("At the same mean delay", note, headers, rows, label_count=3)


def _build_difference_table(result: SetResult) -> Table:
    has_wer = any(row.wer is not None for row in result.primary_rows[1:])
    metric_names = (*SUMMARY_METRICS, "wer", "first_word_wer") if has_wer else SUMMARY_METRICS
    rows = [
        [
            _format_system_cell(row),
            Cell(format_setting(row.setting)),
            *(format_metric_cell(row.minus_adapter, metric, signed=True) for metric in metric_names),
        ]
        for row in result.primary_rows
    ]
    note = "Each system minus the adapter, on the same recordings."
    headers = ["System", "Setting", *get_metric_headers(metric_names)]
    return Table("Settings and paired differences", note, headers, rows, label_count=2)


def _build_conditions_table(metrics: Metrics, result: SetResult) -> Table:
    metric_names = (*SUMMARY_METRICS, "latency_p50", "wer")
    rows = [
        [
            Cell(metrics.conditions[row.condition]),
            _format_system_cell(row),
            *(format_metric_cell(row, metric) for metric in metric_names),
        ]
        for row in result.rows[len(result.primary_rows) :]
    ]
    conditions_by_size = defaultdict(list)
    for row in result.adapter_rows[1:]:
        conditions_by_size[format_sample_size(row.counts)].append(metrics.conditions[row.condition])
    sizes = " ".join(f"For {', '.join(conditions)}: {size}." for size, conditions in conditions_by_size.items())
    headers = ["Condition", "System", *get_metric_headers(metric_names)]
    return Table("Other conditions", f"Settings are those of the first condition. {sizes}", headers, rows, 2)


def _build_calibration_table(forecast: ForecastRecord) -> Table:
    rows = []
    for entry in forecast.calibration:
        interval = compute_wilson_interval(entry.finished, entry.stops)
        rows.append(
            [
                Cell(f"{100 * entry.min_probability:.0f} to {100 * entry.max_probability:.0f}"),
                Cell(str(entry.stops)),
                format_number_cell(entry.mean_probability, None, "percent"),
                format_number_cell(entry.finished / entry.stops, interval, "percent"),
            ]
        )
    note = (
        f"The probability that a turn is over, 0.2 s into a silence, cross-validated on the {forecast.stops} stops of "
        f"{forecast.recordings} training recordings. Brier score {forecast.brier_score:.3f}, expected calibration "
        f"error {forecast.expected_calibration_error:.3f}."
    )
    return Table("Forecast calibration", note, ["Forecast %", "Stops", "Mean forecast %", "Turn was over %"], rows)


def _build_compute_table(metrics: Metrics) -> Table:
    return Table(
        "Compute",
        "One stream at a time, with no cache and with the adapter's partial transcripts, on the machine that ran the "
        "evaluation. All delays above are on the audio clock and exclude this time.",
        ["System", "ms per 0.5 s of audio"],
        [
            [Cell(system), format_number_cell(milliseconds, None, ".1f")]
            for system, milliseconds in metrics.compute_ms_per_chunk.items()
        ],
    )


def _build_measure_table(title: str, note: str, measures: Sequence[Measure]) -> Table:
    rows = [
        [
            Cell(measure.title + ", %" * measure.is_share),
            format_number_cell(measure.value, measure.interval, "percent" if measure.is_share else ".3f"),
            Cell(f"{measure.count} of {measure.out_of}"),
        ]
        for measure in measures
    ]
    return Table(title, note, ["Measure", "Value", "Count"], rows)
