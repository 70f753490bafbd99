"""A run's conclusions in a few sentences. A difference is claimed only if its interval excludes zero."""

from causalturn.evaluation.results import (
    PREVIOUS_ADAPTER_NAME,
    AdapterResult,
    Metrics,
    PolicySelection,
    SetResult,
    SystemResult,
)
from causalturn.reporting.tables import (
    METRIC_COLUMNS,
    MIN_COMPARABLE_PAUSES,
    format_metric_cell,
    format_set_title,
    format_setting,
)

_POLICY_EXPLANATIONS: dict[PolicySelection, str] = {
    "dev": "It was selected on dev, for the fewest cut-offs within the eval limits.",
    "kept_by_config": "The adapter kept its policy, because eval.keep_policy is set.",
    "too_few_pauses": "The adapter kept its policy, because dev has fewer pauses than eval.min_dev_pauses.",
    "no_policy_within_limits": "The adapter kept its policy, because no policy met the eval limits on dev.",
    "start_kept": "The run kept the adapter that it started from, because {reason}.",
}


def build_verdict(metrics: Metrics) -> list[tuple[str, str]]:
    """Return pairs of a heading and a conclusion: for the policy, for each set, and for each effect of fine-tuning."""
    titles = {
        name: format_set_title(name, result.synthetic, result.model_transcribed)
        for name, result in metrics.sets.items()
    }
    setting = format_setting(next(iter(metrics.sets.values())).adapter_row.setting)
    return [
        ("Policy", f"{setting}. {_explain_policy(metrics.adapter)}".strip()),
        *(
            (titles[name], f"{_summarize_set(result)} {_describe_speakers(result)}".strip())
            for name, result in metrics.sets.items()
        ),
        *(
            (f"Before against after, {titles[name]}", _describe_change(row, result.adapter_row))
            for name, result in metrics.sets.items()
            for row in result.primary_rows
            if row.system == PREVIOUS_ADAPTER_NAME
        ),
    ]


def _explain_policy(adapter: AdapterResult) -> str:
    if adapter.policy_selection:
        return _POLICY_EXPLANATIONS[adapter.policy_selection].format(reason=adapter.rejection_reason)
    # Version 1 recorded only `within_limits`, and used the fastest policy if that was false.
    return "" if adapter.within_limits else "No policy met the eval limits on dev, so this is the fastest one."


def _describe_speakers(result: SetResult) -> str:
    if result.recordings_without_speaker:
        return (
            f"{result.recordings_without_speaker} of {result.adapter_row.counts.recordings} test recordings have no "
            "speaker id, so their speakers may also be in the training or dev data."
        )
    return "The test speakers are unseen in the adapter's training and dev data." if result.unseen_speakers else ""


def _summarize_set(result: SetResult) -> str:
    row, counts = result.adapter_row, result.adapter_row.counts
    latency = "" if row.latency_p50 is None else f", at a median latency of {_format_value(row, 'latency_p50')} s"
    recall = _format_value(row, "model_recall")
    text = f"The adapter ends {recall}% of {counts.turn_ends} turns before the timeout{latency}."
    if not counts.pauses:
        return f"{text} The set has no pauses to cut off."
    text += f" Of {counts.pauses} pauses, it cuts off {_format_trade_off(row)}."
    if counts.pauses < MIN_COMPARABLE_PAUSES:
        return f"{text} Those are too few pauses to rank systems by."
    baseline_rows = result.get_same_delay_rows(row.condition)
    if not baseline_rows:
        return f"{text} No baseline has a setting within that delay."
    best = min(baseline_rows, key=lambda baseline: baseline.cutoff_rate or 0)
    conclusions = {1: "The adapter cuts off fewer", -1: "The adapter cuts off more", 0: "There is no clear difference"}
    return (
        f"{text} The best baseline within that delay, {best.system}, cuts off {_format_trade_off(best)}. "
        f"{conclusions[_get_difference_sign(best, 'cutoff_rate')]}."
    )


def _describe_change(before: SystemResult, after: SystemResult) -> str:
    conclusions = {1: "better", -1: "worse", 0: "no clear change"}
    return " ".join(
        f"{METRIC_COLUMNS[metric].header}: {_format_value(before, metric)} to {_format_value(after, metric)}, "
        f"{conclusions[_get_difference_sign(before, metric)]}."
        for metric in ("cutoff_rate", "mean_delay", "wer")
        if getattr(after, metric) is not None
    )


def _get_difference_sign(row: SystemResult, metric: str) -> int:
    """Return the sign of `row` minus the adapter, or 0 if the difference's interval includes zero."""
    low, high = (row.minus_adapter.intervals[metric] if row.minus_adapter else None) or (0, 0)
    return (low > 0) - (high < 0)


def _format_value(row: SystemResult, metric: str) -> str:
    return format_metric_cell(row, metric).value


def _format_trade_off(row: SystemResult) -> str:
    return f"{_format_value(row, 'cutoff_rate')}% at a mean delay of {_format_value(row, 'mean_delay')} s"
