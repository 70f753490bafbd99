"""The schemas of ordinary speech."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from causalturn.core.splicing import concatenate_timelines
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.labeling.markers import END_MARKER, SENTENCE_PUNCTUATION
from data_synth.schemas.inputs import (
    EAGER_TAIL_SECONDS,
    END_TAIL_SECONDS,
    NO_TAIL_SECONDS,
    SchemaInputs,
    cut_after_speech,
    cut_during_speech,
    find_pauses,
    sample_tail_seconds,
)
from data_synth.schemas.registry import Candidate, register_schema
from data_synth.templates import sample_exchange

_MIN_NATURAL_PAUSE_SECONDS = 0.15
# In `pause`, the weight of a natural pause relative to any other word boundary.
_NATURAL_PAUSE_WEIGHT = 10
# In `hesitation`, the weight of each pause inside an utterance relative to its end.
_INNER_PAUSE_WEIGHT = 4
_AGENT_PROMPT_PROBABILITY = 0.2
_MAX_GAP_SECONDS = 2.5


def _sample_complete_turn(inputs: SchemaInputs, rng: Generator, tail_range: tuple[float, float]) -> Candidate | None:
    timeline = inputs.sample_clip(rng)
    return cut_after_speech(timeline, rng.uniform(*tail_range)) if inputs.is_complete_turn(timeline) else None


@register_schema("complete", seed_key="complete", labeler="causal")
def sample_complete(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A complete utterance and enough silence for the end marker."""
    return _sample_complete_turn(inputs, rng, END_TAIL_SECONDS)


