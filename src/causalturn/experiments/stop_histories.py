"""The training history of the systems that learn who speaks next, on held-out stops of real calls."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from causalturn.auditing.oscillation import measure_oscillation
from causalturn.data.pool import read_pool
from causalturn.evaluation.results import TrainingHistory
from causalturn.experiments.config import RunConfig
from causalturn.experiments.forecast_features import extract_stop_features
from causalturn.experiments.forecast_stage import assign_groups, load_training_recordings
from causalturn.experiments.run_context import RunContext
from causalturn.experiments.run_directory import RunDirectory
from causalturn.inference.loading import LazyEngine
from causalturn.labeling.forecast_targets import FINISHED_CLASS
from causalturn.models.adapter_record import resolve_adapter_directory
from causalturn.training.forecast_training import fit_forecast_snapshots
from causalturn.utils.output_directory import OutputDirectory
from data_synth.schemas.call_turns import CALL_STOP_SCHEMA

# The number of snapshots of a head whose run has no LoRA history to take it from, and the most that a head has.
_DEFAULT_SNAPSHOT_COUNT, _MAX_SNAPSHOT_COUNT = 20, 100


@dataclass(frozen=True)
class _DecisionScore:
    """The fields of a `HoldoutScore` that the oscillation test and the figures read."""

    step: int
    fire_accuracy: float | None
    hold_accuracy: float | None
    p_end: list[float]


def select_decision_history(
    config: RunConfig, out: Path, audio_directory: Path, lora_history: TrainingHistory | None
) -> TrainingHistory | None:
    """Return the history of the decisions that the finished run in `out` is judged by.

    With a forecast head, it is the head's. With hard labels from real calls, it is `lora_history` on those examples
    alone, since the other schemas would hide a mode flip. Otherwise, it is `lora_history`.
    """
    if config.forecast.sources:
        snapshot_count = len(lora_history.snapshots) if lora_history else _DEFAULT_SNAPSHOT_COUNT
        context = RunContext(config, RunDirectory(OutputDirectory(out), config), audio_directory)
        return _trace_forecast_head(context, min(snapshot_count, _MAX_SNAPSHOT_COUNT))
    if not (lora_history and config.pool.shares.get(CALL_STOP_SCHEMA)):
        return lora_history
    is_stop = np.equal(read_pool(out / "pool").holdout.get_column("schema"), CALL_STOP_SCHEMA)
    return build_decision_history(
        {snapshot["step"]: np.array(snapshot["p_end"])[is_stop] for snapshot in lora_history.snapshots},
        np.array(lora_history.fires)[is_stop].tolist(),
    )


def build_decision_history(probabilities_by_step: Mapping[int, ArrayLike], fires: Sequence[bool]) -> TrainingHistory:
    """Score each step's end probabilities, at a threshold of 0.5, against `fires`, and run the oscillation test."""
    labels, scores = np.array(fires, bool), []
    for step, values in probabilities_by_step.items():
        probabilities = np.asarray(values, float).round(4)
        is_correct = (probabilities >= 0.5) == labels
        fire_accuracy, hold_accuracy = (
            float(is_correct[mask].mean()) if mask.any() else None for mask in (labels, ~labels)
        )
        scores.append(_DecisionScore(step, fire_accuracy, hold_accuracy, probabilities.tolist()))
    oscillation = measure_oscillation(scores)
    return TrainingHistory(
        snapshots=list(map(asdict, scores)),
        fires=list(fires),
        oscillation=oscillation.model_dump(mode="json") if oscillation else None,
    )


def _trace_forecast_head(context: RunContext, snapshot_count: int) -> TrainingHistory | None:
    """Repeat the seeded fit of the run's head on its cached features, and score its snapshots on the dev stops."""
    config = context.config
    adapter = context.directory.trained_directory if config.pool.sources else config.model.start
    model = config.model
    engine = LazyEngine(resolve_adapter_directory(adapter), model.device, model.inference_precision, model.language)
    policy, recordings = config.resolve_initial_policy(), load_training_recordings(context)
    dev_stops = [
        stop
        for part in context.sets.values()
        for recording in part.dev
        for stop in extract_stop_features(engine, policy, recording)
    ]
    if not dev_stops:
        return None
    stops_by_recording = [
        extract_stop_features(engine, policy, recording, config.forecast.conditions) for recording in recordings
    ]
    stops = [stop for recording_stops in stops_by_recording for stop in recording_stops]
    heads_by_step, _ = fit_forecast_snapshots(
        np.stack([stop.inputs for stop in stops]),
        np.array([stop.target for stop in stops], np.int64),
        assign_groups(recordings, list(map(len, stops_by_recording))),
        config.seed,
        snapshot_count,
    )
    dev_inputs = np.stack([stop.inputs for stop in dev_stops])
    return build_decision_history(
        {step: head.predict(dev_inputs)[:, FINISHED_CLASS] for step, head in heads_by_step.items()},
        [stop.target == FINISHED_CLASS for stop in dev_stops],
    )
