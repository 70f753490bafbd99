"""The `eval` config section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from causalturn.core.state_policy import StateName
from causalturn.corpora.config import Source
from causalturn.evaluation.baselines.registry import validate_detector_name
from causalturn.utils.settings import Proportion, Settings

ConditionName = Literal["clean", "mulaw", "noise20", "noise10", "reverb", "quiet", "zeros"]
DetectorName = Annotated[str, AfterValidator(validate_detector_name)]
#: An RNN-T's chunk length in milliseconds: a whole number of 80 ms frames.
LookAhead = Annotated[int, Field(ge=80, le=1120, multiple_of=80)]


class ProbeConfig(Settings):
    """Each probe runs if its source or its count is set."""

    #: The split of synthetic voices and names.
    split: Literal["dev", "test"] = "test"
    #: Recordings of single digits, from which phone and card numbers are spliced.
    digits: Source | None = None
    #: The number of phone numbers, and of card numbers.
    numbers: int = Field(250, ge=1, le=100_000)
    #: The number of those phone numbers, and card numbers, that are also read with 1.4 to 2.5 s between groups.
    slow_numbers: int = Field(0, ge=0, le=100_000)
    #: Transcribed two-sided calls, whose turns with a time, an amount or a phone number are decoded.
    values: Source | None = None
    #: The number of 20 s clips of `eval.noises` that are decoded with a hotword list.
    noise_clips: int = Field(0, ge=0, le=100_000)
    #: The number of spelled items, half names and half e-mail addresses, decoded with and without their profile.
    spelled: int = Field(0, ge=0, le=100_000)
    #: The number of spelled items that are decoded with another person's profile.
    wrong_profiles: int = Field(0, ge=0, le=100_000)
    #: Recordings with rare words, decoded with and without a hotword list.
    hotwords: Source | None = None
    #: The number of hotword recordings that are also decoded after 12 s of other speech.
    hotwords_later: int = Field(0, ge=0)
    #: Recordings on which WER is compared with the base model's.
    transcription: Source | None = None

    @model_validator(mode="after")
    def _require_probe(self) -> Self:
        if not (self.sources or self.spelled or self.wrong_profiles or self.noise_clips):
            raise ValueError(
                "set one of digits, values, noise_clips, spelled, wrong_profiles, hotwords and transcription"
            )
        return self

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self.digits, self.values, self.hotwords, self.transcription) if source]


class TurnSet(Settings):
    """A named set of recordings with turns."""

    #: The sources on which settings are selected.
    dev: tuple[Source, ...] = ()
    #: The sources on which results are reported.
    test: tuple[Source, ...] = Field(min_length=1)


class TransducerConfig(Settings):
    """A streaming RNN-T. A plain string sets `model`."""

    #: A `.nemo` file, a Transformers directory, or the hub id of either.
    model: str = Field(min_length=1)
    #: The chunk length in milliseconds, a multiple of 80.
    look_ahead_ms: LookAhead = 160

    @model_validator(mode="before")
    @classmethod
    def _parse_model_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value


class EvalConfig(Settings):
    """The replay benchmark. Times are in seconds."""

    #: The sets to replay, by name.
    sets: dict[str, TurnSet] = Field(default_factory=dict)
    #: The baselines and controls: any of gate, rms, silero, smart-turn, smart-turn-silero, zero and random.
    detectors: tuple[DetectorName, ...] = ("gate", "rms", "zero", "random")
    #: Additional adapters to compare: a directory for each name. One named `before` is reported at its own policy.
    adapters: dict[str, str] = Field(default_factory=dict)
    #: Additional state policies under which the adapter is replayed.
    states: tuple[StateName, ...] = ()
    #: Whether the adapter is also replayed with the other side's previous turn as its context.
    with_context: bool = False
    #: Streaming RNN-Ts by name. Each gives one detector for each state policy, with ends from a Silero timeout.
    transducers: dict[str, TransducerConfig] = Field(default_factory=dict)
    #: The acoustic conditions. Settings are selected under the first.
    conditions: tuple[ConditionName, ...] = Field(("clean",), min_length=1)
    #: The duration of the random sample of each test set that later conditions replay; null for the whole set.
    condition_seconds: float | None = Field(None, gt=0)
    #: Later conditions under which sets with dev data are replayed whole, and baselines are matched on delay again.
    matched_conditions: tuple[ConditionName, ...] = ()
    #: Noise recordings for the noise conditions. With none, the noise is synthetic.
    noises: tuple[str, ...] = ()
    #: Room impulse responses for the reverb condition.
    impulses: tuple[str, ...] = ()
    #: The dictation, context and transcription probes.
    probes: ProbeConfig | None = None
    #: The number of test turns in the silence-append intervention.
    clips: int = Field(100, ge=0, le=100_000)
    #: The values of `policy.threshold` in the adapter's sweep.
    thresholds: tuple[Proportion, ...] = Field((0.1, 0.3, 0.5, 0.7, 0.9, 0.97), min_length=1)
    #: The values of `policy.doubt_wait` in the adapter's sweep.
    doubt_waits: tuple[float, ...] = Field((0, 0.3, 0.6), min_length=1)
    #: The values of `policy.confirm_horizon` in the adapter's sweep.
    confirm_horizons: tuple[float, ...] = Field((0, 0.2, 0.4, 1, 2), min_length=1)
    #: The values of `policy.timeout` in the adapter's sweep.
    timeouts: tuple[float, ...] = Field((1.0, 1.5, 2.5), min_length=1)
    #: The values of `policy.threshold` in the sweep of an adapter with the forecast rule, in place of `thresholds`.
    forecast_thresholds: tuple[Proportion, ...] = Field(
        (0.3, 0.45, 0.6, 0.7, 0.75, 0.8, 0.83, 0.86, 0.89, 0.92, 0.95, 0.98), min_length=1
    )
    #: The values of `policy.timeout` in that sweep, in place of `timeouts`.
    forecast_timeouts: tuple[float, ...] = Field((3.0,), min_length=1)
    #: Evaluate the adapter's current policy instead of selecting and storing one. No dev data is then required.
    keep_policy: bool = False
    #: The minimum number of dev pauses for selecting a policy. With fewer, the adapter keeps its policy.
    min_dev_pauses: int = Field(50, ge=0)
    #: The selected policy's maximum mean delay on dev.
    max_mean_delay: float = Field(0.6, gt=0)
    #: The selected policy's maximum median latency on dev; null for no limit.
    max_median_latency: float | None = Field(None, gt=0)
    #: The selected policy's minimum `model_recall` on dev.
    min_model_share: Proportion = 0

    @model_validator(mode="after")
    def _check_matched_conditions(self) -> Self:
        if missing := set(self.matched_conditions) - set(self.conditions):
            raise ValueError(f"matched_conditions: add '{min(missing)}' to conditions too")
        return self
