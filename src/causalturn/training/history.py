"""The losses and holdout scores of a training run. This module does not import torch."""

from dataclasses import dataclass, field

from pydantic import ConfigDict, with_config

from causalturn.utils.records import Record

HISTORY_FILE = "history.json"


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class HoldoutScore:
    """The result of decoding the holdout after `step` optimizer steps."""

    step: int
    #: Per schema, the fraction of examples with the target's number of end markers and its final decision.
    accuracy: dict[str, float]
    #: The mean of `accuracy` over schemas.
    composite: float
    wer: float
    #: Each probe's value, and their combined `score`.
    probes: dict[str, float] = field(default_factory=dict)
    #: The accuracy of the final decision on targets with and without an end marker; None if there is no such target.
    fire_accuracy: float | None = None
    hold_accuracy: float | None = None
    #: One value per holdout example.
    p_end: list[float] = field(default_factory=list)

    @property
    def selection_score(self) -> tuple[float, float]:
        """The sort key for checkpoint selection. Higher is better."""
        return round(self.composite + self.probes.get("score", 0), 6), -self.wer


class TrainingHistory(Record):
    """The content of `history.json`."""

    KIND = "history"

    #: The number of completed optimizer steps.
    step: int
    #: Wall time in the training loop, including holdout scoring.
    seconds: float
    #: The total duration of the audio in all steps.
    audio_seconds: float
    #: (step, mean loss since the previous entry).
    losses: list[tuple[int, float]]
    holdout: list[HoldoutScore]


def select_best_score(scores: list[HoldoutScore]) -> HoldoutScore:
    """Return the score with the highest `selection_score`, and the latest one in a tie."""
    return max(reversed(scores), key=lambda score: score.selection_score)
