"""When a turn ends. Positions are sample indices from the start of the stream, and durations are sample counts."""

import math

from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.inference.engine import Hypothesis
from causalturn.labeling.forecast_targets import FORECAST_SILENCE_SECONDS
from causalturn.streaming.forecast_wait import compute_end_probability, find_confident_wait, find_optimal_wait
from causalturn.streaming.marker_hold import compute_hold_certainty

# At this `p_end` and above, no part of `Policy.doubt_wait` is added.
_CERTAIN_PROBABILITY = 0.99
_LOG_ODDS_EPSILON = 1e-6


class EndpointRule:
    """Applies a policy's `endpoint_rule`, thresholds, waits and `timeout` to hypotheses. Stateless."""

    def __init__(self, policy: Policy):
        self._policy = policy
        self.uses_forecast = policy.endpoint_rule == "forecast"
        #: Whether decision steps run at the end of every chunk instead of at `silence_steps`.
        self.uses_grid = policy.schedule == "grid" and not self.uses_forecast
        durations = (FORECAST_SILENCE_SECONDS,) if self.uses_forecast else policy.silence_steps
        #: The silence durations at which decision steps run, in ascending order.
        self.silence_steps = sorted(map(seconds_to_samples, durations))
        self._confirm_horizon = round(policy.confirm_horizon * seconds_to_samples(policy.chunk))

    def compute_end_in_silence(
        self, hypothesis: Hypothesis, position: int, silence_start: int, next_decision: int | None
    ) -> int | None:
        """Return the position at which the turn ends unless speech resumes, or None to hold the turn.

        Args:
            hypothesis: The result of a decision step.
            position: The position of that step.
            silence_start: The position at which the current silence began.
            next_decision: The position of the next decision step in this silence, if there is one. If it is due
                before the doubt wait is over, the turn is held and that step decides.
        """
        if hypothesis.forecast:
            wait = find_optimal_wait(hypothesis.forecast, self._policy.threshold, self._policy.timeout)
            if wait is None or not self._has_speech(hypothesis):
                return None
            return max(position, silence_start + self._apply_hold(wait, hypothesis)) + self._confirm_horizon
        if not self._predicts_end(hypothesis):
            return None
        doubt_wait = self._compute_doubt_wait(hypothesis.p_end)
        wait_end = max(position, silence_start + self.silence_steps[0] + doubt_wait) if doubt_wait else position
        if next_decision is not None and next_decision <= wait_end:
            return None
        return wait_end + self._confirm_horizon

    def should_end_in_speech(self, hypothesis: Hypothesis) -> bool:
        """Return whether a decision step ends the turn although the speech detector reports speech.

        Noise can mask a silence from the detector. No wait can be measured then, so only an end that needs none counts.
        The forecast rule always needs one.
        """
        return (
            self._predicts_end(hypothesis)
            and not (self._confirm_horizon or self.uses_forecast)
            and self._compute_doubt_wait(hypothesis.p_end) <= seconds_to_samples(END_SILENCE_SECONDS)
        )

    def should_end_eagerly(self, hypothesis: Hypothesis) -> bool:
        """Return whether the `hypothesis` of an eager step emits `eager_end`."""
        threshold = self._policy.eager_threshold
        return threshold is not None and bool(hypothesis.text) and _reaches_threshold(hypothesis.p_eager, threshold)

    def compute_eager_end(self, hypothesis: Hypothesis, silence_start: int) -> int | None:
        """Return the position at which the forecast of `hypothesis` reaches `eager_threshold`, if it does."""
        threshold = self._policy.eager_threshold
        wait = None if threshold is None else find_confident_wait(hypothesis.forecast, threshold)
        if wait is None or not self._has_speech(hypothesis):
            return None
        return silence_start + self._apply_hold(wait, hypothesis)

    def compute_end_score(self, hypothesis: Hypothesis, silence_samples: int) -> float:
        """Return `p_end` after a silence of `silence_samples`, or 0 if no `threshold` would end the turn yet."""
        if not self._has_speech(hypothesis):
            return 0.0
        if not self.uses_forecast:
            return hypothesis.p_end
        if not hypothesis.forecast or silence_samples < self._apply_hold(0, hypothesis):
            return 0.0
        return compute_end_probability(hypothesis.forecast, silence_samples / SAMPLE_RATE)

    def compute_timeout_in_silence(self, last_word_position: int) -> int:
        """Return the position at which a held turn times out."""
        return last_word_position + seconds_to_samples(self._policy.timeout)

    def compute_timeout_in_speech(self, last_word_position: int) -> int:
        """Return the position from which sound without a new word times out: at least one `check_interval` later."""
        return last_word_position + seconds_to_samples(max(self._policy.timeout, self._policy.check_interval))

    def _apply_hold(self, wait_seconds: float, hypothesis: Hypothesis) -> int:
        """Return the duration of the forecast's `wait_seconds`, or of the marker's hold if that is longer."""
        return seconds_to_samples(max(wait_seconds, self._policy.hold_wait * compute_hold_certainty(hypothesis)))

    def _has_speech(self, hypothesis: Hypothesis) -> bool:
        """In turn-only mode, the session requests a forecast only for speech."""
        return bool(hypothesis.text) or not self._policy.transcribe

    def _predicts_end(self, hypothesis: Hypothesis) -> bool:
        return bool(hypothesis.text) and _reaches_threshold(hypothesis.p_end, self._policy.threshold)

    def _compute_doubt_wait(self, p_end: float) -> int:
        """Interpolate linearly in log-odds from all of `doubt_wait` at `threshold` to 0 at `_CERTAIN_PROBABILITY`."""
        certain, threshold, actual = map(_compute_log_odds, (_CERTAIN_PROBABILITY, self._policy.threshold, p_end))
        uncertainty = min(1, (certain - actual) / (certain - threshold)) if certain > max(actual, threshold) else 0
        return seconds_to_samples(self._policy.doubt_wait * uncertainty)


def _reaches_threshold(probability: float, threshold: float) -> bool:
    """A `threshold` of 1 is never reached, although a `probability` can round to 1."""
    return threshold < 1 and probability >= threshold


def _compute_log_odds(probability: float) -> float:
    return math.log((probability + _LOG_ODDS_EPSILON) / (1 - probability + _LOG_ODDS_EPSILON))
