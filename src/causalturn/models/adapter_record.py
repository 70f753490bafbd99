"""An adapter's directory and its `causalturn.json` record. This module does not import torch."""

import re
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from causalturn.core.language import ENGLISH, Language
from causalturn.core.policy import Policy
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.hub import get_model_identity, resolve_model_directory
from causalturn.utils.records import Record

PRETRAINED_ADAPTER = Path(str(files("causalturn_checkpoints"))) / "whisper-base-unified"
ADAPTER_RECORD = "causalturn.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
FORECAST_RECORD = "forecast.json"
FORECAST_WEIGHTS = "forecast.safetensors"
ADAPTER_FILES = (ADAPTER_RECORD, ADAPTER_CONFIG, ADAPTER_WEIGHTS)
FORECAST_FILES = (FORECAST_RECORD, FORECAST_WEIGHTS)
_HASH_LENGTH = 12


class _Section(BaseModel):
    model_config = Record.model_config


class CheckpointScore(_Section):
    """The holdout score of the checkpoint that became the adapter."""

    step: int
    #: By schema.
    accuracy: dict[str, float]
    composite: float
    wer: float
    probes: dict[str, float] = Field(default_factory=dict)
    fire_accuracy: float | None = None
    hold_accuracy: float | None = None


class TrainingSummary(_Section):
    """How the adapter was trained."""

    steps: int
    #: Wall time of the training loop.
    seconds: int
    audio_seconds: int
    precision: str
    #: Whether the pool contained synthetic speech.
    synthetic: bool
    best: CheckpointScore


class TrainingData(_Section):
    """What the adapter, and those that it started from, trained on. Identifiers are stored as `hash_identifier`."""

    speakers: tuple[str, ...] = ()
    #: Of audio content.
    recordings: tuple[str, ...] = ()
    #: False if a training speaker had no id, or an earlier adapter did not record its speakers.
    is_complete: bool = False

    @classmethod
    def from_identifiers(cls, speakers: Iterable[str], recordings: Iterable[str], is_complete: bool) -> Self:
        """Hash the ids of `speakers`, and the content digests of `recordings`."""
        return cls(
            speakers=tuple(sorted(set(map(hash_identifier, speakers)))),
            recordings=tuple(sorted(set(map(hash_identifier, recordings)))),
            is_complete=is_complete,
        )

    def merge(self, other: TrainingData) -> TrainingData:
        """Return the union of this data and `other`."""
        return TrainingData(
            speakers=tuple(sorted({*self.speakers, *other.speakers})),
            recordings=tuple(sorted({*self.recordings, *other.recordings})),
            is_complete=self.is_complete and other.is_complete,
        )


class AdapterRecord(Record):
    """The `causalturn.json` of an adapter or an export. Version 2 added the keys after `merged`."""

    KIND = "adapter"
    VERSION = 2

    #: The base model: a hub id or an absolute path.
    base: str
    marker_ids: list[int]
    policy: Policy
    training: TrainingSummary
    #: Whether the directory is an export, which holds the merged weights.
    merged: bool = False
    #: The policies that `write_policy` replaced, oldest first.
    previous_policies: tuple[Policy, ...] = ()
    training_data: TrainingData = TrainingData()
    has_forecast_head: bool = False
    #: The language of the prompt in training, and by default in inference.
    language: Language = ENGLISH

    @property
    def forecast_files(self) -> tuple[str, ...]:
        return FORECAST_FILES if self.has_forecast_head else ()

    def check_policy(self, policy: Policy) -> Policy:
        """Return `policy`, or raise `InputError` if the adapter cannot run it."""
        if policy.endpoint_rule == "forecast" and not self.has_forecast_head:
            raise InputError("endpoint_rule=forecast needs an adapter with a forecast head: see the `calls` preset")
        if not policy.transcribe and policy.endpoint_rule != "forecast":
            raise InputError("transcribe=false needs endpoint_rule=forecast, and an adapter with a forecast head")
        return policy


def hash_identifier(identifier: str) -> str:
    """Return a short hash, so that a shared adapter does not list speaker ids as plain text."""
    return sha256(identifier.encode()).hexdigest()[:_HASH_LENGTH]


