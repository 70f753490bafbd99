"""Migration of version 1 runs, which have no file list and one opaque hash per stage.

Each `matches_*_key` function recomputes the version 1 hash from the current config and inputs. A hash that matches is
replaced by a current key. Those hashes do not cover audio, so audio that was replaced before migration is not noticed.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from causalturn.core.detector import Detector
from causalturn.core.language import ENGLISH
from causalturn.core.policy import Policy
from causalturn.corpora.config import Source
from causalturn.data.pool import POOL_RECORD, PoolRecord
from causalturn.data.timelines import TIMELINES_RECORD
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.results import Metrics
from causalturn.experiments.config import RunConfig, load_config
from causalturn.experiments.run_context import RunContext
from causalturn.experiments.run_directory import RUN_CONFIG, RUN_RECORD, RunDirectory, SynthResult
from causalturn.experiments.stage_keys import INFERENCE_MODEL_KEYS, OUTPUT_NEUTRAL_TRAIN_KEYS
from causalturn.models.adapter_record import (
    ADAPTER_RECORD,
    ADAPTER_WEIGHTS,
    AdapterRecord,
    TrainingData,
    read_adapter_record,
    resolve_adapter_directory,
)
from causalturn.utils.fingerprints import compute_fingerprint

#: Every field of the config models that version 1 hashed.
_FIELD_NAMES = frozenset(
    """
    adapted_encoder adapters asks augment base batch_seconds batch_size builtin_patterns carried_seconds check_interval
    chunk clips condition_seconds conditions confirm_horizon confirm_horizons context_bias count cues cut_in_pause
    decision_weight detectors dev dictation digits distillation doubt_wait doubt_waits eager eager_threshold
    final_learning_rate forms gate holdout_every holdout_size holdout_sources hotwords hotwords_later impulses intros
    judge keep keep_policy kind learning_rate longest look_ahead_ms matched_conditions max_mean_delay
    max_median_latency max_seconds max_segment min_dev_pauses min_model_share model noises numbers one_turn partials
    path patterns precision probes profile_field rank restyle rms_threshold rollback schedule sets shares side silence
    silence_steps size slots sources speakers spelled split squelch_share start state states steps substantial_tokens
    telephone_share test threshold thresholds timeout timeouts tokens_per_second transcribe transcriber transcription
    transducers unannounced vad warmup_steps weight weight_decay word_clock wrong_profiles
    """.split()  # noqa: SIM905
)
#: Later fields that have the name of a version 1 field of another model.
_LATER_FIELDS = frozenset({(Policy, "transcribe")})
_SWEPT_KEYS = ("threshold", "doubt_wait", "confirm_horizon", "timeout")
_DECODING_VERSION = 2


def adopt_run(directory: RunDirectory, config: RunConfig) -> None:
    """Record the files of a run that has no file list, and fill in the fields that a version 1 record lacks."""
    record = directory.record
    for stage in record.stages:
        event_logs = _list_event_logs(directory.path) if stage == "eval" else []
        directory.output.adopt(stage, [*directory.list_patterns(stage), *event_logs])
    changes: dict[str, object] = {}
    if not record.pool and directory.is_done("synth"):
        pool = PoolRecord.read(directory.pool_directory / POOL_RECORD)
        data = TrainingData.from_identifiers(pool.speakers["train"], (), is_complete=False)
        changes["pool"] = SynthResult(fingerprint=pool.fingerprint, source_data=data, training_data=data)
    if not record.trained_policy and directory.is_done("train"):
        policy = _read_stored_config(directory, config).policy
        changes["trained_policy"] = config.model_copy(update={"policy": policy}).resolve_initial_policy()
    directory.record = record.model_copy(update=changes)


def matches_synth_key(context: RunContext, evaluated_speakers: Collection[str], stored_key: str) -> bool:
    """Return whether the pool was built from the current settings and manifests, without `evaluated_speakers`."""
    config, pool, directory = context.config, context.config.pool, context.directory
    if (path := directory.pool_directory / POOL_RECORD).exists() and set(evaluated_speakers).intersection(
        PoolRecord.read(path).speakers["train"]
    ):
        return False
    return any(
        stored_key == compute_fingerprint(config.seed, _dump(pool), pool.restyle and base, digests)
        for base in _list_base_names(context)
        for digests in _list_source_digests(context, pool.sources + pool.holdout_sources)
    )


def matches_audit_key(config: RunConfig, pool_fingerprint: str, stored_key: str) -> bool:
    """Return whether the audit is of this pool."""
    return stored_key == compute_fingerprint(pool_fingerprint, config.eval.conditions[0] == "zeros")


def matches_train_key(context: RunContext, pool_fingerprint: str, stored_key: str) -> bool:
    """Return whether training had the current settings."""
    config = context.config
    start = config.model.start and _compute_weights_digest(resolve_adapter_directory(config.model.start))
    model = _dump(config.model, INFERENCE_MODEL_KEYS) | {"start": start}
    settings = _dump(config.train, OUTPUT_NEUTRAL_TRAIN_KEYS)
    return any(
        stored_key == compute_fingerprint(config.seed, model | {"base": base}, settings, pool_fingerprint)
        for base in _list_base_names(context)
    )


def matches_eval_key(
    context: RunContext,
    adapter: Path,
    is_trained_here: bool,
    policy: Policy,
    baselines: Sequence[Detector],
    stored_key: str,
) -> bool:
    """Return whether the stored metrics are those of `adapter` at `policy`, with the current settings."""
    config, settings, path = context.config, context.config.eval, context.directory.path / "metrics.json"
    if config.model.language != ENGLISH:
        return False
    # The version 1 hash omits the swept settings.
    if not path.exists() or Metrics.read(path).adapter.policy.model_dump() != policy.model_dump():
        return False
    initial_policy = policy
    if is_trained_here:
        # The hash covers unvalidated defaults, such as 0 in place of 0.0, which a copy of `config.policy` would change.
        initial_policy = config.resolve_initial_policy() if config.model.start else config.policy
    systems = [("causalturn", _get_adapter_identity(adapter, initial_policy, settings))] + [
        (
            detector.name,
            _get_adapter_identity(
                resolve_adapter_directory(settings.adapters[detector.name]), detector.policy, settings
            )
            if isinstance(detector, AdapterDetector) and detector.name in settings.adapters
            else detector.get_identity(),
        )
        for detector in baselines
    ]
    sources = [source for turn_set in settings.sets.values() for source in (*turn_set.dev, *turn_set.test)]
    sources += settings.probes.sources if settings.probes else []
    return any(
        stored_key == compute_fingerprint(_dump(settings), digests, systems)
        for digests in _list_source_digests(context, sources)
    )


def _list_event_logs(directory: Path) -> list[str]:
    if not (path := directory / "metrics.json").exists():
        return ["events/*/*/*.jsonl"]
    return [
        f"events/{_slugify_name(name)}/{row.condition}/{_slugify_name(row.system)}.jsonl"
        for name, results in Metrics.read(path).sets.items()
        for row in results.rows
    ]


def _slugify_name(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")


def _read_stored_config(directory: RunDirectory, default: RunConfig) -> RunConfig:
    path = directory.path / RUN_CONFIG
    return load_config(path) if path.exists() else default


def _dump(value: Any, exclude: Collection[str] = ()) -> Any:
    """Like `model_dump`, without the settings that were added after version 1 and have their default value."""
    match value:
        case BaseModel():
            return {
                name: _dump(getattr(value, name))
                for name, field in type(value).model_fields.items()
                if name not in exclude
                and (
                    _is_version_1_field(value, name)
                    or getattr(value, name) != field.get_default(call_default_factory=True)
                )
            }
        case dict():
            return {key: _dump(item) for key, item in value.items()}
        case tuple():
            return list(map(_dump, value))
    return value


def _is_version_1_field(model: BaseModel, name: str) -> bool:
    return name in _FIELD_NAMES and (type(model), name) not in _LATER_FIELDS


def _list_base_names(context: RunContext) -> list[str]:
    """Return `model.base` and, if it is a local model that moved, its previous path."""
    base = context.config.model.base
    previous = Path(_read_stored_config(context.directory, context.config).model.base)
    has_moved = previous.is_absolute() and not previous.exists() and previous.name == Path(base).name
    return [base, str(previous)] if has_moved else [base]


def _list_source_digests(context: RunContext, sources: Sequence[Source]) -> Iterator[list[str]]:
    """A directory's digest covers its absolute path, so the corpus's previous location is tried too."""
    config = context.config
    for corpus in dict.fromkeys((config.corpus, _read_stored_config(context.directory, config).corpus)):
        yield [
            _compute_source_digest(source, config.resolve_path(source.path), Path(corpus).expanduser() / source.path)
            if source.path
            else ""
            for source in sources
        ]


def _compute_source_digest(source: Source, path: Path, hashed_path: Path) -> str:
    if not (path.is_dir() and source.kind == "manifest" and not (path / TIMELINES_RECORD).exists()):
        manifests = [path] if path.is_file() else sorted([*path.glob("*.json"), *path.glob("*.parquet")])
        return compute_fingerprint([sha256(manifest.read_bytes()).hexdigest() for manifest in manifests])
    files = []
    for parent, directories, names in os.walk(path):
        directories[:] = [
            name
            for name in directories
            if not name.startswith((".", "__"))
            and not any(Path(parent, name, record).exists() for record in (RUN_RECORD, TIMELINES_RECORD))
        ]
        files += [Path(parent, name) for name in names if not name.startswith((".", "__"))]
    return compute_fingerprint(
        [_get_stamp(file, hashed_path.resolve() / file.relative_to(path)) for file in sorted(files)]
    )


def _get_stamp(path: Path, hashed_path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(hashed_path), status.st_size, status.st_mtime_ns


def _get_model_identity(name: str, hashed_name: str) -> object:
    stamps = [_get_stamp(path, Path(hashed_name, path.name)) for path in sorted(Path(name).glob("*.safetensors"))]
    return [hashed_name, *stamps] if stamps else hashed_name


def _compute_weights_digest(directory: Path) -> str:
    if read_adapter_record(directory).merged:
        return compute_fingerprint(_get_model_identity(str(directory), str(directory.resolve())))
    return sha256((directory / ADAPTER_WEIGHTS).read_bytes()).hexdigest()


def _get_adapter_identity(directory: Path, policy: Policy, settings: EvalConfig) -> object:
    base = _get_model_identity(read_adapter_record(directory).base, AdapterRecord.read(directory / ADAPTER_RECORD).base)
    grid = product(settings.thresholds, settings.doubt_waits, settings.confirm_horizons, settings.timeouts)
    sweep = [dict(zip(_SWEPT_KEYS, values, strict=True)) for values in grid]
    if (initial_setting := {key: getattr(policy, key) for key in _SWEPT_KEYS}) not in sweep:
        sweep.append(initial_setting)
    return (_DECODING_VERSION, base, _compute_weights_digest(directory)), sweep, _dump(policy, _SWEPT_KEYS)
