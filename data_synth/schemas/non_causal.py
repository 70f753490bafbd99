"""Schemas that reproduce the supervision of offline corpora, for leak studies. Their labeler reads the future."""

from dataclasses import replace

from numpy.random import Generator

from causalturn.core.splicing import concatenate_timelines
from data_synth.schemas.inputs import NO_TAIL_SECONDS, SchemaInputs, cut_after_speech
from data_synth.schemas.registry import Candidate, register_schema
from data_synth.schemas.speech import sample_complete, sample_no_tail

# The audio of `no_tail`, with the opposite label.
register_schema("no_tail_fires", seed_key="complete", labeler="hindsight")(sample_no_tail)


@register_schema("clip_end", seed_key="clip_end", labeler="hindsight")
def sample_clip_end(inputs: SchemaInputs, rng: Generator) -> Candidate:
    """A corpus clip, which ends where its speech ends."""
    return cut_after_speech(inputs.sample_clip(rng), rng.uniform(*NO_TAIL_SECONDS))


@register_schema("next_speaker", seed_key="next_speaker", labeler="hindsight")
def sample_next_speaker(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A silence that is a turn end if and only if a different speaker follows it."""
    if not (candidate := sample_complete(inputs, rng)):
        return None
    first, cut = candidate
    second = inputs.slice_utterance(rng, inputs.speech.sample_next_utterance(rng, first.speaker))
    speech_end = first.words[-1].end
    timeline = concatenate_timelines(first, second, cut - speech_end + second.words[0].start + 0.1)
    return Candidate(replace(timeline, turn_ends=() if second.speaker == first.speaker else (speech_end,)), cut)