def is_hub_id(name: str | Path | None) -> bool:
    """Return whether `name` is a string ORGANIZATION/NAME whose first part is not a local directory."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name) if isinstance(name, str) else None
    return match is not None and not Path(match[1]).exists()


def resolve_adapter_directory(name: str | Path | None) -> Path:
    """Return the directory of a path or a hub id (downloaded). None and "shipped" are the pretrained adapter."""
    if name is None or name == "shipped":
        return PRETRAINED_ADAPTER
    if not is_hub_id(name):
        return Path(name).expanduser()
    record = AdapterRecord.read(resolve_model_directory(str(name), [ADAPTER_RECORD]) / ADAPTER_RECORD)
    return resolve_model_directory(str(name), () if record.merged else (*ADAPTER_FILES, *record.forecast_files))


def read_adapter_record(directory: Path) -> AdapterRecord:
    """Read the record of the adapter or export in `directory`. A local `base` that moved with it is found again."""
    record = AdapterRecord.read(directory / ADAPTER_RECORD)
    # Without these files, PEFT would fall back on a pickle or on the hub.
    for name in (*(("config.json",) if record.merged else ADAPTER_FILES), *record.forecast_files):
        if not (directory / name).is_file():
            raise InputError(f"{directory} holds no whole adapter: {name} is missing")
    return record.model_copy(update={"base": _locate_base(record.base, directory)})


def _locate_base(base: str, directory: Path) -> str:
    """If the path `base` no longer exists, look for its longest suffix under each ancestor of `directory`."""
    path = Path(base)
    if not path.is_absolute() or path.exists():
        return base
    candidates = (
        ancestor.joinpath(*path.parts[index:])
        for index in range(1, len(path.parts))
        for ancestor in directory.resolve().parents
    )
    return str(next((candidate for candidate in candidates if (candidate / "config.json").is_file()), base))


def read_policy(directory: Path, overrides: Policy | None = None) -> Policy:
    """Return the adapter's policy, with every setting that was set explicitly in `overrides`."""
    changes = overrides.model_dump(exclude_unset=True) if overrides else {}
    return read_adapter_record(directory).policy.copy_with(**changes)


def write_policy(directory: Path, policy: Policy) -> None:
    """Store `policy` in the adapter. The policy that it replaces is kept for `restore_policy`."""
    record = read_adapter_record(directory)
    if policy.model_dump() != record.policy.model_dump():
        changes = {"policy": policy, "previous_policies": (*record.previous_policies, record.policy)}
        record.model_copy(update=changes).write(directory / ADAPTER_RECORD)


def restore_policy(directory: Path) -> Policy:
    """Undo the latest `write_policy`, and return the restored policy."""
    record = read_adapter_record(directory)
    if not record.previous_policies:
        raise InputError(f"{directory} has no previous policy to restore")
    *remaining, policy = record.previous_policies
    record.model_copy(update={"policy": policy, "previous_policies": tuple(remaining)}).write(
        directory / ADAPTER_RECORD
    )
    return policy


def compute_weights_digest(directory: Path, includes_heads: bool = True) -> str:
    """Return a digest that changes with the weights of the adapter or export in `directory`.

    Unless `includes_heads`, it is equal for adapters that differ only in their forecast heads.
    """
    record = read_adapter_record(directory)
    if record.merged:
        return compute_fingerprint(get_model_identity(str(directory.resolve())))
    head_weights = (directory / FORECAST_WEIGHTS).read_bytes() if includes_heads and record.has_forecast_head else b""
    return sha256((directory / ADAPTER_WEIGHTS).read_bytes() + head_weights).hexdigest()


def copy_adapter(source: Path, destination: Path, language: str | None = None) -> None:
    """Copy the adapter in `source`, which is not an export, to `destination`. `language` replaces its language."""
    record = read_adapter_record(source)
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, *record.forecast_files):
        write_bytes(destination / name, (source / name).read_bytes())
    record.model_copy(update={"language": language or record.language}).write(destination / ADAPTER_RECORD)
