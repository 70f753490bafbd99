"""The prefix, twin and phantom-condition tests."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.stats import binom

from causalturn.auditing.findings import Coverage, Finding, Severity
from causalturn.auditing.observations import Observation, build_finding, get_last_turn

# Judges of completeness disagree on up to these fractions of the firing examples and of the holding examples.
_JUDGE_FIRE_TOLERANCE, _JUDGE_HOLD_TOLERANCE = 0.02, 0.015
# A count is a leak only above this quantile of the counts that errors at half of the tolerance give.
_ERROR_QUANTILE = 0.9
# Where there is a tolerance, this many errors are never a leak.
_MIN_TOLERATED_COUNT = 2
_RULE = "end a turn only once its words are complete and 0.3 s of silence has been observed"

#: The examples of one key that have the minority label, and those that have the majority label.
type _OpposedGroup = tuple[list[Observation], list[Observation]]


@dataclass(frozen=True)
class Limits:
    """The thresholds of the tests, which depend on how a dataset's silences are known."""

    #: Contradictions in up to this fraction of the firing examples are a warning, and above it a leak.
    tolerance: float
    #: The same, for examples that fire where their speech has just ended. Errors rarely put a cut exactly there.
    speech_end_tolerance: float
    #: A test is inconclusive if it judges fewer rows than this, or a smaller fraction of those that it applies to.
    min_judged_rows: int
    min_judged_fraction: float

    def build_coverage(self, test: str, judged: int, out_of: int, requirement: str) -> Coverage:
        """Return the coverage of `test`, with `requirement` if `judged` is too low."""
        if judged >= max(self.min_judged_rows, self.min_judged_fraction * out_of):
            return Coverage(test=test, judged=judged, out_of=out_of)
        return Coverage(test=test, judged=judged, out_of=out_of, status="inconclusive", requirement=requirement)


#: For a pool, whose word times are stored and whose labeler is rerun on every row.
EXACT_LIMITS = Limits(tolerance=0, speech_end_tolerance=0, min_judged_rows=0, min_judged_fraction=0)
#: For silences that are measured from audio. A wrong word time or a noise hides about one in fifty.
MEASURED_LIMITS = Limits(tolerance=0.04, speech_end_tolerance=0.02, min_judged_rows=20, min_judged_fraction=0.5)


def _get_severity(count: int, out_of: int, tolerance: float) -> Severity:
    """In a small dataset, errors can exceed `tolerance` by chance, so `count` must also be significant."""
    max_error_count = 0
    if tolerance and out_of:
        max_error_count = max(_MIN_TOLERATED_COUNT, binom.ppf(_ERROR_QUANTILE, out_of, tolerance / 2))
    return "leak" if count > max(tolerance * out_of, max_error_count) else "warning"


def _get_premature_severity(premature: Sequence[Observation], out_of: int, limits: Limits) -> Severity:
    speech_end_count = sum(example.fires_at_speech_end for example in premature)
    if _get_severity(speech_end_count, out_of, limits.speech_end_tolerance) == "leak":
        return "leak"
    return _get_severity(len(premature), out_of, limits.tolerance)


def _measure_marker_coverage(test: str, marked: Sequence[Observation], limits: Limits) -> Coverage:
    judged = sum(example.has_premature_marker or example.has_end_silence is not None for example in marked)
    requirement = "more clips with an end marker whose trailing silence is under 0.13 s or at least 0.4 s"
    return limits.build_coverage(test, judged, len(marked), requirement)


def run_prefix_test(examples: Sequence[Observation], limits: Limits) -> Iterator[Finding | Coverage]:
    """Test whether each label of `examples` can be computed from the input before it."""
    marked = [example for example in examples if example.fires or example.has_premature_marker]
    yield _measure_marker_coverage("prefix", marked, limits)
    if non_causal := [example for example in examples if example.depends_on_future]:
        yield build_finding(
            "prefix",
            "leak",
            non_causal,
            len(examples),
            "examples get another label when the audio after their cut is changed",
            "Remove the schemas that have a non-causal labeler from pool.shares.",
        )
    if premature := [example for example in marked if example.has_premature_marker]:
        yield build_finding(
            "prefix",
            _get_premature_severity(premature, len(marked), limits),
            premature,
            len(marked),
            "marked examples have an end marker with no silence before it, so only later audio justifies it",
            f"Extend these clips with their trailing silence, or remove the marker: {_RULE}.",
        )


