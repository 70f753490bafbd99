"""An adapter as a detector, running the same session as a live call."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path

from causalturn.core.detector import Detector, Setting, build_grid
from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import Samples
from causalturn.core.state_policy import SUBSTANTIAL_TOKENS, StateName
from causalturn.core.text import truncate_context
from causalturn.core.timeline import Word
from causalturn.evaluation.config import EvalConfig
from causalturn.inference.loading import LazyEngine
from causalturn.models.adapter_record import read_adapter_record
from causalturn.streaming.session_runner import SessionRunner

#: Each swept field of `Policy`, and the field of `EvalConfig` that lists its values.
SWEPT_POLICY_KEYS = {
    "threshold": "thresholds",
    "doubt_wait": "doubt_waits",
    "confirm_horizon": "confirm_horizons",
    "timeout": "timeouts",
}
_FORECAST_SWEPT_KEYS = {"threshold": "forecast_thresholds", "timeout": "forecast_timeouts"}
_REPORTED_CONFIRM_HORIZONS = (0, 1, 2)


class AdapterDetector(Detector):
    """The adapter in `directory`. Its sweep, from `config`, varies `policy`, by default the stored one.

    It decodes in `language`, by default its own.
    """

    #: Whether replay sets the context to each turn of the other side when that turn ends.
    uses_other_side = False

    def __init__(
        self,
        name: str,
        directory: Path,
        config: EvalConfig,
        policy: Policy | None = None,
        device: str = "auto",
        precision: str = "auto",
        language: str | None = None,
    ):
        record = read_adapter_record(directory)
        self.name = name
        self.directory = directory
        self.base = record.base
        self.training_summary = record.training
        self.engine = LazyEngine(directory, device, precision, language)
        self.policy = record.check_policy(policy or record.policy).restrict_to_language(language or record.language)
        self.transcribes = self.policy.transcribe
        self._swept_keys = _FORECAST_SWEPT_KEYS if self.policy.endpoint_rule == "forecast" else SWEPT_POLICY_KEYS
        #: The values that the swept keys have in `policy`.
        self.initial_setting = {key: getattr(self.policy, key) for key in self._swept_keys}
        #: The settings that a policy is selected from. They are a prefix of `sweep`.
        self.candidates = build_grid(**{key: getattr(config, field) for key, field in self._swept_keys.items()})
        is_candidate = self.initial_setting in self.candidates
        self.sweep = self.candidates if is_candidate else [*self.candidates, self.initial_setting]

    def copy_with_state(self, state: StateName, setting: Setting) -> AdapterDetector:
        """Return this adapter at `setting` with the state policy `state`. Only `substantial_tokens` is swept."""
        variant = copy(self)
        variant.name, variant.is_baseline = f"{self.name}, {state}", False
        variant.policy = self.policy.copy_with(**setting, state=state)
        variant.sweep = build_grid(substantial_tokens=SUBSTANTIAL_TOKENS) if state == "rollback" else [{}]
        return variant

    def copy_with_context(self, setting: Setting) -> AdapterDetector:
        """Return this adapter at `setting`, with the other side's previous turn as its context."""
        variant = copy(self)
        variant.name, variant.is_baseline, variant.uses_other_side = f"{self.name}, with context", False, True
        variant.policy, variant.sweep = self.policy.copy_with(**setting), [{}]
        return variant

    def create_runner(self, setting: Setting) -> SessionRunner:
        """Return a runner for the adapter's policy, updated with `setting`."""
        return SessionRunner(self.engine, self.policy.copy_with(**setting))

    def get_identity(self) -> object:
        return self.engine.model_id, self.sweep, self.policy.model_dump(exclude=set(self._swept_keys))

    def get_named_settings(self, selected: Setting) -> Mapping[str, Setting]:
        return {
            f"confirm horizon {horizon}": {**selected, "confirm_horizon": horizon}
            for horizon in _REPORTED_CONFIRM_HORIZONS
            if "confirm_horizon" in self._swept_keys
        }

    def replay(
        self, streams: Sequence[Samples], settings: Sequence[Setting], other_turns: Sequence[Sequence[Word]] = ()
    ) -> list[list[list[Event]]]:
        """As `Detector.replay`. Each stream's `other_turns` become its context, one after the other, as they end."""
        policies = [self.policy.copy_with(**setting) for setting in settings]
        updates = [sorted((turn.end, truncate_context(turn.text)) for turn in turns) for turns in other_turns]
        return self.create_runner({}).sweep(streams, policies, context_updates=updates)

    def run_live(self, audio: Samples, setting: Setting) -> list[Event]:
        return self.create_runner(setting).run_live(audio)
