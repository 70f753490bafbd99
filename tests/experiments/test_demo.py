from causalturn.core.events import Event
from causalturn.core.timeline import Timeline, Word
from causalturn.experiments.demo import format_turn


def test_pretrained_adapter_holds_through_the_pause_and_ends_the_turn(cli):
    _, *lines = cli("demo").out.splitlines()
    assert [line.split()[2] for line in lines] == ["speech", "pause", "speech", "end"]
    assert "holds the turn" in lines[1]
    assert "(model)" in lines[3]


def test_an_end_in_the_pause_is_reported():
    timeline = Timeline("", "", 4, (Word("four", 0, 1), Word("five", 2, 3)))
    assert format_turn(timeline, [Event("end", 1.25, "Four.", trigger="model")])[1:3] == [
        "  1.00 s  pause   1.0 s of silence: the adapter ends the turn",
        '  1.25 s  end     "Four.", 0.25 s after the last word (model)',
    ]
