"""Selects the adapter's policy and, for each set, the settings at which every detector is reported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from causalturn.core.detector import Detector, Setting
from causalturn.core.timeline import Timeline
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.replay import replay_recordings
from causalturn.evaluation.results import PREVIOUS_ADAPTER_NAME, PolicySelection
from causalturn.evaluation.selection import SettingSelector
from causalturn.utils.logging import log_message


@dataclass(frozen=True)
class SelectedSettings:
    """One detector's settings for one set."""

    primary: Setting
    #: Operating points by name; None where no setting reaches the point.
    points: Mapping[str, Setting | None] = field(default_factory=dict)
    curve: Sequence[Setting] = ()


@dataclass(frozen=True)
class TuningResult:
    #: The adapter's setting for all sets.
    adapter_setting: Setting
    policy_selection: PolicySelection
    by_set: dict[str, dict[Detector, SelectedSettings]]
    #: Selected on all tuning data together, for the sets that `by_set` omits.
    pooled: dict[Detector, SelectedSettings]


def tune_detectors(
    adapter: AdapterDetector,
    baselines: Sequence[Detector],
    dev_sets: Mapping[str, Sequence[Timeline]],
    test_sets: Mapping[str, Sequence[Timeline]],
    condition: Condition,
    config: EvalConfig,
) -> TuningResult:
    """Select one adapter policy on all dev data, then match each baseline to its mean delay on each set's dev data.

    `test_sets` is read only if `dev_sets` is empty: the adapter then keeps its policy, and the baselines are matched on
    test. Matching per set and matching on test both favor the baselines.
    """
    tuning_sets = dev_sets or test_sets
    split = "dev" if dev_sets else "test"
    plan: dict[Detector, Sequence[Setting]] = {
        adapter: adapter.sweep if dev_sets else [adapter.initial_setting],
        **{detector: detector.sweep for detector in baselines},
    }
    scores_by_set = {}
    for name, recordings in tuning_sets.items():
        log_message(f"sweeping {len(plan)} detectors on {name}, {split}: {len(recordings)} recordings")
        results = replay_recordings(recordings, condition, plan, f"{name}, {split}")
        scores_by_set[name] = {detector: [result.scores for result in results[detector]] for detector in plan}
    pooled_scores = {
        detector: [
            Scores([counts for scores in scores_by_set.values() for counts in scores[detector][index].counts])
            for index in range(len(settings))
        ]
        for detector, settings in plan.items()
    }
    adapter_setting, policy_selection = select_policy(adapter, pooled_scores[adapter] if dev_sets else [], config)
    adapter_index = plan[adapter].index(adapter_setting)

    all_recordings = [recording for recordings in tuning_sets.values() for recording in recordings]
    variants = [
        adapter.copy_with_state(state, adapter_setting) for state in config.states if state != adapter.policy.state
    ]
    variants += [adapter.copy_with_context(adapter_setting)] if config.with_context else []
    variant_settings: dict[Detector, SelectedSettings] = {
        variant: SelectedSettings(_select_lowest_wer(variant, all_recordings, condition)) for variant in variants
    }

    def select_settings(
        scores: Mapping[Detector, Sequence[Scores]], include_curves: bool
    ) -> dict[Detector, SelectedSettings]:
        adapter_delay = scores[adapter][adapter_index].values["mean_delay"]
        selected = {}
        for detector, settings in plan.items():
            selector = SettingSelector(scores[detector])
            primary = settings[adapter_index if detector is adapter else selector.select_matching_delay(adapter_delay)]
            if isinstance(detector, AdapterDetector) and detector.name == PREVIOUS_ADAPTER_NAME:
                primary = detector.initial_setting
            if not (include_curves and detector.is_baseline and not detector.is_control):
                selected[detector] = SelectedSettings(primary)
                continue
            points = {
                name: None if index is None else settings[index]
                for name, index in selector.select_operating_points().items()
            }
            curve = selector.select_delay_curve() if detector is adapter else selector.select_pareto_frontier()
            selected[detector] = SelectedSettings(
                primary, {**points, **detector.get_named_settings(primary)}, [settings[index] for index in curve]
            )
        return {adapter: selected[adapter], **variant_settings, **selected}

    return TuningResult(
        adapter_setting,
        policy_selection,
        {name: select_settings(scores, include_curves=bool(dev_sets)) for name, scores in scores_by_set.items()},
        select_settings(pooled_scores, include_curves=False),
    )


def select_policy(
    adapter: AdapterDetector, dev_scores: Sequence[Scores], config: EvalConfig
) -> tuple[Setting, PolicySelection]:
    """Return the setting of `adapter` to use, and the reason for it.

    `dev_scores` has an entry for each setting of `adapter.sweep`, or is empty if there is no dev data.
    """
    if config.keep_policy:
        return adapter.initial_setting, "kept_by_config"
    pause_count = sum(counts.pauses for counts in dev_scores[0].counts) if dev_scores else 0
    if not dev_scores or pause_count < config.min_dev_pauses:
        log_message(
            f"dev has {pause_count} pauses and eval.min_dev_pauses is {config.min_dev_pauses}: "
            "the adapter keeps its policy"
        )
        return adapter.initial_setting, "too_few_pauses"
    index = SettingSelector(dev_scores[: len(adapter.candidates)]).select_within_limits(config)
    if index is None:
        log_message("no policy meets the eval limits on dev: the adapter keeps its policy")
        return adapter.initial_setting, "no_policy_within_limits"
    return adapter.candidates[index], "dev"


def _select_lowest_wer(detector: Detector, recordings: Sequence[Timeline], condition: Condition) -> Setting:
    if len(detector.sweep) == 1:
        return detector.sweep[0]
    results = replay_recordings(recordings, condition, {detector: detector.sweep}, detector.name)[detector]
    return detector.sweep[SettingSelector([result.scores for result in results]).select_lowest_wer()]
