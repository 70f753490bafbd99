"""The streaming settings that are applied outside the model. Durations are in seconds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from causalturn.core.language import ENGLISH
from causalturn.core.state_policy import StateName
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.utils.settings import Settings


class Policy(Settings):
    """When a session decodes and when it ends a turn."""

    #: What decides the wait in a silence: the `marker` probability, or the adapter's `forecast` head.
    #: `forecast` decides once, 0.2 s into a silence, and does not use `doubt_wait`, `schedule` or `silence_steps`.
    endpoint_rule: Literal["marker", "forecast"] = "marker"
    #: The `p_end` at or above which a turn ends. At 1, only `timeout` ends turns.
    threshold: float = Field(0.5, ge=0, le=1)
    #: The longest additional silence before an uncertain end: 0 at a `p_end` of 0.99, and all of it at `threshold`.
    doubt_wait: float = Field(0, ge=0, le=10)
    #: With the forecast rule, the least silence after words that are surely incomplete, such as "um" or half a number.
    hold_wait: float = Field(0, ge=0, le=10)
    #: The additional silence before every end by the model, in chunks. Speech cancels the end.
    confirm_horizon: float = Field(0, ge=0, le=20)
    #: The time after the last new word at which a turn ends regardless of `p_end`.
    timeout: float = Field(2.0, ge=0.1, le=60)
    #: The interval between partial steps, and between decision steps on the `grid` schedule.
    chunk: float = Field(0.5, ge=0.05, le=1)
    #: `silence` decides when a silence reaches each of `silence_steps`; `grid` decides at the end of every chunk.
    schedule: Literal["silence", "grid"] = "silence"
    #: The silence durations at which the `silence` schedule runs a decision step.
    silence_steps: tuple[Annotated[float, Field(ge=0.1, le=3)], ...] = Field(
        (END_SILENCE_SECONDS, 0.45, 0.8), min_length=1
    )
    #: The interval between decision steps during speech, since noise can mask a silence from the speech detector.
    check_interval: float = Field(2.5, ge=0.2, le=10)
    #: If false (turn-only mode), only the encoder runs and events have no text. It needs `endpoint_rule: forecast`.
    transcribe: bool = True
    #: Whether `end` events have `words`, if the backbone gives word times. This changes none of their other fields.
    word_times: bool = True
    #: Whether spoken numbers are written in digits, for an English adapter that transcribes them as words.
    format_numbers: bool = False
    #: Whether to ignore the echo of the context, and a quieter voice that follows a finished turn.
    reject_other_voices: bool = True
    #: Whether each chunk of speech is decoded for a `partial` event. This changes no `end` event.
    partials: bool = True
    #: The probability of the eager marker at which `eager_end` is emitted, 0.15 s into a silence; null for no
    #: `eager_end` events. This changes no `end` event.
    eager_threshold: float | None = Field(0.5, ge=0, le=1)
    #: Whether each new end marker inside a transcript emits an `end` with no text, while the turn continues. It
    #: reproduces the replay of Li and Shi, and applies only if `confirm_horizon` is 0.
    count_inner_markers: bool = False
    #: The speech detector: `adaptive` tracks the noise floor, `voice` adds a VAD, and `rms` uses `rms_threshold`.
    gate: Literal["voice", "adaptive", "rms"] = "voice"
    #: The RMS amplitude at or above which a 10 ms frame is speech, for `gate: rms`.
    rms_threshold: float = Field(1e-3, gt=0, le=1)
    #: The number of tokens at the end of a hypothesis that the next step may revise.
    rollback: int = Field(5, ge=0)
    #: The duration at which a segment is split at a quiet point. Its turn continues in a new segment.
    max_segment: float = Field(12.0, ge=4, le=25)
    #: What precedes a turn's audio: nothing (`fresh`), the channel before it (`continuous`), the previous turn
    #: (`carry`), or the last substantial turn (`rollback`).
    state: StateName = "fresh"
    #: The duration of the audio that `state` carries over.
    carried_seconds: float = Field(3, ge=1, le=5)
    #: The number of tokens from which a turn is substantial, for `state: rollback`.
    substantial_tokens: int = Field(5, ge=0)
    #: The largest logit bias for tokens that continue a word of the context; 0 disables biasing.
    context_bias: float = Field(3, ge=0, le=20)
    #: The token budget per second of audio, which stops a decode that loops.
    tokens_per_second: float = Field(9.0, gt=0, le=100)

    def restrict_to_language(self, language: str) -> Self:
        """Return this policy with its English-only settings switched off, unless `language` is English."""
        return self if language == ENGLISH else self.copy_with(format_numbers=False)

    @model_validator(mode="after")
    def _check_turn_only_mode(self) -> Self:
        if not self.transcribe and self.state != "fresh":
            raise ValueError(f"transcribe=false needs state=fresh, not {self.state}")
        return self
