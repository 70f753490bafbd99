"""The properties of an example that the tests use, in one form for pools and for external datasets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from causalturn.auditing.findings import Clip, Finding, Severity
from causalturn.core.text import normalize_word
from causalturn.labeling.completeness import judge_by_word_list
from causalturn.labeling.dictation.parsing import find_dictation
from causalturn.labeling.dictation.patterns import Pattern
from causalturn.labeling.markers import END_MARKER, has_end_marker, strip_markers

_EXAMPLE_COUNT = 3
_MIN_JUDGE_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Observation:
    clip: Clip
    context: str
    duration: float
    #: Equal for examples with identical samples.
    audio_hash: str
    #: Whether enough silence for an end marker follows the last word. None if it is too near the limit to decide.
    has_end_silence: bool | None
    #: Whether some end marker has no silence before it.
    has_premature_marker: bool
    has_digital_silence: bool
    #: Whether the last turn is complete. None if judges could disagree, or if there is no transcript.
    is_complete: bool | None
    #: False for an example of silence or noise alone.
    has_speech: bool
    speaker: str = ""
    source: str = ""
    #: Whether the clip fires and stops where its speech has just ended, as the clips of an offline corpus do.
    fires_at_speech_end: bool = False
    #: Whether the labeler's output changes when the timeline after the cut is changed.
    depends_on_future: bool = False
    #: Identify the recorded speech in the example. Examples that share a key contain the same speech.
    speech_keys: Sequence[Hashable] = ()

    @property
    def fires(self) -> bool:
        return has_end_marker(self.clip.text)


def build_finding(
    test: str, severity: Severity, flagged_observations: Sequence[Observation], out_of: int, problem: str, repair: str
) -> Finding:
    """Build a `Finding` that lists all `flagged_observations`, with a few evenly spaced ones as its examples."""
    examples = flagged_observations[:: max(1, len(flagged_observations) // _EXAMPLE_COUNT)][:_EXAMPLE_COUNT]
    return Finding(
        test=test,
        severity=severity,
        count=len(flagged_observations),
        out_of=out_of,
        problem=problem,
        repair=repair,
        examples=[example.clip for example in examples],
        rows=[offender.clip.location for offender in flagged_observations],
    )


def get_last_turn(target: str) -> tuple[str, ...]:
    """Return the normalized words that the final decision of `target` applies to."""
    turn = strip_markers(target.removesuffix(END_MARKER).rpartition(END_MARKER)[2])
    return tuple(word for word in map(normalize_word, turn.split()) if word)


def judge_by_consensus(
    target: str, context: str, has_end_silence: bool | None, patterns: Sequence[Pattern]
) -> bool | None:
    """Return whether the last turn of `target` is complete, or None if the dataset's own judge might disagree.

    This is the word list's verdict. Where that contradicts the label, it counts only if the learned judge confirms it
    with high confidence and no value of `patterns` is being dictated.
    """
    words = get_last_turn(target)
    is_complete = judge_by_word_list(words)
    if not (has_end_silence and words) or is_complete == has_end_marker(target):
        return is_complete
    last_token = strip_markers(target).split()[-1]
    if (
        (last_token.isupper() and not target.isupper())
        or any(character.isdigit() or character == "@" for word in words for character in word)
        or any(pattern.is_announced(f"{context} {' '.join(words)}") for pattern in patterns)
        or any(match.end == len(words) for match in find_dictation(words, context, patterns))
    ):
        return None
    from causalturn.labeling.learned_judge import load_judge  # It imports torch, and many datasets never need it.

    probability = load_judge().compute_probability(words, context)
    return is_complete if (probability if is_complete else 1 - probability) >= _MIN_JUDGE_CONFIDENCE else None
