"""The fire counting of the paper presets."""

from dataclasses import replace

import pytest

from causalturn import load_config
from causalturn.core.timeline import Timeline, Word
from causalturn.evaluation.scorer import Reference, score_events
from causalturn.labeling.markers import END_MARKER
from causalturn.streaming.session_runner import SessionRunner
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import decode_tones, synthesize_tones


def decode_with_inner_marker(requests):
    """As `decode_tones`, with an end marker after "green" once a word follows it."""
    return [
        replace(hypothesis, marked_text=hypothesis.marked_text.replace("green ", f"green{END_MARKER} "))
        for hypothesis in decode_tones(requests)
    ]


@pytest.mark.parametrize("preset", ["paper-endpoint", "paper-unified"])
@pytest.mark.parametrize(
    ("changes", "false_fire_count"), [({}, 1), ({"count_inner_markers": False}, 0), ({"confirm_horizon": 1}, 0)]
)
def test_a_marker_inside_a_transcript_fires_once_and_keeps_the_turn_whole(preset, changes, false_fire_count):
    audio, words = synthesize_tones("0.6 red and green blue the gold and red blue 2.5")
    timeline = Timeline("id", "", 7, tuple(Word(word["word"], word["start"], word["end"]) for word in words))
    policy = load_config(preset).policy.copy_with(rms_threshold=0.01, **changes)
    ((events,),) = SessionRunner(FunctionEngine(decode_with_inner_marker), policy).sweep([audio], [policy])
    counts = score_events(Reference(timeline), events, transcribes=True)
    assert (counts.false_fires, counts.model_hits, counts.word_errors) == (false_fire_count, 1, 0)
