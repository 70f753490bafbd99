"""The hotword schemas. Both make the same draws, so twins differ only in their context."""

from dataclasses import replace

from numpy.random import Generator

from data_synth.contexts import build_hotword_context
from data_synth.schemas.inputs import SchemaInputs, sample_cut
from data_synth.schemas.registry import Candidate, register_schema
from data_synth.schemas.speech import sample_silence
from data_synth.templates import sample_exchange

_MAX_HOTWORDS = 20
_SILENCE_PROBABILITY = 0.06
_LOWERCASE_PROBABILITY = 0.4
_AGENT_PROMPT_PROBABILITY = 0.25


@register_schema("hotwords", seed_key="hotwords", labeler="causal")
def sample_matching_hotwords(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """An utterance with a hotword list that contains its rare words."""
    return _sample_with_hotwords(inputs, rng, is_matching=True)


@register_schema("wrong_hotwords", seed_key="hotwords", labeler="causal")
def sample_conflicting_hotwords(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """An utterance with a hotword list that contains none of its words."""
    return _sample_with_hotwords(inputs, rng, is_matching=False)


def _sample_with_hotwords(inputs: SchemaInputs, rng: Generator, is_matching: bool) -> Candidate | None:
    utterance = inputs.speech.sample_utterance(rng)
    hotwords = inputs.hotword_sampler.get_spoken_hotwords(utterance)[:_MAX_HOTWORDS]
    if not hotwords:
        return None
    list_length = max(len(hotwords), int(rng.integers(1, _MAX_HOTWORDS + 1)))
    distractors = inputs.hotword_sampler.sample_distractors(utterance, list_length, rng)
    conflicting_context = build_hotword_context(distractors, rng)
    matching_context = build_hotword_context(hotwords + distractors[len(hotwords) :], rng)
    context = matching_context if is_matching else conflicting_context
    if rng.random() < _LOWERCASE_PROBABILITY:
        context = context.lower()
    if rng.random() < _AGENT_PROMPT_PROBABILITY and (agent_prompt := sample_exchange(rng, "train").agent_prompt):
        context = f"{context}. {agent_prompt}"
    if rng.random() < _SILENCE_PROBABILITY:
        timeline, cut = sample_silence(inputs, rng)
    else:
        timeline, cut = sample_cut(inputs.slice_utterance(rng, utterance), rng)
    return Candidate(replace(timeline, context=context), cut)
