"""Builds the recordings and contexts that the probes measure."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from causalturn.core.samples import db_to_amplitude
from causalturn.core.splicing import concatenate_timelines, slice_words
from causalturn.core.timeline import AcousticConfig, Timeline, split_at_gaps
from causalturn.evaluation.probes.hotwords import (
    HOTWORD_LIST_LENGTH,
    PRECEDING_SPEECH_SECONDS,
    HotwordCase,
    count_occurring_words,
)
from causalturn.evaluation.probes.noise import NOISE_CLIP_SECONDS
from causalturn.evaluation.probes.spelling import SpellingCase
from causalturn.labeling.dictation.patterns import load_builtin_patterns
from causalturn.utils.errors import InputError
from data_synth.contexts import (
    HotwordSampler,
    build_hotword_context,
    build_profile,
    format_dictated_value,
    sample_other_value,
)
from data_synth.dictation import GROUP_GAP_SECONDS, splice_numbers, synthesize_dictation
from data_synth.names import sample_name

# The card question's wording does not occur in training.
_NUMBER_CONTEXTS = {"phone": "", "card": "Could you give me the card number now, please?"}
_SPLICE_MARGIN_SECONDS = 0.3
_SPLICE_GAP_SECONDS = 1.0
_GAP_TOLERANCE = 0.01
_SLOW_GROUP_GAP_SECONDS = (1.4, 2.5)
_NOISE_LEVELS_DB = (-45, -20)


def build_number_recordings(digits: Sequence[Timeline], count: int) -> dict[str, list[Timeline]]:
    """Splice `count` phone numbers and `count` card numbers from recordings of single `digits`."""
    return {
        kind: [replace(number, context=context) for number in splice_numbers(digits, count, kind)]
        for kind, context in _NUMBER_CONTEXTS.items()
    }


def lengthen_group_gaps(numbers: Sequence[Timeline]) -> list[Timeline]:
    """Return `numbers` as a slow reader says them: the same digits, with 1.4 to 2.5 s between groups."""
    slow_numbers, rng = [], np.random.default_rng(0)
    for number in numbers:
        group_ends = accumulate(map(len, split_at_gaps(number.words, GROUP_GAP_SECONDS[0] - _GAP_TOLERANCE)))
        slow_number, *groups = (
            slice_words(number, start, end, number.words[0].start, _SPLICE_MARGIN_SECONDS)
            for start, end in pairwise([0, *group_ends])
        )
        for group in groups:
            slow_number = concatenate_timelines(slow_number, group, rng.uniform(*_SLOW_GROUP_GAP_SECONDS))
        slow_numbers.append(slow_number)
    return slow_numbers


def build_noise_clips(noise_paths: Sequence[Path], count: int, split: str) -> list[Timeline]:
    """Return `count` clips of `noise_paths` at random offsets and levels. Each context lists names of `split`."""
    clips, rng = [], np.random.default_rng(0)
    for index in range(count):
        level, path = db_to_amplitude(rng.uniform(*_NOISE_LEVELS_DB)), noise_paths[index % len(noise_paths)]
        context = build_hotword_context([sample_name(rng, split) for _ in range(HOTWORD_LIST_LENGTH)], rng)
        room = AcousticConfig(index, noise_level=level, noise_file=str(path))
        clips.append(Timeline(f"noise-{index}", "", NOISE_CLIP_SECONDS, room=room, context=context))
    return clips


def synthesize_spelling_cases(kind: str, split: str, count: int, audio_directory: Path) -> list[SpellingCase]:
    """Synthesize `count` values of the dictation pattern `kind`, with the voices and names of `split`."""
    pattern = load_builtin_patterns()[kind]
    return [
        SpellingCase(recording, format_dictated_value([word.normalized_text for word in recording.words], pattern))
        for recording in synthesize_dictation([pattern], split, count, audio_directory)
    ]


def substitute_other_values(cases: Sequence[SpellingCase], kind: str, split: str) -> list[SpellingCase]:
    """Replace the value of each of `cases` with another person's. The audio is unchanged."""
    pattern, rng = load_builtin_patterns()[kind], np.random.default_rng(1)
    return [replace(case, value=sample_other_value(pattern, rng, split, case.value)) for case in cases]


def add_profiles(cases: Sequence[SpellingCase], kind: str, split: str) -> list[SpellingCase]:
    """Prefix the context of each of `cases` with a profile that holds its value."""
    pattern, rng = load_builtin_patterns()[kind], np.random.default_rng(0)

    def add_profile(case: SpellingCase) -> SpellingCase:
        profile = build_profile(pattern, case.value, rng, split) if case.value else ""
        return replace(case, recording=replace(case.recording, context=f"{profile} {case.recording.context}".strip()))

    return list(map(add_profile, cases))


def build_hotword_cases(
    recordings: Sequence[Timeline], delayed_count: int
) -> tuple[list[HotwordCase], list[HotwordCase]]:
    """Return a case for each recording with a hotword, and the first `delayed_count` with other speech prepended."""
    sampler, rng = HotwordSampler(recordings), np.random.default_rng(0)
    cases = [
        HotwordCase(recording, spoken, sampler.sample_distractors(recording, HOTWORD_LIST_LENGTH - len(spoken), rng))
        for recording in recordings
        if (spoken := sampler.get_spoken_hotwords(recording)[:HOTWORD_LIST_LENGTH])
    ]
    if not cases:
        raise InputError("no recording of the hotword probe contains a hotword or a rare word")
    contexts = [build_hotword_context([*case.spoken, *case.distractors], rng) for case in cases]
    cases = [
        replace(case, recording=replace(case.recording, context=context))
        for case, context in zip(cases, contexts, strict=True)
    ]
    return cases, [_prepend_other_speech(case, recordings, rng) for case in cases[:delayed_count]]


def _prepend_other_speech(case: HotwordCase, recordings: Sequence[Timeline], rng: np.random.Generator) -> HotwordCase:
    """The prepended speech contains no word of the case's list."""
    stream, listed_words = case.recording, [*case.spoken, *case.distractors]
    for other in (recordings[index] for index in rng.permutation(len(recordings))):
        prepended_seconds = stream.words[-len(case.recording.words)].start - stream.words[0].start
        if (missing_seconds := PRECEDING_SPEECH_SECONDS - prepended_seconds) <= 0:
            break
        if not count_occurring_words(listed_words, other.text):
            word_count = max(1, sum(word.start - other.words[0].start < missing_seconds for word in other.words))
            prefix = slice_words(other, 0, word_count, _SPLICE_MARGIN_SECONDS, _SPLICE_MARGIN_SECONDS)
            stream = concatenate_timelines(prefix, stream, _SPLICE_GAP_SECONDS)
    return replace(case, recording=replace(stream, context=case.recording.context))
