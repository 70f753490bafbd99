"""The dictation and profile schemas. Twins make the same draws, so they differ only in their context."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.random import Generator

from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.labeling.dictation.parsing import find_dictation
from causalturn.labeling.dictation.patterns import Pattern
from causalturn.labeling.dictation.slots import SLOTS
from data_synth.contexts import build_profile, format_dictated_value, sample_other_value
from data_synth.dictation import WORD_GAP_SECONDS, WordGroups, sample_pattern, sample_value
from data_synth.schemas.inputs import SchemaInputs, cut_after_speech, find_pauses, sample_cut, sample_tail_seconds
from data_synth.schemas.registry import Candidate, register_schema

_SPLICE_PROBABILITY = 0.6
# The probability that a value has runs of equal digits, and that each digit of such a value repeats the previous one.
_DIGIT_RUN_PROBABILITY, _DIGIT_REPEAT_PROBABILITY = 0.35, 0.4
_SLOW_SPEECH_PROBABILITY = 0.25
_SLOW_WORD_GAP_SECONDS = (0.2, 0.6)
# The largest fraction of a spliced value's words that may come from other speakers.
_MAX_OTHER_SPEAKER_FRACTION = 0.35
_MAX_ATTEMPTS = 30


@register_schema("dictation", seed_key="dictation", labeler="causal")
def sample_dictation(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A dictated value. Half of the examples are cut in a pause after a prefix of the value."""
    pattern = sample_pattern(inputs.rules.patterns, rng)
    if not (value := _sample_spoken_value(inputs, pattern, rng) or _sample_spoken_value(inputs, pattern, rng)):
        return None
    word_count = len(value.words)
    if rng.random() < 0.5 or word_count == 1:
        return sample_cut(_slice_prefix(value, word_count, rng), rng)
    pauses = find_pauses(value, END_SILENCE_SECONDS)
    # The hardest negatives lack only the last group, or the last one or two words.
    hard_lengths = [*pauses[-1:] * 4, word_count - 1, max(1, word_count - 2)]
    length = int(rng.choice([*hard_lengths, *pauses[:-1][-2:] * 2, *rng.integers(1, word_count, 2)]))
    return cut_after_speech(_slice_prefix(value, length, rng), sample_tail_seconds(rng))


@register_schema("recued", seed_key="dictation", labeler="causal")
def sample_recued(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """The twin of `dictation`, with the prompt of another pattern that matches the same words."""
    if not (candidate := sample_dictation(inputs, rng)):
        return None
    timeline, cut = candidate
    words = [word.normalized_text for word in timeline.until(cut).words if word.text]
    child_rng = rng.spawn(1)[0]  # Draws from `rng` itself would give the twins different augmentations.

    def find_value_ranges(context: str, patterns: Sequence[Pattern]) -> list[tuple[int, int]]:
        return [(match.start, match.end) for match in find_dictation(words, context, patterns)]

    value_ranges = find_value_ranges(timeline.context, inputs.rules.patterns)
    alternatives = [
        pattern
        for pattern in inputs.rules.patterns
        if pattern.asks and pattern.weight and not pattern.is_announced(timeline.context)
        if find_value_ranges(pattern.asks[0], [pattern]) == value_ranges
    ]
    if not alternatives:
        return candidate
    return Candidate(
        replace(timeline, context=str(child_rng.choice(sample_pattern(alternatives, child_rng).asks))), cut
    )


@register_schema("profile", seed_key="profile", labeler="causal")
def sample_matching_profile(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A dictated value with a profile that contains it."""
    return _sample_with_profile(inputs, rng, is_matching=True)


@register_schema("wrong_profile", seed_key="profile", labeler="causal")
def sample_conflicting_profile(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A dictated value with a profile that has another value in the same field."""
    return _sample_with_profile(inputs, rng, is_matching=False)


def _sample_with_profile(inputs: SchemaInputs, rng: Generator, is_matching: bool) -> Candidate | None:
    pattern = sample_pattern([pattern for pattern in inputs.rules.patterns if pattern.profile_field], rng)
    if not (value := _sample_spoken_value(inputs, pattern, rng)):
        return None
    spoken_text = format_dictated_value([word.normalized_text for word in value.words], pattern)
    other_text = sample_other_value(pattern, rng, inputs.split, unlike=spoken_text)
    if rng.random() < 0.3:  # A shared prefix makes a harder negative.
        other_text = spoken_text[:2] + other_text[2:]
    conflicting_profile = build_profile(pattern, other_text, rng, inputs.split)
    matching_profile = build_profile(pattern, spoken_text, rng, inputs.split)
    context = f"{matching_profile if is_matching else conflicting_profile} {value.context}".strip()
    return sample_cut(replace(_slice_prefix(value, len(value.words), rng), context=context), rng)


def _sample_spoken_value(inputs: SchemaInputs, pattern: Pattern, rng: Generator) -> Timeline | None:
    """Sample a recording of a value of `pattern`, or splice one from a speaker's words, with a prompt if needed."""
    should_splice = rng.random() < _SPLICE_PROBABILITY
    for _ in range(_MAX_ATTEMPTS):
        utterance = inputs.dictation.sample_utterance(rng)
        if should_splice:
            if value := _splice_value(inputs, pattern, utterance.speaker, rng):
                return _add_prompt(value, pattern, rng)
        elif format_dictated_value([word.normalized_text for word in utterance.words], pattern):
            if pattern.is_announced(f"{utterance.context} {utterance.text}"):
                return utterance
            if not utterance.synthetic:
                return _add_prompt(utterance, pattern, rng)
    return None


def _splice_value(inputs: SchemaInputs, pattern: Pattern, speaker: str, rng: Generator) -> Timeline | None:
    splicer, groups = inputs.word_splicer, sample_value(pattern, rng, inputs.split)
    if rng.random() < _DIGIT_RUN_PROBABILITY:
        groups = _add_digit_runs(groups, rng)
    other_speaker_fraction = splicer.count_missing_words(groups, speaker) / sum(map(len, groups))
    if other_speaker_fraction > _MAX_OTHER_SPEAKER_FRACTION or splicer.count_missing_words(groups):
        return None
    word_gap = _SLOW_WORD_GAP_SECONDS if rng.random() < _SLOW_SPEECH_PROBABILITY else WORD_GAP_SECONDS
    return splicer.splice_value(groups, speaker, rng, word_gap)


def _add_prompt(value: Timeline, pattern: Pattern, rng: Generator) -> Timeline | None:
    if pattern.unannounced and (not pattern.asks or rng.random() < 0.6):
        return value
    return replace(value, context=str(rng.choice(pattern.asks))) if pattern.asks else None


def _slice_prefix(value: Timeline, word_count: int, rng: Generator) -> Timeline:
    """Return the first `word_count` words of `value`, with random leading silence."""
    prefix = slice_words(value, 0, word_count, 0.1, rng.uniform(0.05, 0.5))
    return replace(prefix, spans=(), words=()).overlay_timeline(prefix, rng.uniform(0, 0.3))


def _add_digit_runs(groups: WordGroups, rng: Generator) -> WordGroups:
    """Add runs such as "five five five" to an all-digit value. They are hard to count, and rare in uniform samples."""
    digits, previous, groups_with_runs = SLOTS["digit"], "", []
    for group in groups:
        words = []
        for word in group:
            should_repeat = word in digits and previous in digits and rng.random() < _DIGIT_REPEAT_PROBABILITY
            previous = previous if should_repeat else word
            words.append(previous)
        groups_with_runs.append(words)
    return groups_with_runs if all(word in digits for group in groups for word in group) else groups
