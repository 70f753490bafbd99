from collections import Counter

import numpy as np

from causalturn.core.splicing import split_into_utterances
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.corpora.config import Source
from causalturn.labeling.labeler import PAPER_RULES
from causalturn.labeling.markers import END_MARKER, has_end_marker, strip_markers
from causalturn.labeling.registry import get_labeler
from data_synth.config import PoolConfig
from data_synth.schemas.call_turns import sample_call_stop
from data_synth.schemas.inputs import SchemaInputs


def sample_targets(turn_ends):
    # Utterances are split at the gap after "three", and the gap after "four" is too short to be a stop.
    starts = {"one": 3, "two": 4, "three": 5, "four": 9, "five": 9.6}
    words = tuple(Word(text, start, start + 0.5) for text, start in starts.items())
    recording = Timeline("id", "speaker", 12, words, (Span("call.wav", 0, 12),), turn_ends=turn_ends)
    sources = [(Source(path="calls"), split_into_utterances(recording, 9))]
    inputs, rng = SchemaInputs(sources, PoolConfig(), PAPER_RULES, "train"), np.random.default_rng(0)
    candidates = filter(None, (sample_call_stop(inputs, rng) for _ in range(1600)))
    return [get_labeler("hindsight").generate_target(*candidate, "", PAPER_RULES) for candidate in candidates]


def test_each_stop_is_equally_likely_and_fires_only_if_its_turn_ended():
    targets = sample_targets(turn_ends=(3.5, 10.1))
    counts = Counter((strip_markers(target), has_end_marker(target)) for target in targets)
    assert set(counts) == {("One.", True), ("Two", False), ("Two three", False), ("Four five.", True)}
    assert max(counts.values()) < 1.5 * min(counts.values())
    assert max(target.count(END_MARKER) for target in targets) == 1


def test_a_recording_without_turns_gives_no_example():
    assert sample_targets(turn_ends=None) == []
