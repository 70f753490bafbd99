from dataclasses import replace

import pytest

from causalturn.labeling.forecast_targets import BIN_EDGES, FINISHED_CLASS, SpeechInterval, find_stops
from tests.support.scripts import parse_timeline


def detect_speech(recording, *extra_intervals):
    intervals = sorted([*((word.start, word.end) for word in recording.words), *extra_intervals])
    return [SpeechInterval(start, end, start + 0.05) for start, end in intervals]


def test_every_stop_of_a_turn_gets_the_bin_of_its_silence():
    recording = replace(parse_timeline("1 hello 0.6 my 0.1 card 2.2 please 3 thanks"), turn_ends=(5.1, 8.4))
    stops = find_stops(recording, detect_speech(recording))
    assert [stop.silence_start for stop in stops] == pytest.approx([1.3, 2.6, 5.1, 8.4])
    assert [stop.turn_start for stop in stops] == pytest.approx([1, 1, 1, 8.1])
    assert [stop.target for stop in stops] == [
        BIN_EDGES.index(0.55),
        BIN_EDGES.index(2),
        FINISHED_CLASS,
        FINISHED_CLASS,
    ]


def test_sound_outside_the_turns_is_neither_a_stop_nor_a_resumption():
    recording = parse_timeline("1 hello 3 thanks")
    stops = find_stops(recording, detect_speech(recording, (0.1, 0.3), (1.8, 2.0)))
    assert [stop.target for stop in stops] == [FINISHED_CLASS, FINISHED_CLASS]