@register_schema("no_tail", seed_key="complete", labeler="causal")
@register_schema("other_no_tail", seed_key="other_no_tail", labeler="causal")
def sample_no_tail(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A complete utterance and almost no silence. With the seed key of `complete`, it forms a minimal pair."""
    return _sample_complete_turn(inputs, rng, NO_TAIL_SECONDS)


@register_schema("eager", seed_key="eager", labeler="causal")
def sample_eager(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A complete utterance and enough silence for the eager marker only."""
    return _sample_complete_turn(inputs, rng, EAGER_TAIL_SECONDS)


@register_schema("long_tail", seed_key="long_tail", labeler="causal")
def sample_long_tail(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A complete utterance and 2 to 4 s of silence."""
    return _sample_complete_turn(inputs, rng, (2, 4))


@register_schema("truncated", seed_key="truncated", labeler="causal")
def sample_truncated(inputs: SchemaInputs, rng: Generator) -> Candidate:
    """An utterance of at least four words, cut at 30 to 80% of its speech."""
    timeline = inputs.slice_utterance(rng, inputs.truncatable_speech.sample_utterance(rng))
    return cut_during_speech(timeline, rng.uniform(0.3, 0.8))


@register_schema("two_turns", seed_key="two_turns", labeler="causal")
def sample_two_turns(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """Two complete utterances with a gap. In two thirds of the examples, enough silence follows the second."""
    first = inputs.sample_clip(rng)
    second = inputs.slice_utterance(rng, inputs.speech.sample_next_utterance(rng, first.speaker))
    if not (inputs.is_complete_turn(first) and inputs.is_complete_turn(second)):
        return None
    timeline = concatenate_timelines(first, second, rng.uniform(END_SILENCE_SECONDS, _MAX_GAP_SECONDS))
    tail_range = END_TAIL_SECONDS if rng.random() < 2 / 3 else NO_TAIL_SECONDS
    return cut_after_speech(timeline, rng.uniform(*tail_range))


@register_schema("pause", seed_key="pause", labeler="causal")
def sample_pause(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """An utterance with a gap inserted after an incomplete prefix, cut in the gap or after the last word."""
    utterance = inputs.speech.sample_utterance(rng)
    gaps = np.array([word.start - previous.end for previous, word in pairwise(utterance.words)])
    if not len(gaps):
        return None
    # Natural pauses are preferred, since they have the prosody of a hesitation. Overlapping words are never separated.
    weights = np.where(gaps >= _MIN_NATURAL_PAUSE_SECONDS, _NATURAL_PAUSE_WEIGHT, 1) * (gaps >= 0)
    order = np.argsort(rng.exponential(size=len(gaps)) / np.maximum(weights, 1e-9))
    prefixes = (inputs.slice_utterance(rng, utterance, stop=int(index) + 1) for index in order if weights[index])
    prefix = next((prefix for prefix in prefixes if not inputs.is_complete_turn(prefix)), None)
    if prefix is None:
        return None
    gap = rng.uniform(END_SILENCE_SECONDS, _MAX_GAP_SECONDS)
    timeline = concatenate_timelines(prefix, inputs.slice_utterance(rng, utterance, start=len(prefix.words)), gap)
    if rng.random() < inputs.config.cut_in_pause:
        silence_seconds = rng.uniform(END_SILENCE_SECONDS, min(gap, END_TAIL_SECONDS[1]))
        return Candidate(timeline, prefix.words[-1].end + silence_seconds)
    return cut_after_speech(timeline, rng.uniform(*END_TAIL_SECONDS)) if inputs.is_complete_turn(timeline) else None


@register_schema("silence", seed_key="silence", labeler="causal")
def sample_silence(inputs: SchemaInputs, rng: Generator) -> Candidate:
    """No words. It starts with the audio before or after an utterance, whose breaths and clicks can trigger a VAD."""
    utterance = inputs.speech.sample_utterance(rng)
    if rng.random() < 0.5:
        start, end = 0.0, utterance.words[0].start - 0.12
    else:
        start, end = utterance.words[-1].end + 0.2, utterance.duration
    has_recorded_silence = end - start > 0.05 and inputs.config.silence == "room"
    timeline = utterance.crop(start, end) if has_recorded_silence else replace(utterance, spans=(), words=())
    return Candidate(timeline, float(rng.triangular(0.5, 0.5, 4)))


@register_schema("leading_silence", seed_key="leading_silence", labeler="causal")
def sample_leading_silence(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A `complete` example whose speech starts after 0.5 to 2 s."""
    if not (candidate := sample_complete(inputs, rng)):
        return None
    timeline, cut = candidate
    delay = rng.uniform(0.5, 2) - timeline.words[0].start
    return Candidate(replace(timeline, spans=(), words=()).overlay_timeline(timeline, delay), cut + delay)


@register_schema("hesitation", seed_key="hesitation", labeler="causal")
def sample_hesitation(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """An utterance cut in a natural silence, inside it or after it. Both cases are spliced in the same way.

    A silence at which the judge disagrees with what the speaker did is rejected. Its label would be causal, but it
    would train the model to ignore the prosody of a hesitation and to reproduce the judge's errors.
    """
    utterance = inputs.speech.sample_utterance(rng)
    word_count = len(utterance.words)
    stop = int(rng.choice([*find_pauses(utterance, _MIN_NATURAL_PAUSE_SECONDS) * _INNER_PAUSE_WEIGHT, word_count]))
    timeline = inputs.slice_utterance(rng, utterance, stop=stop)
    if not timeline.context and rng.random() < _AGENT_PROMPT_PROBABILITY:
        timeline = replace(timeline, context=sample_exchange(rng, "train").agent_prompt)
    is_fragment = utterance.synthetic and not utterance.text.endswith(SENTENCE_PUNCTUATION)
    if inputs.is_complete_turn(timeline) != (stop == word_count and not is_fragment):
        return None
    silence_seconds = rng.uniform(*EAGER_TAIL_SECONDS) if rng.random() < 0.1 else sample_tail_seconds(rng)
    return cut_after_speech(timeline, silence_seconds)


@register_schema("prefix", seed_key="prefix", labeler="causal")
def sample_prefix(inputs: SchemaInputs, rng: Generator) -> Candidate:
    """Silence after any word, complete or not, so that a splice in continuous speech does not predict a hold."""
    utterance = inputs.speech.sample_utterance(rng)
    timeline = inputs.slice_utterance(rng, utterance, stop=int(rng.integers(len(utterance.words))) + 1)
    return cut_after_speech(timeline, sample_tail_seconds(rng))


@register_schema("replay", seed_key="replay", labeler="causal")
def sample_replay(inputs: SchemaInputs, rng: Generator) -> Candidate:
    """Plain transcription with no context. It stops before the first pause that would be labeled with an end marker."""
    utterance = replace(inputs.speech.sample_utterance(rng), context="")
    turn_starts = (
        index
        for index in find_pauses(utterance, _MIN_NATURAL_PAUSE_SECONDS)
        if END_MARKER in inputs.generate_target(utterance, utterance.words[index].start)
    )
    timeline = inputs.slice_utterance(rng, utterance, stop=next(turn_starts, None))
    return cut_after_speech(timeline, rng.uniform(*NO_TAIL_SECONDS))
