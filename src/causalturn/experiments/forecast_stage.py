"""The `forecast` stage: fits a forecast head on top of the run's LoRA, or of `model.start` if it trains none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import FloatArray
from causalturn.core.timeline import Timeline
from causalturn.experiments.forecast_features import StopFeatures, extract_stop_features
from causalturn.experiments.run_context import RunContext, build_training_data, get_audio_hashes
from causalturn.experiments.stage_keys import build_forecast_key
from causalturn.inference.loading import LazyEngine
from causalturn.labeling.forecast_targets import FINISHED_CLASS
from causalturn.models.adapter_record import (
    ADAPTER_RECORD,
    FORECAST_RECORD,
    FORECAST_WEIGHTS,
    copy_adapter,
    read_adapter_record,
    resolve_adapter_directory,
)
from causalturn.models.forecast_head import CalibrationBin, ForecastHeads, ForecastRecord
from causalturn.training.forecast_training import FOLD_COUNT, fit_forecast_head
from causalturn.utils import distributed
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message, track_progress

# The candidate's policy until `eval` selects one. A config's `policy` takes precedence.
_INITIAL_POLICY = {"endpoint_rule": "forecast", "threshold": 0.8, "timeout": 3.0, "eager_threshold": 0.5}
_CALIBRATION_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
_MIN_STOPS_PER_OUTCOME = 10


def run_forecast(context: RunContext) -> ForecastRecord:
    """Write the candidate: the adapter with a new head. Features are cached by recording, so the stage resumes."""
    config, directory = context.config, context.directory
    source = directory.trained_directory if config.pool.sources else resolve_adapter_directory(config.model.start)
    if read_adapter_record(source).merged:
        raise InputError(f"model.start {source} is an export: use the adapter that it was made from")
    recordings = load_training_recordings(context)
    key = distributed.run_on_main_process(lambda: build_forecast_key(config, source, recordings))
    change = directory.find_change("forecast", key, lambda _: False)
    if not directory.skip_if_done("forecast", change):
        if change:
            directory.check_replaceable(change, "forecast", "eval")
        engine = LazyEngine(source, config.model.device, config.model.inference_precision, config.model.language)
        policy = config.resolve_initial_policy()
        stops_by_recording = distributed.map_across_ranks(
            lambda shard: [
                extract_stop_features(engine, policy, recording, config.forecast.conditions)
                for recording in track_progress(shard, "Extracting forecast features")
            ],
            recordings,
        )
        stops = [stop for recording_stops in stops_by_recording for stop in recording_stops]
        groups = assign_groups(recordings, list(map(len, stops_by_recording)))
        targets = np.array([stop.target for stop in stops], np.int64)
        _check_sufficient(targets, groups)
        directory.discard("forecast", "eval")
        with directory.write_stage("forecast", key):
            distributed.run_on_main_process(
                lambda: _write_candidate(context, source, recordings, stops, targets, groups)
            )
        log_message(f"forecast: head fitted on {len(stops)} stops of {len(recordings)} recordings")
    return ForecastRecord.read(directory.candidate_directory / FORECAST_RECORD)


def load_training_recordings(context: RunContext) -> list[Timeline]:
    """Return the recordings of `forecast.sources`, without evaluated speakers and audio."""
    recordings = context.load_sources(context.config.forecast.sources)
    if synthetic_ids := [recording.id for recording in recordings if recording.synthetic]:
        raise InputError(f"forecast.sources must have real pauses, but {synthetic_ids[0]} is synthetic speech")
    evaluated = context.evaluated_recordings
    speakers = {recording.speaker for recording in evaluated} | context.probe_speakers
    hashes = get_audio_hashes(evaluated)
    kept = [
        recording
        for recording in recordings
        if recording.speaker not in speakers and recording.audio_hash not in hashes
    ]
    if excluded_count := len(recordings) - len(kept):
        log_message(f"forecast: excluded {excluded_count} recordings whose speaker or audio is evaluated")
    return kept


def assign_groups(recordings: Sequence[Timeline], stop_counts: Sequence[int]) -> list[str]:
    """Return each stop's cross-validation group: its speaker, or its recording if there are too few speakers."""
    stop_recordings = [
        recording for recording, count in zip(recordings, stop_counts, strict=True) for _ in range(count)
    ]
    speakers = [recording.speaker for recording in stop_recordings]
    return speakers if len(set(speakers)) >= 2 * FOLD_COUNT else [recording.id for recording in stop_recordings]


def _check_sufficient(targets: NDArray[np.int64], groups: Sequence[str]) -> None:
    end_count = int(np.sum(targets == FINISHED_CLASS))
    pause_count = len(targets) - end_count
    if min(end_count, pause_count) < _MIN_STOPS_PER_OUTCOME or len(set(groups)) < FOLD_COUNT:
        raise InputError(
            f"forecast.sources has {end_count} turn ends and {pause_count} pauses, and a forecast head needs "
            f"{_MIN_STOPS_PER_OUTCOME} of each, from at least {FOLD_COUNT} recordings: add calls"
        )


def _write_candidate(
    context: RunContext,
    source: Path,
    recordings: Sequence[Timeline],
    stops: Sequence[StopFeatures],
    targets: NDArray[np.int64],
    groups: Sequence[str],
) -> None:
    config, destination = context.config, context.directory.candidate_directory
    head, held_out_forecasts = fit_forecast_head(
        np.stack([stop.inputs for stop in stops]), targets, groups, config.seed
    )
    acoustic_head, _ = fit_forecast_head(
        np.stack([stop.acoustic_inputs for stop in stops]), targets, groups, config.seed
    )
    copy_adapter(source, destination, config.model.language)
    ForecastHeads(head, acoustic_head).write(destination / FORECAST_WEIGHTS)
    summary = _summarize_calibration(held_out_forecasts[:, FINISHED_CLASS], targets == FINISHED_CLASS, len(recordings))
    summary.write(destination / FORECAST_RECORD)
    record = read_adapter_record(destination)
    changes = {
        "policy": record.policy.copy_with(**_INITIAL_POLICY),
        "has_forecast_head": True,
        "previous_policies": (),
        "training_data": record.training_data.merge(build_training_data(recordings)),
    }
    record.model_copy(update=changes).write(destination / ADAPTER_RECORD)


def _summarize_calibration(
    probabilities: FloatArray, is_finished: NDArray[np.bool_], recording_count: int
) -> ForecastRecord:
    bin_indices = np.digitize(probabilities, _CALIBRATION_EDGES[1:-1])
    bins = [
        CalibrationBin(
            min_probability=_CALIBRATION_EDGES[index],
            max_probability=_CALIBRATION_EDGES[index + 1],
            stops=int(np.sum(bin_indices == index)),
            mean_probability=round(float(probabilities[bin_indices == index].mean()), 4),
            finished=int(is_finished[bin_indices == index].sum()),
        )
        for index in np.unique(bin_indices)
    ]
    absolute_error = sum(abs(entry.mean_probability * entry.stops - entry.finished) for entry in bins)
    return ForecastRecord(
        recordings=recording_count,
        stops=len(probabilities),
        brier_score=round(float(np.mean(np.square(probabilities - is_finished))), 4),
        expected_calibration_error=round(absolute_error / len(probabilities), 4),
        calibration=bins,
    )
