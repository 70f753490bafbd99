"""The replay benchmark: select settings, then score every detector on the test sets under every condition."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from causalturn.core.detector import Detector, Setting
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Timeline
from causalturn.core.wer import NORMALIZER_DESCRIPTION
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.conditions import CONDITION_DESCRIPTIONS, Condition
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.event_logs import write_events, write_references
from causalturn.evaluation.live_check import check_causality, measure_compute_per_chunk
from causalturn.evaluation.metrics import round_metric
from causalturn.evaluation.replay import ReplayPlan, ReplayResult, replay_recordings
from causalturn.evaluation.results import (
    AdapterResult,
    CurvePoint,
    Metrics,
    OperatingPoint,
    SetResult,
    SystemResult,
    UnreachedPoint,
)
from causalturn.evaluation.selection import MAX_FALSE_FIRES_PER_MINUTE, SettingSelector
from causalturn.evaluation.tuning import SelectedSettings, tune_detectors
from causalturn.evaluation.worst_errors import ErrorExcerpt, ErrorSource, select_worst_errors
from causalturn.utils import distributed
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message
from causalturn.utils.statistics import sample_with_seed

_LIVE_STREAM_COUNT = 3
_MAX_LIVE_SAMPLES = 30 * SAMPLE_RATE
#: The first detector is the adapter, and each detector's first result is at its primary setting.
_ResultsByDetector = Mapping[Detector, list[ReplayResult]]


@dataclass(frozen=True)
class BenchmarkSet:
    """The recordings of one entry of `eval.sets`. `dev` may be empty."""

    dev: Sequence[Timeline]
    test: Sequence[Timeline]


@dataclass(frozen=True)
class BenchmarkResult:
    metrics: Metrics
    worst_errors: list[ErrorExcerpt]


def run_benchmark(
    adapter: AdapterDetector,
    baselines: Sequence[Detector],
    sets: Mapping[str, BenchmarkSet],
    conditions: Sequence[Condition],
    config: EvalConfig,
    log_directory: Path,
    are_training_speakers_excluded: bool = False,
) -> BenchmarkResult:
    """Compare `adapter` with `baselines` on `sets`, and write every system's events to `log_directory`.

    Settings are selected under the first of `conditions`. `are_training_speakers_excluded` states that every training
    recording had a speaker id and that `sets` contains none of those ids.
    """
    names = [detector.name for detector in (adapter, *baselines)]
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"every detector needs a unique name, but the names are {', '.join(map(repr, names))}")
    dev_sets = {name: recordings.dev for name, recordings in sets.items() if recordings.dev}
    test_sets = {name: recordings.test for name, recordings in sets.items()}
    tuning = tune_detectors(adapter, baselines, dev_sets, test_sets, conditions[0], config)
    live_streams = [
        conditions[0].render_stream(recording)[:_MAX_LIVE_SAMPLES]
        for recordings in test_sets.values()
        for recording in recordings[:_LIVE_STREAM_COUNT]
    ]
    for detector, selected in tuning.pooled.items():
        distributed.run_on_main_process(
            partial(check_causality, detector, selected.primary, live_streams[:_LIVE_STREAM_COUNT])
        )

    dev_recordings = [recording for recordings in dev_sets.values() for recording in recordings]
    set_results, error_sources = {}, []
    for name, recordings in sets.items():
        set_results[name], error_source = _evaluate_set(
            name, recordings, tuning.by_set.get(name, tuning.pooled), conditions, config, log_directory
        )
        if are_training_speakers_excluded and _are_speakers_disjoint(recordings.test, dev_recordings):
            set_results[name] = set_results[name].model_copy(update={"unseen_speakers": True})
        error_sources.append(error_source)
    metrics = Metrics(
        adapter=AdapterResult(
            name=adapter.name,
            base=adapter.base,
            training=adapter.training_summary,
            policy=adapter.policy.copy_with(**tuning.adapter_setting),
            within_limits=tuning.policy_selection != "no_policy_within_limits",
            policy_selection=tuning.policy_selection,
        ),
        conditions={condition.name: CONDITION_DESCRIPTIONS[condition.name] for condition in conditions},
        normalizer=NORMALIZER_DESCRIPTION,
        max_false_fires_per_min=MAX_FALSE_FIRES_PER_MINUTE,
        sets=set_results,
        compute_ms_per_chunk=distributed.run_on_main_process(
            lambda: {
                detector.name: round(measure_compute_per_chunk(detector, selected.primary, live_streams), 2)
                for detector, selected in tuning.pooled.items()
            }
        ),
    )
    return BenchmarkResult(metrics, select_worst_errors(error_sources, conditions[0]))


def _are_speakers_disjoint(test: Sequence[Timeline], dev: Sequence[Timeline]) -> bool:
    """Return whether every recording has a speaker id, and no id is in both `test` and `dev`."""
    if not all(recording.speaker_known for recording in (*test, *dev)):
        return False
    return {recording.speaker for recording in test}.isdisjoint(recording.speaker for recording in dev)


def _evaluate_set(
    name: str,
    recordings: BenchmarkSet,
    selected: Mapping[Detector, SelectedSettings],
    conditions: Sequence[Condition],
    config: EvalConfig,
    log_directory: Path,
) -> tuple[SetResult, ErrorSource]:
    """The first detector of `selected` is the adapter."""
    rows: list[SystemResult] = []

    def replay_and_record(test: Sequence[Timeline], condition: Condition, plan: ReplayPlan) -> _ResultsByDetector:
        log_message(f"replaying {name}, test, {CONDITION_DESCRIPTIONS[condition.name]}: {len(test)} recordings")
        results = replay_recordings(test, condition, plan, f"{name}, {condition.name}")
        for detector, (primary, *_) in results.items():
            write_events(log_directory, name, condition.name, detector.name, test, primary.events)
            rows.append(_build_row(detector, condition, primary, results[adapter][0]))
        return results

    adapter, *others = selected
    write_references(log_directory, name, recordings.test)
    primary_plan = {detector: [settings.primary] for detector, settings in selected.items()}
    full_plan = {detector: _list_test_settings(selected[detector], ()) for detector in selected} | {
        detector: _list_test_settings(selected[detector], detector.sweep) for detector in others if detector.is_baseline
    }
    results = replay_and_record(recordings.test, conditions[0], full_plan)
    same_delay = _build_same_delay_rows(results, conditions[0])
    for condition in conditions[1:]:
        if recordings.dev and condition.name in config.matched_conditions:
            plan = full_plan | {adapter: primary_plan[adapter]}
            same_delay += _build_same_delay_rows(replay_and_record(recordings.test, condition, plan), condition)
        else:
            replay_and_record(_sample_recordings(recordings.test, config.condition_seconds), condition, primary_plan)
    set_result = SetResult(
        synthetic=any(recording.synthetic for recording in recordings.test),
        model_transcribed=any(recording.transcriber for recording in recordings.test),
        dev_recordings=len(recordings.dev),
        recordings_without_speaker=sum(not recording.speaker_known for recording in recordings.test),
        rows=rows,
        same_delay=same_delay,
        points=[
            _build_operating_point(detector, point, setting, results[detector])
            for detector, settings in selected.items()
            for point, setting in settings.points.items()
        ],
        curves={
            detector.name: [_build_curve_point(_find_result(results[detector], setting)) for setting in settings.curve]
            for detector, settings in selected.items()
            if settings.curve
        },
    )
    other_results = {detector.name: results[detector][0] for detector in others if not detector.is_control}
    return set_result, ErrorSource(name, recordings.test, results[adapter][0], other_results)


def _list_test_settings(selected: SelectedSettings, additional: Iterable[Setting]) -> list[Setting]:
    """Return the distinct settings of `selected` and `additional`, starting with the primary one."""
    settings: list[Setting] = []
    for setting in (selected.primary, *selected.points.values(), *selected.curve, *additional):
        if setting is not None and setting not in settings:
            settings.append(setting)
    return settings


def _sample_recordings(recordings: Sequence[Timeline], seconds: float | None) -> list[Timeline]:
    mean_duration = sum(recording.duration for recording in recordings) / len(recordings)
    return sample_with_seed(recordings, None if seconds is None else math.ceil(seconds / mean_duration))


def _build_row(
    detector: Detector, condition: Condition, result: ReplayResult, adapter_result: ReplayResult
) -> SystemResult:
    return SystemResult(
        system=detector.name,
        control=detector.is_control,
        condition=condition.name,
        setting=dict(result.setting),
        **dict(result.scores.summarize()),
        minus_adapter=None if result is adapter_result else result.scores.subtract(adapter_result.scores),
    )


def _build_same_delay_rows(results: _ResultsByDetector, condition: Condition) -> list[SystemResult]:
    """Report each baseline at its best setting within the adapter's mean delay on test.

    Delays that match on dev diverge on test, where the slower system would get a lower cut-off rate unfairly.
    """
    adapter, *others = results
    adapter_result = results[adapter][0]
    rows = []
    for detector in others:
        if detector.is_baseline and not detector.is_control:
            selector = SettingSelector([result.scores for result in results[detector]])
            if (index := selector.select_fewest_cutoffs(adapter_result.scores.values["mean_delay"])) is not None:
                rows.append(_build_row(detector, condition, results[detector][index], adapter_result))
    return rows


def _find_result(results: Sequence[ReplayResult], setting: Setting) -> ReplayResult:
    return next(result for result in results if result.setting == setting)


def _build_operating_point(
    detector: Detector, point: str, setting: Setting | None, results: Sequence[ReplayResult]
) -> OperatingPoint | UnreachedPoint:
    if setting is None:
        return UnreachedPoint(system=detector.name, point=point)
    summary = _find_result(results, setting).scores.summarize()
    return OperatingPoint(system=detector.name, point=point, setting=dict(setting), **dict(summary))


def _build_curve_point(result: ReplayResult) -> CurvePoint:
    mean_delay, cutoff_rate = (round_metric(result.scores.values[name]) for name in ("mean_delay", "cutoff_rate"))
    return CurvePoint(setting=dict(result.setting), mean_delay=mean_delay, cutoff_rate=cutoff_rate)