def _find_opposed_groups(
    examples: Sequence[Observation], get_key: Callable[[Observation], Hashable]
) -> list[_OpposedGroup]:
    """Group `examples` by key, in linear time, and return the groups that have both labels."""
    groups: dict[Hashable, _OpposedGroup] = defaultdict(lambda: ([], []))
    for example in examples:
        groups[get_key(example)][example.fires].append(example)
    return [(min(group, key=len), max(reversed(group), key=len)) for group in groups.values() if all(group)]


def _with_example_pairs(finding: Finding, groups: Sequence[_OpposedGroup]) -> Finding:
    largest_groups = sorted(groups, key=lambda group: -len(group[0]))[:2]
    return finding.model_copy(update={"examples": [members[0].clip for group in largest_groups for members in group]})


def run_twin_test(examples: Sequence[Observation], limits: Limits) -> Iterator[Finding | Coverage]:
    """Test whether `examples` with equivalent inputs have opposite labels."""
    with_known_silence = [example for example in examples if example.has_end_silence is not None]
    judged = [example for example in with_known_silence if example.is_complete is not None]
    requirement = (
        "more clips with an English transcript (see --transcriber) and under 0.13 s or at least 0.4 s of silence"
    )
    yield limits.build_coverage("twin", len(judged), len(examples), requirement)

    if groups := _find_opposed_groups(examples, lambda example: (example.audio_hash, example.context)):
        finding = build_finding(
            "twin",
            "leak",
            [example for minority, majority in groups for example in minority + majority],
            len(examples),
            "examples share their audio and context with one that has the opposite label",
            f"Label each clip once: {_RULE}.",
        )
        yield _with_example_pairs(finding, groups)

    groups = _find_opposed_groups(judged, lambda example: (example.is_complete, example.has_end_silence))
    last_turns = {text: get_last_turn(text) for text in {example.clip.text for example in with_known_silence}}
    groups += _find_opposed_groups(
        [example for example in with_known_silence if last_turns[example.clip.text]],
        lambda example: (last_turns[example.clip.text], example.context, example.has_end_silence),
    )
    if outliers := list({id(example): example for minority, _ in groups for example in minority}.values()):
        tolerances = {True: max(limits.tolerance, _JUDGE_FIRE_TOLERANCE), False: _JUDGE_HOLD_TOLERANCE}
        severities = {
            _get_severity(
                sum(example.fires == label for example in outliers),
                sum(example.fires == label for example in examples),
                tolerance,
            )
            for label, tolerance in tolerances.items()
        }
        finding = build_finding(
            "twin",
            "leak" if "leak" in severities else "warning",
            outliers,
            len(examples),
            "examples have the completeness and silence of others, and the opposite label",
            f"No input distinguishes them, so training will oscillate between firing and holding: {_RULE}.",
        )
        yield _with_example_pairs(finding, groups)


def run_phantom_test(evaluation: Sequence[Observation], limits: Limits) -> Iterator[Finding | Coverage]:
    """Test whether the `evaluation` examples require an end on input that a live stream never produces."""
    if not (firing := [example for example in evaluation if example.fires]):
        return
    # The evaluation set may be of any size, since no model learns from it.
    yield _measure_marker_coverage("phantom condition", firing, replace(limits, min_judged_rows=0))
    if premature := [example for example in firing if example.has_premature_marker]:
        yield build_finding(
            "phantom condition",
            _get_premature_severity(premature, len(firing), limits),
            premature,
            len(firing),
            "evaluation clips require an end where the audio stops with the speech, which a live stream never does",
            "Append a second of room tone to each clip, or replay whole streams with causalturn eval, which does so.",
        )
    if with_zeros := [example for example in firing if example.has_digital_silence]:
        yield build_finding(
            "phantom condition",
            "warning",
            with_zeros,
            len(firing),
            "evaluation clips end in digital zeros, on which a trivial zero detector scores perfectly",
            "Evaluate on the real channel.",
        )


def check_phantom_condition(condition: str) -> Iterator[Finding]:
    """Yield a warning if `condition`, under which a run tunes its policy, has digital silence."""
    if condition == "zeros":
        yield Finding(
            test="phantom condition",
            severity="warning",
            count=1,
            out_of=1,
            problem="conditions that the policy is tuned under have digital silence, which no live call has",
            repair="Put `clean` first in eval.conditions.",
        )
