from causalturn.core.timeline import Span, Timeline, Word
from causalturn.corpora.readers.ami_paper import add_interleaved_turn_ends


def build_channel(channel_id, *starts):
    return Timeline(channel_id, channel_id, 200, tuple(Word("word", start, start + 0.5) for start in starts))


def test_a_gap_ends_a_turn_if_it_is_long_or_another_speaker_of_the_meeting_starts_in_it():
    words = build_channel("", 1, 2, 3, 4, 7).words
    stretch = Timeline("ES1a-0@100.00", "a", 10, words, (Span("headset.wav", 100, 10),))
    channels = [
        build_channel("ES1a-0", 101, 102, 103, 104, 107),
        # The word at 103.6 s continues an utterance that started before its gap.
        build_channel("ES1a-1", 101.7, 103.1, 103.6),
        build_channel("ES1b-1", 102.7),
    ]
    assert add_interleaved_turn_ends(stretch, channels).turn_ends == (1.5, 4.5, 7.5)
