"""Two-sided calls: pairing, channel matching and turns."""

import numpy as np
import pytest

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Word
from causalturn.core.turns import find_silences
from causalturn.corpora.sides import pair_files
from tests.support.calls import SEGMENTS, synthesize_call, write_audio, write_stereo_call
from tests.support.tones import synthesize_tones, write_rows


def get_turn_flags(timeline):
    return [silence.ends_turn for silence in find_silences(timeline)]


def write_segments(path, rows):
    path.write_text("file,start,end,speaker,text\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture
def energy_vad(monkeypatch):
    """Replace Silero, which does not take tones for speech."""

    def find_speech_segments(audio):
        is_active = audio[: len(audio) // 1600 * 1600].reshape(-1, 1600).std(axis=1) > 0.01
        bounds = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2) / 10
        return [Word("", start, end) for start, end in bounds.tolist()]

    monkeypatch.setattr("causalturn.audio.vad.find_speech_segments", find_speech_segments)


@pytest.mark.parametrize(
    ("sides", "is_pair"),
    [
        ({"caller/sign-in-01.wav": "caller", "agent/sign-in-01.wav": "agent"}, True),
        ({"caller/agent-complaint.wav": "caller", "agent/agent-complaint.wav": "agent"}, True),
        ({"7_Caller.wav": "caller", "7_agent.mp3": "agent"}, True),
        ({"1042-in.wav": "in", "1042-out.wav": "out"}, True),
        ({"7/left.wav": "left", "7/right.wav": "right"}, True),
        ({"check-in.wav": "", "check-out.wav": ""}, False),
        ({"1-turn-left.wav": "", "1-turn-right.wav": ""}, False),
        ({"inbound/1.wav": "", "outbound/1.wav": ""}, False),
        ({"user/1.wav": "user", "customer/1.wav": "customer"}, False),
        ({"1_caller.wav": "caller", "2_agent.wav": "agent"}, False),
    ],
)
def test_only_opposite_sides_are_paired(sides, is_pair):
    file_sides = pair_files(sides)
    assert {name: file_side.side for name, file_side in file_sides.items()} == sides
    (call,) = {file_side.call for file_side in file_sides.values()}
    assert bool(call) == is_pair


@pytest.mark.parametrize(
    ("labels", "is_known"), [(("Caller", "Agent"), False), (("SPEAKER_00", "SPEAKER_01"), False), (("ann", "bo"), True)]
)
def test_a_segments_csv_of_stereo_calls(prepare, uniform_alignment, tmp_path, labels, is_known):
    write_stereo_call(tmp_path / "1.wav", 1)
    write_stereo_call(tmp_path / "2.wav", 2, ("agent", "caller"))
    rows = [
        (name, start, end, labels[role == "agent"], text)
        for name in ("1.wav", "2.wav")
        for start, end, role, text in SEGMENTS
    ]
    timelines = prepare(write_segments(tmp_path / "segments.csv", rows))
    caller_text = "red and green blue gold"
    assert [(timeline.id, timeline.text) for timeline in timelines] == [
        ("1.wav#0", caller_text),
        ("1.wav#1", "the gold"),
        ("2.wav#1", caller_text),
        ("2.wav#0", "the gold"),
    ]
    assert get_turn_flags(timelines[2]) == [False, True, True]
    assert {timeline.speaker_known for timeline in timelines} == {is_known}
    assert len({timeline.speaker for timeline in timelines}) == (2 if is_known else 4)


def test_label_spellings_are_one_side_and_a_missing_start_is_named(prepare, uniform_alignment, tmp_path):
    write_stereo_call(tmp_path / "1.wav")
    labels = ("Caller.", "\uff43aller", "agent", "CALLER")
    rows = [("1.wav", start, end, label, text) for (start, end, _, text), label in zip(SEGMENTS, labels, strict=True)]
    timelines = prepare(write_segments(tmp_path / "segments.csv", [*rows, ("1.wav", "", 5.5, "agent", "red")]))
    assert [(side.side, side.text) for side in timelines] == [
        ("caller", "red and green blue gold"),
        ("agent", "the gold"),
    ]
    assert "line 6: it has an end time and no start time" in prepare.result.err


def test_a_segments_csv_of_one_file_per_side(prepare, load, uniform_alignment, tmp_path):
    for role, (audio, _) in synthesize_call().items():
        write_audio(tmp_path / f"7_{role}.wav", audio)
    path = write_segments(tmp_path / "segments.csv", [(f"7_{segment[2]}.wav", *segment) for segment in SEGMENTS])
    (caller,) = prepare(path, "--side", "caller")
    assert (get_turn_flags(caller), caller.speaker_known) == ([False, True, True], False)
    assert [turn.text for turn in caller.other_turns] == ["the gold"]
    assert load(path, speakers=("caller",)) == [caller]


def test_checks_without_a_model_run_first(cli, uniform_alignment, tmp_path):
    write_stereo_call(tmp_path / "1.wav")
    rows = [("1.wav", *segment) for segment in SEGMENTS]
    path = write_segments(tmp_path / "segments.csv", rows)
    assert "has no side 'user'" in cli.expect_error("prepare", path, "--side", "user", "--out", tmp_path / "out")
    for number in range(11):
        (tmp_path / f"bad{number}.wav").write_text("not audio")
        rows.append((f"bad{number}.wav", 0, 1, "caller", "red"))
    assert "11 of 13 rows" in cli.expect_error("prepare", write_segments(path, rows), "--out", tmp_path / "out")
    write_segments(path, [("1.wav", 1000 * start, 1000 * end, role, text) for start, end, role, text in SEGMENTS])
    cli.expect_error("prepare", path, "--out", tmp_path / "out")
    assert uniform_alignment == []


def test_a_segment_that_fails_alignment_is_the_only_loss(prepare, uniform_alignment, tmp_path):
    write_stereo_call(tmp_path / "1.wav")
    rows = [("1.wav", start, end, role, text.replace("green", "unalignable")) for start, end, role, text in SEGMENTS]
    caller, _ = prepare(write_segments(tmp_path / "segments.csv", rows))
    assert caller.text == "red and blue gold"
    assert Word("", 2.0, 2.3) in caller.words
    assert "1.wav#0 segment at 2 s" in prepare.result.err


def test_a_call_without_the_requested_side_is_named(prepare, energy_vad, tmp_path):
    for number in range(2):
        for role, (audio, _) in synthesize_call(number).items():
            write_audio(tmp_path / f"{number}_{role}.wav", audio)
    write_stereo_call(tmp_path / "stereo.wav", 2)
    assert len(prepare(tmp_path, "--vad", "--side", "caller")) == 2
    assert "excluded 1 (no side is called 'caller'): stereo.wav" in prepare.result.err
    assert "1 other inputs excluded" in prepare.result.out


def test_untranscribed_turns_ignore_backchannels_and_echo(load, energy_vad, tmp_path):
    caller = synthesize_tones("0.5 red and blue 1 green gold 3 red blue 2")[0][: 8 * SAMPLE_RATE]
    agent = synthesize_tones("1.9 the 1.5 gold red blue green 4")[0][: 8 * SAMPLE_RATE]
    write_audio(tmp_path / "call.wav", caller + 0.1 * agent * (np.arange(len(agent)) > 3 * SAMPLE_RATE), agent)
    (timeline,) = load(tmp_path, vad=True, side="0")
    assert (timeline.text, timeline.transcriber) == ("", "")
    silences = find_silences(timeline)
    assert [silence.start for silence in silences] == pytest.approx([1.5, 3.2, 6.9], abs=0.11)
    assert [silence.ends_turn for silence in silences] == [False, True, True]


def test_other_turns_are_on_each_rows_clock(prepare, tmp_path):
    caller, agent = write_stereo_call(tmp_path / "call.wav")
    last_turn = caller | {"offset": 4, "duration": 2, "words": caller["words"][3:]}
    rows = [caller | {"duration": 2.5, "words": caller["words"][:3]}, last_turn, agent]
    first, last, agent = prepare(write_rows(tmp_path / "rows.jsonl", rows), "--word-clock", "recording")
    assert (first.other_turns, last.other_turns) == ((), (Word("the gold", -1, -0.35),))
    assert agent.other_turns == (Word("red and green", 0.5, 2.3), Word("blue gold", 4.35, 5))
    assert agent.get_previous_turn(3) == "red and green"
