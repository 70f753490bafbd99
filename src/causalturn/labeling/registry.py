"""The labelers by stored name: the causal one, and the non-causal ones that exist only for leak studies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from causalturn.core.timeline import TIME_TOLERANCE, Timeline
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.labeling.labeler import LabelingRules, generate_label
from causalturn.utils.errors import InputError


@dataclass(frozen=True)
class Labeler:
    #: The name that schemas register with and pools store.
    name: str
    #: Whether the target depends only on the timeline before the cut.
    is_causal: bool
    #: Takes a whole timeline, the cut, the context and the rules.
    generate_target: Callable[[Timeline, float, str, LabelingRules], str]


def _generate_causal_target(timeline: Timeline, cut: float, context: str, rules: LabelingRules) -> str:
    return generate_label(timeline.until(cut), context, rules)


def _generate_hindsight_target(timeline: Timeline, cut: float, context: str, rules: LabelingRules) -> str:
    """Fire if no word follows `cut`, or if `timeline.turn_ends` has the last word before it. `rules` is ignored."""
    prefix = timeline.until(cut)
    is_marked_end = any(prefix.words[-1].end - TIME_TOLERANCE <= end <= cut for end in timeline.turn_ends or ())
    is_turn_end = is_marked_end or timeline.words == prefix.words

    def judge_by_future(words: Sequence[str], context: str) -> bool:
        return is_turn_end and list(words) == [word.normalized_text for word in prefix.words]

    return generate_label(replace(prefix, duration=cut + END_SILENCE_SECONDS), context, LabelingRules(judge_by_future))


_LABELERS = {
    labeler.name: labeler
    for labeler in (
        Labeler("causal", is_causal=True, generate_target=_generate_causal_target),
        Labeler("hindsight", is_causal=False, generate_target=_generate_hindsight_target),
    )
}


def get_labeler(name: str) -> Labeler:
    """Return the labeler that is registered as `name`, or raise `InputError`."""
    if name not in _LABELERS:
        raise InputError(f"unknown labeler '{name}': use one of {', '.join(_LABELERS)}")
    return _LABELERS[name]
