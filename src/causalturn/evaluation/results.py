"""The typed content of metrics.json and comparison.json. docs/benchmark.md defines the metrics."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from causalturn.core.policy import Policy
from causalturn.evaluation.measures import Measure
from causalturn.models.adapter_record import TrainingSummary
from causalturn.models.forecast_head import ForecastRecord
from causalturn.utils.records import Record
from causalturn.utils.statistics import Interval

#: The name that `eval.adapters` gives to the adapter from before fine-tuning.
PREVIOUS_ADAPTER_NAME = "before"
#: Why the adapter has its reported policy. With `start_kept`, the policy is one of `model.start`; with any other value
#: but `dev`, the adapter keeps the policy that it started with.
PolicySelection = Literal["dev", "kept_by_config", "too_few_pauses", "no_policy_within_limits", "start_kept"]
#: A verbatim copy of an object that another record defines.
JsonObject = dict[str, Any]
#: A comparison with less than any of these ranks nothing.
MIN_EVIDENCE = {"seeds": 3, "test recordings": 20, "turn ends": 50}


def _is_none(value: object) -> bool:
    return value is None


class _Result(BaseModel):
    model_config = Record.model_config


class Counts(_Result):
    """The numerators and denominators of the metrics, summed over recordings."""

    recordings: int
    turn_ends: int
    hits: int
    model_hits: int
    delay_seconds: float
    pauses: int
    cutoffs: int
    continuations: int
    resumed: int
    speech_minutes: float
    false_fires: int
    duplicates: int
    silence_fires: int
    words: int
    word_errors: int
    first_words: int
    first_word_errors: int


class Estimates(_Result):
    """Each metric, or None where its denominator is 0, with its 95% interval."""

    recall: float | None
    model_recall: float | None
    mean_delay: float | None
    cutoff_rate: float | None
    false_fires_per_min: float | None
    resume_rate: float | None
    wer: float | None
    first_word_wer: float | None
    latency_p50: float | None
    latency_p95: float | None
    intervals: dict[str, Interval | None]


class ScoreSummary(Estimates):
    """One system's scores on one list of recordings."""

    counts: Counts


class LogScore(ScoreSummary):
    """The result of `causalturn score`."""

    #: The paired differences from the log of `--against`.
    minus_other: Estimates | None = Field(None, exclude_if=_is_none)


class _SystemLabel(_Result):
    system: str
    control: bool
    condition: str
    setting: dict[str, Any]


class SystemResult(ScoreSummary, _SystemLabel):
    """One detector at one setting, on one test set under one condition."""

    #: The paired differences from the adapter; None for the adapter itself.
    minus_adapter: Estimates | None


class _PointLabel(_Result):
    #: None for an event log, which holds one system.
    system: str | None = Field(None, exclude_if=_is_none)
    point: str


class UnreachedPoint(_PointLabel):
    """An operating point that no setting reaches on dev."""

    setting: None = None


class OperatingPoint(ScoreSummary, _PointLabel):
    """The test scores of the setting that reaches an operating point on dev."""

    setting: dict[str, Any]


class SweepScore(_Result):
    """The result of `causalturn score --dev-events`."""

    points: list[OperatingPoint | UnreachedPoint]


class CurvePoint(_Result):
    setting: dict[str, Any]
    mean_delay: float | None
    cutoff_rate: float | None


class SetResult(_Result):
    """The results on one entry of `eval.sets`."""

    synthetic: bool
    model_transcribed: bool
    dev_recordings: int
    #: The number of test recordings with no speaker id. Version 1 did not count them.
    recordings_without_speaker: int | None = None
    #: Whether speaker ids prove that no test speaker is in the training or dev data.
    unseen_speakers: bool = False
    #: Each system at its selected setting, by condition. Each condition starts with the adapter.
    rows: list[SystemResult]
    #: Each baseline at its lowest cut-off rate within the adapter's mean delay on test.
    same_delay: list[SystemResult]
    points: list[OperatingPoint | UnreachedPoint]
    curves: dict[str, list[CurvePoint]]

    @property
    def adapter_row(self) -> SystemResult:
        """The adapter under the first condition."""
        return self.rows[0]

    @property
    def primary_rows(self) -> list[SystemResult]:
        """Every system under the first condition, starting with the adapter."""
        return [row for row in self.rows if row.condition == self.adapter_row.condition]

    @property
    def adapter_rows(self) -> list[SystemResult]:
        """The adapter under every condition."""
        return [row for row in self.rows if row.system == self.adapter_row.system]

    def get_same_delay_rows(self, condition: str) -> list[SystemResult]:
        """Return the entries of `same_delay` under `condition`."""
        return [row for row in self.same_delay if row.condition == condition]


