"""Tests for shortcuts: features other than the words and the silence that predict the labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from causalturn.auditing.findings import Coverage, Finding
from causalturn.auditing.observations import Observation, build_finding
from causalturn.core.wer import normalize_transcript
from causalturn.labeling.markers import strip_markers

_MIN_ROWS = 20
_MAX_AGREEING_FRACTION = 0.95
_MAX_DIGITAL_SILENCE_FRACTION = 0.1
# Of the examples with speech and trailing silence, at least this fraction must hold.
_MIN_HOLD_FRACTION = 0.01
# A feature is predictive if it removes this fraction of the majority label's errors.
_MIN_ERROR_REDUCTION = 0.6
_DURATION_BIN_COUNT = 10
_PROFILE_VALUE = re.compile(r"\w: *(.+?)(?=[.;,](?:\s|$)|\n|$)")
_MIN_CONTENT_WORD_LENGTH = 5


def _build_coverage(test: str, judged: int, out_of: int, is_sufficient: bool) -> Coverage:
    return Coverage(test=test, judged=judged, out_of=out_of, status="judged" if is_sufficient else "skipped")


def _parse_context(context: str) -> tuple[str, list[str]]:
    """Return the kind of `context`, and the entries that a model could copy from it."""
    if values := _PROFILE_VALUE.findall(context):
        return "profiles", values
    items = re.split(r"[,;\n]", context)
    if not context.endswith((".", "?", "!")) and all(len(item.split()) <= 3 for item in items):
        return "word lists", items
    return "sentences", [word for word in normalize_transcript(context) if len(word) >= _MIN_CONTENT_WORD_LENGTH]


def is_context_spoken(context: str, target: str) -> bool:
    """Return whether any entry of `context` occurs in `target`."""
    transcript = f" {' '.join(normalize_transcript(strip_markers(target)))} "
    return any(f" {' '.join(normalize_transcript(entry))} " in transcript for entry in _parse_context(context)[1])


def run_context_test(examples: Sequence[Observation]) -> Iterator[Finding | Coverage]:
    """Test whether a kind of context always agrees with the audio.

    Only firing examples count, since one that is cut early may stop before the context's words.
    """
    examples_by_kind = defaultdict(list)
    for example in examples:
        if example.context and example.fires and strip_markers(example.clip.text):
            examples_by_kind[_parse_context(example.context)[0]].append(example)
    counts = list(map(len, examples_by_kind.values()))
    yield _build_coverage("agreeing context", sum(counts), len(examples), max(counts, default=0) >= _MIN_ROWS)
    for kind, members in examples_by_kind.items():
        agreeing = [example for example in members if is_context_spoken(example.context, example.clip.text)]
        if len(agreeing) >= max(_MIN_ROWS, _MAX_AGREEING_FRACTION * len(members)):
            yield build_finding(
                "agreeing context",
                "leak",
                agreeing,
                len(members),
                f"contexts that are {kind} agree with the audio, so a model can copy the context and ignore the audio",
                "Give about a third of these clips a conflicting context, with the target still following the "
                "audio, as the wrong_profile and wrong_hotwords schemas do.",
            )


def run_timeout_test(examples: Sequence[Observation]) -> Iterator[Finding | Coverage]:
    """Test whether trailing silence alone determines the label."""
    with_silence = [example for example in examples if example.has_speech and example.has_end_silence]
    is_sufficient = len(with_silence) >= _MIN_ROWS
    yield _build_coverage("timeout", len(with_silence), len(examples), is_sufficient)
    firing = [example for example in with_silence if example.fires]
    if is_sufficient and len(with_silence) - len(firing) < _MIN_HOLD_FRACTION * len(with_silence):
        yield build_finding(
            "timeout",
            "warning",
            firing,
            len(with_silence),
            "examples that have speech and then silence fire, so these labels teach a silence timeout",
            "Add examples that hold through a silence after an incomplete phrase, as the pause and hesitation "
            "schemas do.",
        )


def run_digital_silence_test(examples: Sequence[Observation]) -> Iterator[Finding | Coverage]:
    """Test whether trailing silences are digital zeros."""
    with_silence = [example for example in examples if example.has_end_silence or example.has_digital_silence]
    yield _build_coverage("digital silence", len(with_silence), len(examples), bool(with_silence))
    with_zeros = [example for example in with_silence if example.has_digital_silence]
    if len(with_zeros) > _MAX_DIGITAL_SILENCE_FRACTION * len(with_silence):
        yield build_finding(
            "digital silence",
            "warning",
            with_zeros,
            len(with_silence),
            "silences are digital zeros, which a live call does not have",
            "Add one noise floor to both speech and silence, as pool.silence=room does.",
        )


def run_predictability_tests(examples: Sequence[Observation]) -> Iterator[Finding | Coverage]:
    """Test whether the speaker, the source or the duration alone predicts the label."""
    fire_count = sum(example.fires for example in examples)
    minority_count = min(fire_count, len(examples) - fire_count)
    is_sufficient = minority_count >= _MIN_ROWS / 2
    yield _build_coverage("predictable labels", len(examples) if is_sufficient else 0, len(examples), is_sufficient)
    if not is_sufficient:
        return
    durations = [example.duration for example in examples]
    bin_edges = np.quantile(durations, np.linspace(0, 1, _DURATION_BIN_COUNT + 1)[1:-1])
    features: dict[str, Sequence[Hashable]] = {
        "speaker": [example.speaker for example in examples],
        "source": [example.source for example in examples],
        "length": np.searchsorted(bin_edges, durations).tolist(),
    }
    for name, values in features.items():
        counts = Counter((value, example.fires) for value, example in zip(values, examples, strict=True))
        # Leave-one-out prediction, so that a rare value predicts nothing.
        predicted = [
            example
            for value, example in zip(values, examples, strict=True)
            if counts[value, example.fires] - 1 > counts[value, not example.fires]
        ]
        if len(examples) - len(predicted) <= (1 - _MIN_ERROR_REDUCTION) * minority_count:
            yield build_finding(
                f"predictable from {name}",
                "warning",
                predicted,
                len(examples),
                f"labels are predicted by the {name} alone, and {len(examples) - minority_count} by the majority label",
                f"Give every {name} both firing and holding examples, preferably as minimal pairs.",
            )


def run_overlap_test(train: Sequence[Observation], evaluation: Sequence[Observation]) -> Iterator[Finding | Coverage]:
    """Test whether any of `evaluation` shares a speaker or recorded speech with `train`."""
    if not evaluation:
        return
    yield Coverage(test="shared speakers", judged=len(evaluation), out_of=len(evaluation))
    speakers = {example.speaker for example in train} - {""}
    speech_keys = {key for example in train for key in example.speech_keys}
    if shared := [
        example
        for example in evaluation
        if example.speaker in speakers or not speech_keys.isdisjoint(example.speech_keys)
    ]:
        yield build_finding(
            "shared speakers",
            "leak",
            shared,
            len(evaluation),
            "evaluation examples have a speaker, or identical audio, that is also in the training set",
            "Group recordings by speaker and by identical audio before splitting them.",
        )
