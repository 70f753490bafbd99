"""What a run would do: the state of each stage, its data and its duration. Nothing is written, and no model loaded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from causalturn.corpora.config import Source
from causalturn.experiments.config import RunConfig
from causalturn.experiments.language import resolve_run_config
from causalturn.experiments.run_directory import RunDirectory, Stage
from causalturn.experiments.sources import SYNTHESIZED_KINDS
from causalturn.experiments.stage_keys import (
    StageKey,
    build_audit_key,
    build_forecast_key,
    build_synth_key,
    build_train_key,
)
from causalturn.experiments.workload import TYPICAL_RECORDING_SECONDS, SourceSize, estimate_source_size
from causalturn.models.adapter_record import resolve_adapter_directory
from causalturn.reporting.tables import Cell, Table
from causalturn.utils.cache import use_read_only_cache
from causalturn.utils.output_directory import OutputDirectory

StageState = Literal["done", "pending", "incomplete", "stale", "unchecked"]


class _ModelCost(NamedTuple):
    """Seconds of one CPU core per second of audio."""

    training: float
    replay: float


# Measured on an AMD EPYC. docs/runs.md gives the source of each figure.
_MODEL_COSTS = {
    "openai/whisper-tiny": _ModelCost(0.04, 0.05),
    "openai/whisper-base": _ModelCost(0.11, 0.05),
    "Qwen/Qwen3-ASR-0.6B-hf": _ModelCost(0.6, 1.0),
}
_SYNTHESIS_SECONDS_PER_RECORDING = 0.7
_POOL_SECONDS_PER_EXAMPLE = 0.014
_AUDIT_SECONDS_PER_EXAMPLE = 0.001
_NOTE = (
    "Times are rough: the amount of data, multiplied by rates that were measured for the presets' base models, per "
    "core of an AMD EPYC. More cores or a GPU are faster. They omit downloads, start-up, word alignment, "
    "transcription, probes and slow baselines, and assume "
    f"{TYPICAL_RECORDING_SECONDS:g} s for each example or synthetic recording."
)


@dataclass(frozen=True)
class StagePlan:
    """What `Run.all` would do about one stage."""

    stage: Stage
    state: StageState
    #: Why a stage is stale or unchecked.
    reason: str
    #: A description of the stage's data.
    data: str
    #: The estimated time on one CPU core; None if the model's rate or the size of the data is unknown.
    seconds: float | None


def plan_run(config: RunConfig, out: str | Path) -> list[StagePlan]:
    """Return a plan for each stage that `Run(config, out).all()` has data for."""
    config = resolve_run_config(config)
    has_pool = bool(config.pool.sources) or not (config.forecast.sources or config.eval.sets)
    stages: list[Stage] = ["synth", "audit", "train"] if has_pool else []
    stages += ["forecast"] if config.forecast.sources else []
    stages += ["eval"] if config.eval.sets else []
    directory = RunDirectory(OutputDirectory(out), config)
    workload, plans = _Workload(config), list[StagePlan]()
    with use_read_only_cache():
        for stage in stages:
            # No later stage reads the audit's result.
            dependencies = [plan.stage for plan in plans if plan.state != "done" and plan.stage != "audit"]
            state, reason = _get_state(config, directory, stage, dependencies)
            data, seconds = workload.estimate_stage(stage)
            plans.append(StagePlan(stage, state, reason, data, 0 if state == "done" else seconds))
    return plans


def build_plan_table(plans: Sequence[StagePlan]) -> Table:
    """Return a row for each of `plans`, and their total time."""
    rows = [
        [plan.stage, plan.state + f" ({plan.reason})" * bool(plan.reason), plan.data, _format_duration(plan.seconds)]
        for plan in plans
    ]
    rows.append(["total", "", "", _format_duration(_sum_known(plan.seconds for plan in plans))])
    needs_overwrite = any(plan.state == "stale" and plan.stage != "audit" for plan in plans)
    note = "Redoing a stale stage needs --overwrite. " * needs_overwrite + _NOTE
    return Table("Dry run", note, ["Stage", "State", "Data", "Time"], [list(map(Cell, row)) for row in rows], 3)


def _get_state(
    config: RunConfig, directory: RunDirectory, stage: Stage, dependencies: Sequence[Stage]
) -> tuple[StageState, str]:
    """`dependencies` are the earlier stages that are not done, without which the key of `stage` is unknown."""
    entry = directory.record.stages.get(stage)
    if entry is None:
        return "pending", ""
    if isinstance(entry.key, str):
        return "unchecked", f"{'done' if entry.done else 'incomplete'} in format version 1"
    if dependencies:
        return "unchecked", f"depends on {dependencies[0]}"
    key = _build_key(config, directory, stage)
    # Entries that need prepared recordings or loaded detectors are absent from `key`.
    if name := key.find_change({name: value for name, value in entry.key.items() if name in key.values}):
        return "stale", f"{name} changed"
    return "done" if directory.is_done(stage) else "incomplete", ""


def _build_key(config: RunConfig, directory: RunDirectory, stage: Stage) -> StageKey:
    fingerprint = directory.record.pool.fingerprint if directory.record.pool else ""
    match stage:
        case "synth":
            return build_synth_key(config)
        case "audit":
            return build_audit_key(config, fingerprint)
        case "train":
            return build_train_key(config, fingerprint, config.resolve_initial_policy())
        case "forecast":
            start = config.model.start
            source = directory.trained_directory if config.pool.sources else resolve_adapter_directory(start)
            key = build_forecast_key(config, source, ())
            del key.values["the evaluated speakers"]
        case "eval":
            # These import torch, which is most of a dry run's time.
            from causalturn.experiments.eval_stage import build_target_key, resolve_eval_target
            from causalturn.experiments.run_context import RunContext

            context = RunContext(config, directory, directory.path / "audio")
            key = build_target_key(context, resolve_eval_target(context, None), ())[1]
            del key.values["detectors"]
    return key


class _Workload:
    """Estimates the data and the time of each stage of `config`."""

    def __init__(self, config: RunConfig):
        self._config = config
        self._cost = _MODEL_COSTS.get(config.model.base)
        self._estimate_source = cache(partial(estimate_source_size, config))

    def estimate_stage(self, stage: Stage) -> tuple[str, float | None]:
        """Return a description of the data of `stage`, and its time in seconds."""
        pool, train = self._config.pool, self._config.train
        match stage:
            case "synth":
                sources = (*pool.sources, *pool.holdout_sources)
                data = f"{pool.size:,} + {pool.holdout_size:,} examples from {self._describe_sources(sources)}"
                return data, _estimate_synthesis(sources) + _POOL_SECONDS_PER_EXAMPLE * pool.size
            case "audit":
                return f"{pool.size:,} examples", _AUDIT_SECONDS_PER_EXAMPLE * pool.size
            case "train":
                batch_seconds = TYPICAL_RECORDING_SECONDS * (train.batch_size or 0) or train.batch_seconds
                audio_seconds = train.steps * batch_seconds
                data = f"{train.steps:,} steps over {_format_duration(audio_seconds)} of audio"
                return data, self._cost and self._cost.training * audio_seconds
            case "forecast":
                sources = self._config.forecast.sources
                return self._describe_sources(sources), self._estimate_replay(sources, 1)
            case "eval":
                return self._estimate_eval()

    def _estimate_eval(self) -> tuple[str, float | None]:
        settings = self._config.eval
        dev = [source for turn_set in settings.sets.values() for source in turn_set.dev]
        test = [source for turn_set in settings.sets.values() for source in turn_set.test]
        adapter_count = 1 + len(settings.adapters) + len(settings.states) + settings.with_context
        times = [_estimate_synthesis([*dev, *test]), self._estimate_replay([*dev, *test], adapter_count)]
        for condition in settings.conditions[1:]:
            max_seconds = None if condition in settings.matched_conditions else settings.condition_seconds
            times += (self._estimate_replay(entry.test, adapter_count, max_seconds) for entry in settings.sets.values())
        return f"dev: {self._describe_sources(dev)}; test: {self._describe_sources(test)}", _sum_known(times)

    def _estimate_replay(
        self, sources: Sequence[Source], adapter_count: int, max_seconds: float | None = None
    ) -> float | None:
        if not (self._cost and (size := self._sum_sources(sources))):
            return None
        return self._cost.replay * adapter_count * min(size.seconds, max_seconds or size.seconds)

    def _sum_sources(self, sources: Sequence[Source]) -> SourceSize | None:
        sizes = list(filter(None, map(self._estimate_source, sources)))
        total = SourceSize(sum(size.recordings for size in sizes), sum(size.seconds for size in sizes))
        return total if len(sizes) == len(sources) else None

    def _describe_sources(self, sources: Sequence[Source]) -> str:
        size = self._sum_sources(sources)
        return f"{size.recordings:,} recordings ({_format_duration(size.seconds)})" if size else "audio to extract"


def _estimate_synthesis(sources: Sequence[Source]) -> float:
    counts = (source.count or 0 for source in sources if source.kind in SYNTHESIZED_KINDS)
    return _SYNTHESIS_SECONDS_PER_RECORDING * sum(counts)


def _sum_known(times: Iterable[float | None]) -> float | None:
    """Return the sum of `times`, or None if one of them is None."""
    values = list(times)
    return None if None in values else sum(filter(None, values))


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
