"""Stage keys: the settings and inputs that each stage reads, by dotted config key. Paths are replaced by content."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from causalturn.core.detector import Detector
from causalturn.core.policy import Policy
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.evaluation.config import EvalConfig, TransducerConfig
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import compute_source_digest
from causalturn.labeling.completeness import PRETRAINED_JUDGE
from causalturn.models.adapter_record import (
    ADAPTER_CONFIG,
    ADAPTER_RECORD,
    compute_weights_digest,
    read_adapter_record,
    resolve_adapter_directory,
)
from causalturn.models.config import ModelConfig
from causalturn.utils.cache import get_file_hash
from causalturn.utils.fingerprints import compute_fingerprint
from data_synth.config import PoolConfig

#: The `train` settings that affect only speed, disk use and logging.
OUTPUT_NEUTRAL_TRAIN_KEYS = frozenset({"cache_gb", "compile", "save_every", "tensorboard", "wandb_project", "workers"})
#: The `model` settings that only `eval` depends on. Training may resume on another device.
INFERENCE_MODEL_KEYS = frozenset({"device", "inference_precision"})
# The `model` settings that decoding with a finished adapter does not depend on.
_TRAINING_MODEL_KEYS = frozenset(ModelConfig.model_fields) - INFERENCE_MODEL_KEYS - {"language"}
# The policy settings that the forecast head's inputs depend on.
_FORECAST_POLICY_KEYS = frozenset({"context_bias", "gate", "max_segment", "rms_threshold", "tokens_per_second"})
_MODEL_FILE_SUFFIXES = (".json", ".txt", ".jinja", ".safetensors")


class StageKey:
    """What a stage reads. It is compared entry by entry, so that an error can name what changed."""

    def __init__(self, config: RunConfig):
        self.values: dict[str, JsonValue] = {}
        self._config = config
        self._names_at_default: set[str] = set()

    def add_value(self, name: str, value: Any) -> None:
        """Add `value` under `name`. Settings nested in it get entries of their own; the order of a mapping counts."""
        if isinstance(value, BaseModel):
            self.add_settings(name, value)
            return
        if isinstance(value, tuple) and value and isinstance(value[0], BaseModel):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            self.values[name] = list(map(str, value))
            for key, item in value.items():
                self.add_value(f"{name}.{key}", item)
        else:
            self.values[name] = to_jsonable_python(value)

    def add_settings(self, prefix: str, settings: BaseModel, exclude: Collection[str] = ()) -> None:
        """Add every field of `settings` except those in `exclude`."""
        for field_name, field in type(settings).model_fields.items():
            if field_name not in exclude:
                previous_count = len(self.values)
                self.add_value(f"{prefix}.{field_name}", self._replace_paths(settings, field_name))
                if getattr(settings, field_name) == field.get_default(call_default_factory=True):
                    self._names_at_default.update(list(self.values)[previous_count:])

    def find_change(self, stored: Mapping[str, JsonValue]) -> str | None:
        """Return the name of an entry that differs from `stored`, or None.

        A setting that `stored` lacks was added by a later release, and is no change while it has its default value.
        """
        for name, value in self.values.items():
            if stored[name] != value if name in stored else name not in self._names_at_default:
                return name
        return next((name for name in stored if name not in self.values), None)

    def _replace_paths(self, settings: BaseModel, field_name: str) -> Any:
        config, value = self._config, getattr(settings, field_name)
        match settings, field_name:
            case Source(kind="dictated"), "path":
                return config.pool.all_patterns
            case Source() as source, "path":
                return compute_source_digest(config, source)
            case (PoolConfig() | EvalConfig(), "noises" | "impulses"):
                return [get_file_hash(config.resolve_path(path)) for path in value]
            case (Source(), "transcriber") | (ModelConfig(), "base") | (TransducerConfig(), "model"):
                return compute_model_digest(value)
            case PoolConfig(), "restyle_model" if value:
                return compute_model_digest(value)
            case ModelConfig(), "start" if value:
                return compute_weights_digest(resolve_adapter_directory(value))
            case EvalConfig(), "adapters":
                directories = {name: resolve_adapter_directory(path) for name, path in value.items()}
                return {
                    name: {"weights": compute_adapter_digest(path), "policy": read_adapter_record(path).policy}
                    for name, path in directories.items()
                }
        return value


def compute_model_digest(name: str) -> str:
    """Return a hash of the content of a local model file or directory. A hub id is returned unchanged."""
    path = Path(name)
    if not path.is_dir():
        return get_file_hash(path) if path.is_file() else name
    files = [file for file in path.iterdir() if file.suffix in _MODEL_FILE_SUFFIXES and file.name != ADAPTER_RECORD]
    return compute_fingerprint({file.name: get_file_hash(file) for file in files if not file.name.startswith(".")})


def compute_adapter_digest(directory: Path) -> str:
    """Return a hash of all weights of the adapter or export in `directory`, those of a local base model included."""
    record = read_adapter_record(directory)
    if record.merged:
        return compute_model_digest(str(directory))
    paths = [directory / ADAPTER_CONFIG, *sorted(directory.glob("*.safetensors"))]
    return compute_fingerprint(compute_model_digest(record.base), list(map(get_file_hash, paths)))


def build_synth_key(config: RunConfig) -> StageKey:
    """Return the key of `synth`, except for the evaluated speakers, which the stage adds."""
    key = StageKey(config)
    key.add_value("seed", config.seed)
    key.add_settings("pool", config.pool)
    key.add_settings("model", config.model, _TRAINING_MODEL_KEYS | INFERENCE_MODEL_KEYS)
    key.add_value("model.base", compute_model_digest(config.model.base) if config.pool.restyle else None)
    if config.pool.judge == "learned":
        key.add_value("the judge", get_file_hash(PRETRAINED_JUDGE / "judge.safetensors"))
    return key


def build_audit_key(config: RunConfig, pool_fingerprint: str) -> StageKey:
    """Return the key of `audit`."""
    key = StageKey(config)
    key.add_value("the pool", pool_fingerprint)
    key.add_value("eval.conditions", config.eval.conditions[0] == "zeros")
    return key


def build_train_key(config: RunConfig, pool_fingerprint: str, policy: Policy) -> StageKey:
    """Return the key of the trained weights. `policy` counts only as far as checkpoint selection decodes with it."""
    key = StageKey(config)
    key.add_value("seed", config.seed)
    key.add_settings("model", config.model, INFERENCE_MODEL_KEYS)
    key.add_settings("train", config.train, OUTPUT_NEUTRAL_TRAIN_KEYS)
    key.add_value("the pool", pool_fingerprint)
    key.add_value("policy.tokens_per_second", policy.tokens_per_second)
    if config.train.probes:
        key.add_settings("policy", policy)
    return key


def build_eval_key(
    config: RunConfig, adapter_directory: Path, policy: Policy, detectors: Sequence[Detector]
) -> StageKey:
    """Return the key of `eval`.

    Args:
        config: The run's config.
        adapter_directory: The evaluated adapter.
        policy: The policy that the evaluation starts from.
        detectors: The compared detectors, other than adapters and transducers, which `config` identifies.
    """
    key = StageKey(config)
    key.add_settings("eval", config.eval)
    key.add_settings("model", config.model, _TRAINING_MODEL_KEYS)
    key.add_value("the adapter", compute_adapter_digest(adapter_directory))
    key.add_settings("policy", policy)
    key.add_value("detectors", {detector.name: compute_fingerprint(detector.get_identity()) for detector in detectors})
    return key


def build_forecast_key(config: RunConfig, adapter_directory: Path, recordings: Sequence[Timeline]) -> StageKey:
    """Return the key of `forecast`, which fits a head to the adapter in `adapter_directory` on `recordings`."""
    key = StageKey(config)
    key.add_value("seed", config.seed)
    key.add_settings("forecast", config.forecast)
    key.add_settings("model", config.model, _TRAINING_MODEL_KEYS)
    key.add_value("the adapter", compute_adapter_digest(adapter_directory))
    key.add_value("the adapter's policy", read_adapter_record(adapter_directory).policy)
    key.add_settings("policy", config.resolve_initial_policy(), set(Policy.model_fields) - _FORECAST_POLICY_KEYS)
    contents = sorted((recording.audio_hash, recording.duration) for recording in recordings)
    key.add_value("the evaluated speakers", compute_fingerprint(contents))
    return key
