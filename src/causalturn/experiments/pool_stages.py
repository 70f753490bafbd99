"""The `synth` and `audit` stages."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from causalturn.auditing.audit import audit
from causalturn.auditing.findings import Audit
from causalturn.auditing.leakage import check_phantom_condition
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.data.pool import POOL_RECORD, PoolRecord
from causalturn.experiments import version1
from causalturn.experiments.run_context import RunContext, build_training_data, get_audio_hashes
from causalturn.experiments.run_directory import SynthResult
from causalturn.experiments.sources import create_pool_job
from causalturn.experiments.stage_keys import build_audit_key, build_synth_key
from causalturn.models.adapter_record import TrainingData
from causalturn.utils import distributed
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.logging import log_message
from data_synth.pool_builder import build_pool

_EXCLUSION_ENTRY = "the evaluated speakers"


def run_synth(context: RunContext) -> SynthResult:
    """Build the pool, without the evaluated speakers and recordings. If that fails, earlier results are kept."""
    config, directory = context.config, context.directory
    key = distributed.run_on_main_process(lambda: build_synth_key(config))
    recordings = context.evaluated_recordings
    speakers = {recording.speaker for recording in recordings} | context.probe_speakers
    evaluated_data = TrainingData.from_identifiers(speakers, get_audio_hashes(recordings), is_complete=False)

    if previous := directory.record.pool:
        key.add_value(_EXCLUSION_ENTRY, _hash_intersection(previous.source_data, evaluated_data))
    change = directory.find_change("synth", key, partial(version1.matches_synth_key, context, speakers))
    if previous and directory.is_done("synth") and _read_pool_record(context).fingerprint != previous.fingerprint:
        change = change or "the pool was replaced"
    if previous and directory.skip_if_done("synth", change):
        return previous
    if change:
        directory.check_replaceable(change, "synth", "train", "forecast", "eval")

    with directory.output.claim("synth", directory.list_patterns("synth")):
        result = distributed.run_on_main_process(lambda: _build_pool(context, speakers, recordings))
    if change and previous and result.fingerprint != previous.fingerprint:
        directory.discard("audit", "train", "forecast", "eval")
    key.add_value(_EXCLUSION_ENTRY, _hash_intersection(result.source_data, evaluated_data))
    directory.record_stage("synth", key, done=True, pool=result)
    log_message(f"synth: {config.pool.size} examples in {directory.pool_directory}")
    return result


def run_audit(context: RunContext, pool: SynthResult) -> Audit:
    """Audit the pool's labels. An outdated audit is replaced without `overwrite`, since it is derived from the pool."""
    config, directory = context.config, context.directory
    path, key = directory.path / "audit.json", build_audit_key(config, pool.fingerprint)

    def write_audit() -> None:
        audit(directory.pool_directory).with_findings(check_phantom_condition(config.eval.conditions[0])).write(path)

    change = directory.find_change("audit", key, partial(version1.matches_audit_key, config, pool.fingerprint))
    if not directory.skip_if_done("audit", change):
        with directory.write_stage("audit", key):
            distributed.run_on_main_process(write_audit)
    return Audit.read(path)


def _build_pool(context: RunContext, evaluated_speakers: set[str], evaluated: Sequence[Timeline]) -> SynthResult:
    job = create_pool_job(context.config, context.audio_directory)
    loaded: list[Timeline] = []

    def load_and_collect(source: Source) -> list[Timeline]:
        recordings = job.load_source(source)
        loaded.extend(recordings)
        return recordings

    build_pool(
        replace(job, load_source=load_and_collect), context.directory.pool_directory, evaluated_speakers, evaluated
    )
    record, evaluated_hashes = _read_pool_record(context), get_audio_hashes(evaluated)
    train_speakers = set(record.speakers["train"])
    trained = [
        recording
        for recording in loaded
        if recording.speaker in train_speakers and recording.audio_hash not in evaluated_hashes
    ]
    return SynthResult(
        fingerprint=record.fingerprint,
        source_data=TrainingData.from_identifiers(
            (recording.speaker for recording in loaded), get_audio_hashes(loaded), is_complete=False
        ),
        training_data=build_training_data(trained),
    )


def _read_pool_record(context: RunContext) -> PoolRecord:
    return PoolRecord.read(context.directory.pool_directory / POOL_RECORD)


def _hash_intersection(source_data: TrainingData, evaluated_data: TrainingData) -> str:
    """Only evaluation data that is also in the pool's sources affects the pool, so other changes to it keep the key."""
    return compute_fingerprint(
        sorted(set(source_data.speakers).intersection(evaluated_data.speakers)),
        sorted(set(source_data.recordings).intersection(evaluated_data.recordings)),
    )
