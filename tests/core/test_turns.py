from causalturn.core.timeline import Timeline, Word
from causalturn.core.turns import find_silences, find_speaker_changes, get_reply_times


def build_words(*intervals):
    return tuple(Word("word", start, end) for start, end in intervals)


SPEECH = build_words((0, 1), (1.1, 2), (2.2, 3), (5, 6), (11.5, 12))


def classify_silences(turn_ends):
    silences = find_silences(Timeline("id", "speaker", 12, SPEECH, turn_ends=turn_ends))
    return [
        (silence.start, "end" if silence.ends_turn else "pause" if silence.is_pause else "neither")
        for silence in silences
    ]


def test_unannotated_turns_end_at_gaps_of_two_seconds():
    assert classify_silences(None) == [(2, "pause"), (3, "end"), (6, "end"), (12, "end")]


def test_inside_an_annotated_turn_gaps_up_to_five_seconds_are_pauses():
    assert classify_silences(()) == [(2, "pause"), (3, "pause"), (6, "neither"), (12, "end")]
    assert classify_silences((3.2,)) == [(2, "pause"), (3, "end"), (6, "neither"), (12, "end")]


def test_a_reply_ends_the_turn_and_a_backchannel_does_not():
    assert find_speaker_changes(SPEECH, get_reply_times([Word("Yes.", 3.5, 4)])) == (3, 6, 12)
    assert find_speaker_changes(SPEECH, get_reply_times([Word("Mm-hmm.", 3.5, 4)])) == (6, 12)


def test_the_final_silence_is_a_pause_if_the_audio_ends_mid_turn():
    timeline = Timeline("id", "speaker", 13, SPEECH, turn_ends=(), ends_mid_turn=True)
    assert find_silences(timeline)[-1].is_pause
    assert find_silences(timeline.crop(0, 4))[-1].ends_turn
