"""The oscillation test. On contradictory labels, a model alternates between always firing and always holding."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
from pydantic import Field

from causalturn.auditing.findings import Finding, ResultModel
from causalturn.training.history import HoldoutScore

# A snapshot is in the fire mode or the hold mode if that class's accuracy exceeds the other's by this margin.
_MODE_MARGIN = 0.25
_MIN_MODE_FLIPS = 3
# This fraction of the snapshots is skipped, since every model starts in the hold mode.
_WARMUP_FRACTION = 0.2
_MIN_THRESHOLD_CROSSINGS = 3


class Snapshot(Protocol):
    """One checkpoint's decisions on a holdout, such as a `HoldoutScore`."""

    @property
    def fire_accuracy(self) -> float | None: ...
    @property
    def hold_accuracy(self) -> float | None: ...
    @property
    def p_end(self) -> Sequence[float]: ...


class Oscillation(ResultModel):
    #: The number of snapshots after the warmup.
    snapshots: int
    #: The number of changes between the fire mode and the hold mode.
    flips: int
    #: The correlation of fire accuracy and hold accuracy. None if either is constant.
    correlation: float | None
    #: The fraction of holdout examples whose `p_end` crosses 0.5 at least three times.
    oscillating_fraction: float | None = Field(validation_alias="swinging", serialization_alias="swinging")

    @property
    def oscillates(self) -> bool:
        return self.flips >= _MIN_MODE_FLIPS


def measure_oscillation(scores: Sequence[Snapshot]) -> Oscillation | None:
    """Measure the oscillation of `scores`, in step order. Return None if the holdout lacks one of the two classes."""
    scores = scores[int(_WARMUP_FRACTION * len(scores)) :]
    if not scores or None in (scores[0].fire_accuracy, scores[0].hold_accuracy):
        return None
    fire, hold = np.array([(score.fire_accuracy, score.hold_accuracy) for score in scores]).T
    modes = [difference > 0 for difference in (fire - hold).tolist() if abs(difference) >= _MODE_MARGIN]
    crossing_counts = np.diff(np.array([score.p_end for score in scores]) >= 0.5, axis=0).sum(axis=0)
    is_oscillating = crossing_counts >= _MIN_THRESHOLD_CROSSINGS
    return Oscillation(
        snapshots=len(scores),
        flips=sum(previous != mode for previous, mode in pairwise(modes)),
        correlation=round(float(np.corrcoef(fire, hold)[0, 1]), 3) if np.ptp(fire) and np.ptp(hold) else None,
        oscillating_fraction=round(float(is_oscillating.mean()), 3) if len(is_oscillating) else None,
    )


def run_oscillation_test(scores: Sequence[HoldoutScore]) -> Iterator[Finding]:
    """Yield a warning if `scores` oscillate."""
    if (oscillation := measure_oscillation(scores)) and oscillation.oscillates:
        yield Finding(
            test="oscillation",
            severity="warning",
            count=oscillation.flips,
            out_of=oscillation.snapshots,
            problem="holdout snapshots flip between a fire mode and a hold mode",
            repair="The pool probably has opposite labels on similar examples: see the twin test. "
            "If it does not, lower train.learning_rate.",
        )


def get_oscillation_warning(scores: Sequence[HoldoutScore]) -> str | None:
    """Return a warning for the trainer's log if `scores` oscillate and the last one adds a flip."""
    finding, previous = next(run_oscillation_test(scores), None), next(run_oscillation_test(scores[:-1]), None)
    if finding is None or (previous and finding.count <= previous.count):
        return None
    return f"{finding.count} of {finding.out_of} {finding.problem}. {finding.repair}"