class AdapterResult(_Result):
    name: str
    base: str
    training: TrainingSummary
    policy: Policy
    #: False if a policy was to be selected and none met the limits.
    within_limits: bool
    #: None in version 1, which did not record it.
    policy_selection: PolicySelection | None = None
    #: With "start_kept": why the adapter that the run trained did not replace `model.start`.
    rejection_reason: str | None = Field(None, exclude_if=_is_none)


class ProbeResults(_Result):
    split: str
    measures: list[Measure]


class TrainingHistory(_Result):
    #: The `holdout` list of history.json.
    snapshots: list[JsonObject]
    #: Whether each holdout example's target ends with the end marker.
    fires: list[bool]
    #: The result of the oscillation test; None if the holdout has only one class.
    oscillation: JsonObject | None


class _ResultRecord(Record):
    def to_dict(self) -> JsonObject:
        """Return the file's content, without `format` and `version`."""
        return self.model_dump(mode="json")


class Metrics(_ResultRecord):
    """metrics.json."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    KIND: ClassVar[str] = "metrics"
    VERSION: ClassVar[int] = 2

    adapter: AdapterResult
    #: The description of each condition, by name.
    conditions: dict[str, str]
    normalizer: str = Field(alias="normaliser")
    max_false_fires_per_min: float
    sets: dict[str, SetResult]
    compute_ms_per_chunk: dict[str, float]
    probes: ProbeResults | None = Field(None, exclude_if=_is_none)
    #: The calibration of the forecast head, if the adapter has one.
    forecast: ForecastRecord | None = Field(None, exclude_if=_is_none)
    #: The silence-append intervention.
    clips: list[Measure] = Field(default_factory=list)
    #: The content of audit.json. This and `history` are present only if the run trained the adapter.
    audit: JsonObject | None = Field(None, exclude_if=_is_none)
    history: TrainingHistory | None = Field(None, exclude_if=_is_none)

    @property
    def has_dev_data(self) -> bool:
        return any(result.dev_recordings for result in self.sets.values())


class SeedEstimate(_Result):
    """One metric over a composition's seeds: the mean, its 95% interval, and each seed's value."""

    value: float | None
    interval: Interval | None
    seeds: list[float]


class CompositionResult(_Result):
    #: The audit tests that found a leak, or gave a warning, for any seed.
    leaks: list[str]
    warnings: list[str]
    figures: dict[str, SeedEstimate]
    #: Indexed by set, condition and metric.
    replay: dict[str, dict[str, dict[str, SeedEstimate]]]
    #: One for each seed.
    histories: list[TrainingHistory]
    #: One more than the number of compositions that are clearly better; None without `MIN_EVIDENCE`. Version 1 ranked
    #: the means alone.
    clip_rank: int | None = None
    replay_rank: int | None = None
    #: The seeds whose adapter failed the regression check, so that `model.start` was evaluated instead.
    rejected_seeds: list[int] = Field(default_factory=list)


class SampleSize(_Result):
    seeds: int
    recordings: int


class DifferenceEstimate(_Result):
    """A paired difference, with its 95% interval over seeds and recordings."""

    value: float
    interval: Interval
    #: If the interval includes 0: a sample that would detect a true difference of `value`, unless it is too large.
    required_sample: SampleSize | None = None

    @property
    def sign(self) -> int:
        """The sign of the difference, or 0 if its interval includes 0."""
        return (self.interval[0] > 0) - (self.interval[1] < 0)


class PairedDifference(_Result):
    """The composition `first` minus `second`, on all test sets under the first condition."""

    first: str
    second: str
    errors_per_turn: DifferenceEstimate
    mean_delay: DifferenceEstimate
    #: None if the sets have no pauses.
    cutoff_rate: DifferenceEstimate | None


class ComparisonSet(_Result):
    synthetic: bool
    #: Indexed by condition.
    counts: dict[str, Counts]


class Comparison(_ResultRecord):
    """comparison.json."""

    KIND: ClassVar[str] = "comparison"
    VERSION: ClassVar[int] = 2

    base: str
    seeds: list[int]
    #: Whether the training data includes synthetic speech.
    synthetic: bool
    conditions: dict[str, str]
    sets: dict[str, ComparisonSet]
    compositions: dict[str, CompositionResult]
    #: Every pair of compositions, in ascending order of their errors per turn. Empty without `MIN_EVIDENCE`.
    differences: list[PairedDifference] = Field(default_factory=list)
    #: The composition that has clearly fewer errors per turn than each other one.
    winner: str | None = None

    @property
    def evidence(self) -> dict[str, int]:
        """The count of each item of `MIN_EVIDENCE`, under the first condition."""
        counts = [test_set.counts[next(iter(self.conditions))] for test_set in self.sets.values()]
        return {
            "seeds": len(self.seeds),
            "test recordings": sum(entry.recordings for entry in counts),
            "turn ends": sum(entry.turn_ends for entry in counts),
        }
