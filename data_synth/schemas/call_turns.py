"""A schema that is labeled by who spoke next in a real call, for leak studies."""

from dataclasses import replace

from numpy.random import Generator

from causalturn.core.timeline import Word
from causalturn.core.turns import END_SILENCE_SECONDS, find_silences
from data_synth.schemas.inputs import SchemaInputs, sample_tail_seconds
from data_synth.schemas.registry import Candidate, register_schema

CALL_STOP_SCHEMA = "call_stop"
# Each of an utterance's first stops, up to this number, is sampled equally often.
_MAX_STOP_COUNT = 8
# Word times are rounded when an utterance is cropped.
_ROUNDING_SECONDS = 1e-3


@register_schema(CALL_STOP_SCHEMA, seed_key=CALL_STOP_SCHEMA, labeler="hindsight")
def sample_call_stop(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """A natural silence of a recording with turns, at its natural frequency. It fires if the turn ended there."""
    utterance = inputs.speech.sample_utterance(rng)
    stops = [silence for silence in find_silences(utterance) if silence.lasts_at_least(END_SILENCE_SECONDS)]
    stop_index = rng.integers(_MAX_STOP_COUNT)
    if utterance.turn_ends is None or stop_index >= len(stops):
        return None
    stop = stops[stop_index]
    turn_start = max((end for end in utterance.turn_ends if end < stop.start - _ROUNDING_SECONDS), default=0)
    indices = [
        index for index, word in enumerate(utterance.words) if turn_start <= (word.start + word.end) / 2 <= stop.start
    ]
    timeline = inputs.slice_utterance(rng, utterance, indices[0], indices[-1] + 1)
    # The silence is not limited to the pause's real duration, which would reveal the label.
    cut = timeline.words[-1].end + sample_tail_seconds(rng)
    if any(abs(end - stop.start) <= _ROUNDING_SECONDS for end in utterance.turn_ends):
        return Candidate(timeline, cut)
    resumed_speech = Word("", cut + 0.1, cut + 0.2)
    return Candidate(replace(timeline, words=(*timeline.words, resumed_speech)), cut)
