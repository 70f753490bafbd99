"""The `eval` stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from causalturn.auditing.findings import Audit
from causalturn.auditing.oscillation import measure_oscillation
from causalturn.core.detector import Detector
from causalturn.core.policy import Policy
from causalturn.data.pool import read_pool
from causalturn.evaluation.adapter_detector import SWEPT_POLICY_KEYS, AdapterDetector
from causalturn.evaluation.baselines.registry import create_detectors
from causalturn.evaluation.baselines.transducer import create_transducer_detectors
from causalturn.evaluation.benchmark import BenchmarkResult, run_benchmark
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.probes.silence_intervention import run_silence_intervention
from causalturn.evaluation.regression_check import find_rejection
from causalturn.evaluation.results import Metrics, TrainingHistory
from causalturn.experiments import version1
from causalturn.experiments.config import RunConfig
from causalturn.experiments.language import check_adapter_language
from causalturn.experiments.run_context import RunContext
from causalturn.experiments.stage_keys import StageKey, build_eval_key, compute_adapter_digest
from causalturn.experiments.train_stage import get_policy_changes
from causalturn.labeling.markers import has_end_marker
from causalturn.models.adapter_record import (
    ADAPTER_FILES,
    FORECAST_FILES,
    FORECAST_RECORD,
    PRETRAINED_ADAPTER,
    copy_adapter,
    is_hub_id,
    read_adapter_record,
    read_policy,
    resolve_adapter_directory,
    write_policy,
)
from causalturn.models.forecast_head import ForecastRecord
from causalturn.reporting.run_report import write_run_report
from causalturn.training import history as training_history
from causalturn.utils import distributed
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message

METRICS_RECORD = "metrics.json"
#: The output group of the adapter that `eval` publishes in a run with a forecast head, and its files.
ADAPTER_GROUP = "adapter"
ADAPTER_PATTERNS = tuple(f"adapter/{name}" for name in ADAPTER_FILES + FORECAST_FILES)


@dataclass(frozen=True)
class EvalPlan:
    """What the adapter is compared with, and under which conditions."""

    adapters: list[AdapterDetector]
    builtin_detectors: list[Detector]
    transducers: list[Detector]
    custom_detectors: list[Detector]
    conditions: list[Condition]

    @property
    def baselines(self) -> list[Detector]:
        return [*self.adapters, *self.builtin_detectors, *self.transducers, *self.custom_detectors]


def plan_evaluation(config: RunConfig, custom_detectors: Sequence[Detector]) -> EvalPlan:
    """Create the baselines and conditions of `config.eval`. A run does this first, to fail before it trains."""
    settings = config.eval
    if not settings.sets:
        raise InputError("eval.sets is empty: name a set with `dev` and `test` sources")
    if not (settings.keep_policy or any(turn_set.dev for turn_set in settings.sets.values())):
        raise InputError(
            "eval.sets needs at least one set with `dev` sources to pick a policy on, or eval.keep_policy=true"
        )
    noises, impulses = (
        [str(config.resolve_path(path)) for path in paths] for paths in (settings.noises, settings.impulses)
    )
    return EvalPlan(
        [_create_detector(config, name, resolve_adapter_directory(path)) for name, path in settings.adapters.items()],
        [detector for name in settings.detectors for detector in create_detectors(name, config.policy)],
        [detector for item in settings.transducers.items() for detector in create_transducer_detectors(*item)],
        list(custom_detectors),
        [Condition(name, noises, impulses) for name in settings.conditions],
    )


class EvalTarget(NamedTuple):
    """The adapter that `eval` benchmarks."""

    path: Path
    #: Whether it is the result of the run's `forecast` stage.
    is_candidate: bool
    #: The directory of `model.start`, if a candidate must be checked against it.
    start: Path | None
    #: Whether this run trained its LoRA.
    is_trained_here: bool


def resolve_eval_target(context: RunContext, adapter: str | Path | None) -> EvalTarget:
    """Resolve the `adapter` argument of `run_eval`."""
    directory, path = context.directory, _select_adapter(context, adapter)
    is_candidate = adapter is None and bool(context.config.forecast.sources)
    start = resolve_adapter_directory(name) if is_candidate and (name := context.config.model.start) else None
    is_trained_here = directory.is_done("train") and (
        bool(context.config.pool.sources) if is_candidate else path.resolve() == directory.trained_directory.resolve()
    )
    return EvalTarget(path, is_candidate, start, is_trained_here)


def build_target_key(context: RunContext, target: EvalTarget, detectors: Sequence[Detector]) -> tuple[Policy, StageKey]:
    """Return the policy that the evaluation of `target` against `detectors` starts from, and its stage key."""
    policy = _resolve_policy(context, target.path, target.is_trained_here and not target.is_candidate)
    key = build_eval_key(context.config, target.path, policy, detectors)
    # The report of a run's own adapter includes the pool, its audit and the training history.
    pool = context.directory.record.pool
    key.add_value("the pool", pool.fingerprint if target.is_trained_here and pool else None)
    if start := target.start:
        key.add_value("model.start", {"weights": compute_adapter_digest(start), "policy": read_policy(start)})
    return policy, key


def run_eval(context: RunContext, plan: EvalPlan, adapter: str | Path | None = None) -> Metrics:
    """Benchmark an adapter, and store the policy that is picked on dev in it. If that fails, old results are kept.

    In a run with a forecast head, the candidate is not modified. It is copied to `adapter/` with its selected policy,
    unless it is worse on dev than `model.start`, which is then benchmarked and copied instead.

    Args:
        context: The run.
        plan: The result of `plan_evaluation`.
        adapter: The adapter's directory. By default it is the run's, or the pretrained one if the run trains none.
    """
    directory, target = context.directory, resolve_eval_target(context, adapter)
    path, is_candidate, start, is_trained_here = target
    build_key = partial(build_target_key, context, target, [*plan.builtin_detectors, *plan.custom_detectors])
    policy, key = distributed.run_on_main_process(build_key)
    matches_version_1 = partial(version1.matches_eval_key, context, path, is_trained_here, policy, plan.baselines)
    change = directory.find_change("eval", key, matches_version_1)
    is_unpublished = is_candidate and not directory.output.list_files(ADAPTER_GROUP)
    if not is_unpublished and directory.skip_if_done("eval", change):
        return Metrics.read(directory.path / METRICS_RECORD)
    if change and (entry := directory.record.stages.get("eval")) and entry.done:
        directory.check_replaceable(change, "eval")

    is_excluded = _check_training_data(context, path, is_trained_here)
    detector = _create_detector(context.config, "causalturn", path, policy)
    settings, rejection = context.config.eval, None
    if start:
        start_detector = _create_detector(context.config, detector.name, start)
        dev = [recording for part in context.sets.values() for recording in part.dev]
        if rejection := find_rejection(detector, start_detector, dev, plan.conditions[0], settings):
            log_message(f"keeping model.start, because {rejection.reason}")
            start_policy = start_detector.policy.copy_with(**rejection.start_setting)
            detector = _create_detector(context.config, detector.name, start, start_policy)
            settings = settings.copy_with(keep_policy=True)
    with directory.output.stage("eval") as staging_directory:
        result = _measure(context, settings, plan, detector, is_excluded, staging_directory / "events")
        if rejection:
            result = _record_rejection(result, rejection.reason)
        distributed.run_on_main_process(
            lambda: _write_results(context, result, detector, is_trained_here, staging_directory)
        )
        directory.record_stage("eval", key, done=False)
    is_read_only = path.resolve() == PRETRAINED_ADAPTER.resolve() or is_hub_id(adapter)
    if is_candidate:
        _publish_adapter(context, detector.directory, result.metrics.adapter.policy)
    elif result.metrics.adapter.policy_selection == "dev" and not is_read_only:
        distributed.run_on_main_process(lambda: write_policy(path, result.metrics.adapter.policy))
    # The stored key describes the adapter with its new policy, so that this write does not count as a change.
    directory.record_stage("eval", distributed.run_on_main_process(build_key)[1], done=True)
    return Metrics.read(directory.path / METRICS_RECORD)


def _record_rejection(result: BenchmarkResult, reason: str) -> BenchmarkResult:
    adapter = result.metrics.adapter.model_copy(update={"policy_selection": "start_kept", "rejection_reason": reason})
    return replace(result, metrics=result.metrics.model_copy(update={"adapter": adapter}))


def _publish_adapter(context: RunContext, source: Path, policy: Policy) -> None:
    def write_files(destination: Path) -> None:
        copy_adapter(source, destination, context.config.model.language)
        write_policy(destination, policy)

    with context.directory.output.stage(ADAPTER_GROUP) as staging_directory:
        distributed.run_on_main_process(lambda: write_files(staging_directory / "adapter"))


def _create_detector(config: RunConfig, name: str, directory: Path, policy: Policy | None = None) -> AdapterDetector:
    check_adapter_language(config, directory)
    model = config.model
    return AdapterDetector(
        name, directory, config.eval, policy, model.device, model.inference_precision, model.language
    )


def _select_adapter(context: RunContext, adapter: str | Path | None) -> Path:
    if adapter is not None:
        return resolve_adapter_directory(adapter)
    if context.config.forecast.sources:
        if context.directory.is_done("forecast"):
            return context.directory.candidate_directory
    elif context.directory.is_done("train"):
        return context.directory.adapter_directory
    if context.config.pool.sources or context.config.forecast.sources:
        raise InputError(f"{context.directory.path} has no trained adapter yet: train one, or name one with --adapter")
    return PRETRAINED_ADAPTER


def _resolve_policy(context: RunContext, adapter: Path, is_trained_here: bool) -> Policy:
    """Return the stored policy with the config's `policy` settings applied.

    For the run's own adapter, a swept setting that the config had at training time was only the initial value: the
    stored, tuned value takes precedence over it.
    """
    if not is_trained_here:
        return read_policy(adapter, context.config.policy)
    overrides = context.config.policy.model_dump(exclude_unset=True, exclude=set(SWEPT_POLICY_KEYS))
    return read_policy(adapter).copy_with(**overrides | get_policy_changes(context))


def _check_training_data(context: RunContext, adapter: Path, is_trained_here: bool) -> bool:
    """Return whether the adapter is known not to have trained on any evaluated speaker or recording."""
    training_data, pool = read_adapter_record(adapter).training_data, context.directory.record.pool
    if is_trained_here and pool:  # A version 1 adapter has no training data in its own record.
        training_data = training_data.merge(pool.training_data)
    if overlap := context.describe_overlap(training_data):
        if is_trained_here:
            raise InputError(f"the adapter was trained on {overlap}")
        log_message(f"warning: {adapter} was trained on {overlap}")
    return training_data.is_complete and not overlap


def _measure(
    context: RunContext,
    settings: EvalConfig,
    plan: EvalPlan,
    detector: AdapterDetector,
    is_excluded: bool,
    log_directory: Path,
) -> BenchmarkResult:
    result = run_benchmark(
        detector, plan.baselines, context.sets, plan.conditions, settings, log_directory, is_excluded
    )
    if not context.eval_probes:
        return result
    log_message("running the probes")
    adapter = result.metrics.adapter
    probes = context.eval_probes.run_probes(detector.create_runner(adapter.policy.model_dump()), adapter.base)
    return replace(result, metrics=result.metrics.model_copy(update={"probes": probes}))


def _write_results(
    context: RunContext, result: BenchmarkResult, detector: AdapterDetector, is_trained_here: bool, destination: Path
) -> None:
    directory = context.directory
    recordings = [recording for part in context.sets.values() for recording in part.test]
    sections: dict[str, object] = {
        "clips": run_silence_intervention(detector.engine, recordings, context.config.eval.clips)
    }
    if read_adapter_record(detector.directory).has_forecast_head:
        sections["forecast"] = ForecastRecord.read(detector.directory / FORECAST_RECORD)
    if is_trained_here:
        sections["audit"] = Audit.read(directory.path / "audit.json").model_dump(mode="json")
        sections["history"] = _read_training_history(context)
    metrics = result.metrics.model_copy(update=sections)
    write_run_report(destination, replace(result, metrics=metrics), directory.pool_directory)
    metrics.write(destination / METRICS_RECORD)


def _read_training_history(context: RunContext) -> TrainingHistory:
    history = training_history.TrainingHistory.read(context.directory.path / "training" / training_history.HISTORY_FILE)
    oscillation = measure_oscillation(history.holdout)
    targets = read_pool(context.directory.pool_directory).holdout.get_column("target")
    return TrainingHistory(
        snapshots=history.model_dump(mode="json")["holdout"],
        fires=list(map(has_end_marker, targets)),
        oscillation=oscillation.model_dump(mode="json") if oscillation else None,
    )
