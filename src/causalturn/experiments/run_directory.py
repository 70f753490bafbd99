"""A run's directory: which files each stage writes, and which stages are done for which keys."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from causalturn.core.policy import Policy
from causalturn.experiments.config import RunConfig
from causalturn.experiments.stage_keys import StageKey
from causalturn.models.adapter_record import (
    ADAPTER_FILES,
    FORECAST_FILES,
    TrainingData,
)
from causalturn.utils import distributed
from causalturn.utils.files import write_bytes
from causalturn.utils.logging import log_message
from causalturn.utils.output_directory import OutputDirectory
from causalturn.utils.records import Record

Stage = Literal["synth", "audit", "train", "forecast", "eval"]
RUN_RECORD = "run.json"
RUN_CONFIG = "config.yaml"
_RUN_GROUP, _RUN_FILES = "run", (RUN_RECORD, RUN_CONFIG)
# Files that a stage may write besides its results. `eval` also writes one event log per condition and detector.
_WORKING_FILES = {"train": ("training/checkpoint.safetensors", "training/encodings/[0-9]*.safetensors")}


class StageRecord(BaseModel):
    """The state of one stage."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    done: bool
    #: `StageKey.values`, or the hash that version 1 stored.
    key: dict[str, JsonValue] | str


class SynthResult(BaseModel):
    """The result of `synth`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: The pool's fingerprint.
    fingerprint: str
    #: Everything in the pool's sources, before evaluated speakers and recordings were excluded.
    source_data: TrainingData
    #: The part of it that is in the training split.
    training_data: TrainingData


class RunRecord(Record):
    """The content of `run.json`."""

    KIND = "run"
    VERSION = 2

    stages: dict[Stage, StageRecord] = Field(default_factory=dict)
    pool: SynthResult | None = None
    #: The policy that `train` stored in the adapter, before `eval` tuned it.
    trained_policy: Policy | None = None

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        class Version1Stage(BaseModel, extra="forbid"):
            done: bool
            key: str = Field(alias="settings")

        class Version1Record(BaseModel, extra="forbid"):
            stages: dict[str, Version1Stage]

        return Version1Record.model_validate(values).model_dump()


class RunDirectory:
    """The stage records and files of a run. Every rank calls the same methods. Writing needs `output` locked."""

    def __init__(self, output: OutputDirectory, config: RunConfig):
        self.output = output
        self.path = output.path
        self._config = config
        self.record = distributed.run_on_main_process(self._read_record)

    def adopt_records(self) -> None:
        """Take ownership of the records of a version 1 run, or raise `InputError` if a user's file has their name."""
        if self.record.stages:
            self.output.adopt(_RUN_GROUP, _RUN_FILES)
        self.output.check_writable(_RUN_GROUP, _RUN_FILES)

    @property
    def pool_directory(self) -> Path:
        return self.path / "pool"

    @property
    def adapter_directory(self) -> Path:
        """The run's result."""
        return self.path / "adapter"

    @property
    def trained_directory(self) -> Path:
        """Where `train` writes. With a forecast head, `eval` decides what becomes `adapter_directory`."""
        return self.path / "lora" if self._config.forecast.sources else self.adapter_directory

    @property
    def candidate_directory(self) -> Path:
        """Where `forecast` writes the adapter with its new head."""
        return self.path / "candidate"

    def list_patterns(self, stage: Stage) -> tuple[str, ...]:
        """Return glob patterns of the files that `stage` writes."""
        return *self._list_result_patterns(stage), *_WORKING_FILES.get(stage, ())

    def _list_result_patterns(self, stage: Stage) -> tuple[str, ...]:
        """Return glob patterns of the files without which `stage` is not done."""
        return {
            "synth": ("pool/pool.json", "pool/train.parquet", "pool/holdout.parquet"),
            "audit": ("audit.json",),
            "train": ("training/history.json", *(f"{self.trained_directory.name}/{name}" for name in ADAPTER_FILES)),
            "forecast": tuple(f"{self.candidate_directory.name}/{name}" for name in ADAPTER_FILES + FORECAST_FILES),
            "eval": ("metrics.json", "report.html", "results.md", "events/*/references.jsonl"),
        }[stage]

    def is_done(self, stage: Stage) -> bool:
        """Return whether `stage` finished, with any key, and its result files exist."""
        entry = self.record.stages.get(stage)
        return bool(entry and entry.done) and distributed.run_on_main_process(
            lambda: all(any(self.path.glob(pattern)) for pattern in self._list_result_patterns(stage))
        )

    def find_change(self, stage: Stage, key: StageKey, matches_version_1: Callable[[str], bool]) -> str | None:
        """Return what differs between `key` and the stored key of `stage`, or None if nothing does.

        A version 1 hash that `matches_version_1` accepts is replaced by `key`.
        """
        entry = self.record.stages.get(stage)
        if entry is None:
            return "no key is stored"
        if not isinstance(stored_key := entry.key, str):
            name = key.find_change(stored_key)
            return name and f"{name} changed"
        if not distributed.run_on_main_process(lambda: matches_version_1(stored_key)):
            return "its version 1 key does not match"
        self.update(stages=self.record.stages | {stage: StageRecord(done=entry.done, key=key.values)})
        return None

    def skip_if_done(self, stage: Stage, change: str | None) -> bool:
        """Return whether `stage` is done and has no `change`, and log it if so."""
        if is_skipped := change is None and self.is_done(stage):
            log_message(f"{stage}: already done")
        return is_skipped

    def check_replaceable(self, change: str, *stages: Stage) -> None:
        """Raise `InputError`, which names `change`, if one of `stages` has files and `overwrite` is off."""
        for stage in stages:
            self.output.check_replaceable(stage, f"was made with other settings or data ({change})")

    def discard(self, *stages: Stage) -> None:
        """Remove the records, and then the files, of `stages`."""
        self.update(stages={stage: entry for stage, entry in self.record.stages.items() if stage not in stages})
        for stage in stages:
            self.output.remove(stage)

    @contextmanager
    def write_stage(self, stage: Stage, key: StageKey) -> Iterator[None]:
        """Claim the files of `stage`, which is recorded as in progress during the block and as done after it."""
        self.record_stage(stage, key, done=False)
        with self.output.claim(stage, self.list_patterns(stage)):
            yield
        self.record_stage(stage, key, done=True)

    def record_stage(self, stage: Stage, key: StageKey, done: bool, **changes: object) -> None:
        """Store the state of `stage`, other `changes` to the record, and the config that the stage ran with."""
        self.update(stages=self.record.stages | {stage: StageRecord(done=done, key=key.values)}, **changes)
        text = yaml.safe_dump(self._config.model_dump(mode="json"), sort_keys=False)
        with self.output.claim(_RUN_GROUP, _RUN_FILES):
            distributed.run_on_main_process(lambda: write_bytes(self.path / RUN_CONFIG, text.encode()))

    def update(self, **changes: object) -> None:
        """Change fields of the record and write it."""
        self.record = self.record.model_copy(update=changes)
        with self.output.claim(_RUN_GROUP, _RUN_FILES):
            distributed.run_on_main_process(lambda: self.record.write(self.path / RUN_RECORD))

    def _read_record(self) -> RunRecord:
        path = self.path / RUN_RECORD
        return RunRecord.read(path) if path.exists() else RunRecord()
