"""Decides on dev data whether a candidate adapter may replace the adapter that it started from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from causalturn.core.detector import Setting
from causalturn.core.timeline import Timeline
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.replay import ReplayPlan, replay_recordings
from causalturn.evaluation.selection import SettingSelector
from causalturn.evaluation.tuning import select_policy


class Rejection(NamedTuple):
    reason: str
    #: The setting at which the adapter that the candidate started from is kept.
    start_setting: Setting


def find_rejection(
    candidate: AdapterDetector,
    start: AdapterDetector,
    recordings: Sequence[Timeline],
    condition: Condition,
    config: EvalConfig,
) -> Rejection | None:
    """Return why `start` should be kept, or None if `candidate` at its selected policy is no worse on `recordings`.

    `start` is compared at its own policy, and at the one that is selected for it as for `candidate`.
    """
    plan: ReplayPlan = {candidate: candidate.sweep, start: start.sweep}
    results = replay_recordings(recordings, condition, plan, "Comparing with model.start, dev")
    scores, start_scores = ([result.scores for result in results[detector]] for detector in plan)
    setting, selection = select_policy(candidate, scores, config)
    if selection == "too_few_pauses":
        return Rejection("dev has fewer pauses than eval.min_dev_pauses", start.initial_setting)
    if selection == "no_policy_within_limits":
        return Rejection("no policy of the trained adapter met the eval limits on dev", start.initial_setting)
    selected_scores = scores[candidate.sweep.index(setting)]
    stored_scores = start_scores[start.sweep.index(start.initial_setting)]
    if reason := describe_regression(selected_scores, stored_scores, config.max_mean_delay):
        return Rejection(reason, start.initial_setting)
    index = SettingSelector(start_scores[: len(start.candidates)]).select_within_limits(config)
    if config.keep_policy or index is None:
        return None
    if start_scores[index].values["cutoff_rate"] < selected_scores.values["cutoff_rate"]:
        reason = f"{_describe_trade_offs(selected_scores, start_scores[index])} with only the policy selected again"
        return Rejection(reason, start.candidates[index])
    return None


def describe_regression(candidate: Scores, start: Scores, max_mean_delay: float) -> str | None:
    """Describe how `candidate` is worse than `start`, or return None.

    More cut-offs are a regression unless `start` is both over `max_mean_delay` and slower. A higher WER is one if its
    paired interval excludes zero.
    """
    new, old = candidate.values, start.values
    is_start_eligible = old["mean_delay"] <= max(max_mean_delay, new["mean_delay"])
    is_dominated = new["mean_delay"] > old["mean_delay"] and not new["cutoff_rate"] < old["cutoff_rate"]
    if is_dominated or (is_start_eligible and new["cutoff_rate"] > old["cutoff_rate"]):
        return _describe_trade_offs(candidate, start)
    if not math.isnan(new["wer"]) and (candidate.subtract(start).intervals["wer"] or (0, 0))[0] > 0:
        return f"on dev the trained adapter's WER was {new['wer']:.1%}, against {old['wer']:.1%}"
    return None


def _describe_trade_offs(candidate: Scores, start: Scores) -> str:
    new, old = candidate.values, start.values
    return (
        f"on dev the trained adapter cut off {new['cutoff_rate']:.1%} of pauses at a mean delay of "
        f"{new['mean_delay']:.2f} s, against {old['cutoff_rate']:.1%} at {old['mean_delay']:.2f} s"
    )
