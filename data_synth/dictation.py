"""Dictated values: sampled from a pattern, then synthesized with Piper or spliced from recorded words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.random import Generator

from causalturn.core.splicing import concatenate_timelines, slice_words
from causalturn.core.timeline import Timeline
from causalturn.labeling.dictation.patterns import Element, Pattern, load_builtin_patterns
from causalturn.labeling.dictation.slots import ANY_WORD
from causalturn.utils.errors import InputError
from causalturn.utils.logging import track_progress
from data_synth.augmentation import wrap_as_single_turn
from data_synth.names import sample_name
from data_synth.voices import Voice, load_voices, sample_prosody

#: The words of a value, in groups between which a speaker may pause.
WordGroups = list[list[str]]
#: The ranges of the silence between groups, and between the words of a group.
GROUP_GAP_SECONDS, WORD_GAP_SECONDS = (0.6, 1.2), (0.02, 0.1)
_MARGIN_SECONDS = 0.03
# Piper speaks five letters per second, and people spell about three.
_SPELLING_PACE = 1.5
# The input text that makes Piper pronounce each of these words correctly.
_PRONUNCIATIONS = {"a": "eigh", "gmail": "G-mail", "icloud": "eye-cloud"}


def sample_pattern(patterns: Sequence[Pattern], rng: Generator) -> Pattern:
    """Sample one of `patterns` in proportion to its `weight`."""
    weights = np.array([pattern.weight for pattern in patterns])
    if not weights.sum():
        raise InputError("there is no dictation pattern to sample: see pool.builtin_patterns and pool.patterns")
    return patterns[rng.choice(len(patterns), p=weights / weights.sum())]


def sample_value(pattern: Pattern, rng: Generator, split: str) -> WordGroups:
    """Sample the spoken words of a value of `pattern`, most often in its first form. Names belong to `split`."""
    groups: WordGroups = []
    for element in pattern.elements[rng.integers(len(pattern.elements)) if rng.random() < 0.6 else 0]:
        if element.separator or not groups:
            groups.append([])
        groups[-1] += _sample_element_words(element, rng, split)
    return groups


def _sample_element_words(element: Element, rng: Generator, split: str) -> list[str]:
    name = sample_name(rng, split).lower()
    if (
        element.name in ("letter", "capital")
        and element.min_count <= len(name) <= element.max_count
        and element.max_count > 5
    ):
        return list(name)
    count = int(rng.integers(element.min_count, element.max_count + 1))
    if element.name == ANY_WORD:
        return [sample_name(rng, split).capitalize() for _ in range(count)]
    values = list(element.slot)
    if element.name == "number" and rng.random() < 0.6:
        values = values[:11]  # Most numbers are read digit by digit.
    return " ".join(values[index] for index in rng.integers(len(values), size=count)).split()


def _concatenate_clips(clips: Sequence[Timeline], gaps: Iterable[float]) -> Timeline:
    timeline = clips[0]
    for clip, gap in zip(clips[1:], gaps, strict=False):
        timeline = concatenate_timelines(timeline, clip, gap)
    return timeline


def _synthesize_value(pattern: Pattern, voice: Voice, rng: Generator, split: str) -> Timeline:
    """Synthesize a value whose cue is in its first words or in the context.

    Each group has rising or falling intonation at random, so only the words indicate whether the value is complete.
    """
    groups, prosody = sample_value(pattern, rng, split), sample_prosody(rng, split)
    has_intro = bool(pattern.intros) and (rng.random() < 0.6 or not pattern.asks)
    if has_intro:
        intro = str(rng.choice(pattern.intros)).split()
        groups = [intro, *groups] if rng.random() < 0.3 else [intro + groups[0], *groups[1:]]
    clips = []
    for group in groups:
        text = " ".join(_PRONUNCIATIONS.get(word, word.upper() if len(word) == 1 else word) for word in group)
        pace = prosody.pace * (_SPELLING_PACE if any(len(word) == 1 for word in group[-6:]) else 1)
        speech = voice.synthesize_speech(text + str(rng.choice([",", "."])), pace, pitch=prosody.pitch)
        words = tuple(replace(word, text=token) for word, token in zip(speech.words, group, strict=True))
        clips.append(slice_words(replace(speech, words=words), 0, len(words), _MARGIN_SECONDS, _MARGIN_SECONDS))
    context = str(rng.choice(pattern.asks)) if pattern.asks and not has_intro else ""
    return replace(_concatenate_clips(clips, rng.uniform(0.3, GROUP_GAP_SECONDS[1], len(clips))), context=context)


def synthesize_dictation(patterns: Sequence[Pattern], split: str, count: int, directory: Path) -> list[Timeline]:
    """Synthesize `count` values of `patterns` with the voices of `split`, and write the clips to `directory`."""
    voices = load_voices(split, directory)
    values = []
    for index in track_progress(range(count), f"Synthesizing {split} dictation"):
        rng = np.random.default_rng([crc32(split.encode()), index, 1])
        value = _synthesize_value(sample_pattern(patterns, rng), voices[index % len(voices)], rng, split)
        values.append(wrap_as_single_turn(replace(value, id=f"dictated-{split}-{index}"), rng))
    return values


class WordSplicer:
    """Splices the words of `recordings` into new values."""

    def __init__(self, recordings: Iterable[Timeline]):
        # By speaker and normalized word. The speaker `None` has every speaker's occurrences.
        self._occurrences: dict[tuple[str | None, str], list[tuple[Timeline, int]]] = defaultdict(list)
        for recording in recordings:
            for index, word in enumerate(recording.words):
                if word.end > word.start:
                    for speaker in (recording.speaker, None):
                        self._occurrences[speaker, word.normalized_text].append((recording, index))

    def count_missing_words(self, groups: WordGroups, speaker: str | None = None) -> int:
        """Count the words of `groups` that have no recording by `speaker`, or by anyone if `speaker` is None."""
        return sum((speaker, word) not in self._occurrences for group in groups for word in group)

    def splice_value(
        self, groups: WordGroups, speaker: str, rng: Generator, word_gap: tuple[float, float] = WORD_GAP_SECONDS
    ) -> Timeline:
        """Splice `groups` from recordings by `speaker`, or by any speaker for a word that `speaker` lacks."""
        clips, gaps = [], []
        for group in groups:
            for word in group:
                occurrences = self._occurrences.get((speaker, word)) or self._occurrences[None, word]
                recording, index = occurrences[rng.integers(len(occurrences))]
                clip = slice_words(recording, index, index + 1, _MARGIN_SECONDS, _MARGIN_SECONDS)
                clips.append(replace(clip, words=(replace(clip.words[0], text=word),)))
                gaps.append(rng.uniform(*word_gap))
            gaps[-1] = rng.uniform(*GROUP_GAP_SECONDS)
        # A gap shorter than the next clip's leading margin would truncate the previous word.
        gaps = [max(gap, next_clip.words[0].start) for gap, next_clip in zip(gaps, clips[1:], strict=False)]
        return replace(_concatenate_clips(clips, gaps), speaker=speaker, context="", fill_gaps=False)


def splice_numbers(digits: Sequence[Timeline], count: int, pattern_name: str = "phone") -> list[Timeline]:
    """Splice `count` single-turn values of a built-in pattern from `digits`, which are recordings of single digits."""
    splicer, speakers = WordSplicer(digits), sorted({digit.speaker for digit in digits})
    numbers = []
    for index in range(count):
        rng, speaker = np.random.default_rng(index), speakers[index % len(speakers)]
        value = sample_value(load_builtin_patterns()[pattern_name], rng, "test")
        groups = [["zero" if word == "oh" else word for word in group] for group in value]
        if splicer.count_missing_words(groups):
            raise InputError('numbers need a recording of each digit, with its text as a word: "zero" to "nine"')
        number = replace(splicer.splice_value(groups, speaker, rng), id=f"{pattern_name}-{speaker}-{index}")
        numbers.append(wrap_as_single_turn(number, rng))
    return numbers
