import numpy as np
import pytest

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import compute_rms, seconds_to_samples
from causalturn.core.timeline import Timeline, Word
from causalturn.core.turns import find_silences
from causalturn.corpora.config import Source
from causalturn.corpora.readers import primock
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from data_synth.dialogue import synthesize_dialogue
from data_synth.voices import VOICES
from tests.support.tones import write_digits


def test_no_voice_is_in_two_splits():
    names = [name for names in VOICES.values() for name in names]
    assert len(names) == len(set(names))


def test_transcript_is_synthesized_at_its_original_times(tmp_path):
    phrases = [
        ("I have had a headache since", 1, 2.5),
        ("last Tuesday.", 3.2, 4.1),
        ("Yes, it comes and goes.", 8, 9.5),
    ]
    transcript = Timeline("patient", "patient", 12, tuple(Word(*phrase) for phrase in phrases))
    (stream,) = synthesize_dialogue([transcript], "test", tmp_path)
    assert stream.synthetic and stream.speaker in VOICES["test"]
    silences = [silence for silence in find_silences(stream) if silence.lasts_at_least(0.5)]
    assert [silence.ends_turn for silence in silences] == [False, True, True]
    assert [silence.start for silence in silences] == pytest.approx([2.5, 4.1, 9.5], abs=0.25)
    audio = render_timeline(stream)
    noise_level = compute_rms(audio[seconds_to_samples(5) : seconds_to_samples(7)])
    speech_level = compute_rms(audio[seconds_to_samples(8.2) : seconds_to_samples(9)])
    assert 0 < noise_level < speech_level / 20


def test_numbers_have_ten_digits_and_two_pauses(tmp_path):
    write_digits(tmp_path / "digits.jsonl", "a")
    numbers = load_source(
        RunConfig(corpus=str(tmp_path)), Source(kind="numbers", path="digits.jsonl", count=3), tmp_path
    )
    assert len({number.text for number in numbers}) == 3
    for number in numbers:
        pauses = [silence.end - silence.start for silence in find_silences(number) if silence.is_pause]
        assert (len(number.words), len(pauses)) == (10, 2)
        assert 0.6 <= min(pauses) <= max(pauses) <= 1.2
        assert np.all(render_timeline(number)[:4000] != 0)


def write_textgrid(path, *intervals):
    entries = "\n".join(f'{start}\n{end}\n"{text}"' for start, end, text in intervals)
    header = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n20\n<exists>\n1\n"IntervalTier"\n"Side"\n0\n20'
    path.write_text(f"{header}\n{len(intervals)}\n{entries}\n")


def test_primock_sides_take_turns(tmp_path):
    write_textgrid(
        tmp_path / "day5_consultation01_doctor.TextGrid",
        (0, 2, "How <UNSURE>are</UNSURE> you?"),
        (3, 4, "Today?"),
        (7, 8, "Good."),
    )
    write_textgrid(tmp_path / "day5_consultation01_patient.TextGrid", (2.2, 2.6, "<UNIN/>"), (4.5, 6, "Much better."))
    doctor, patient = primock.read_transcripts(tmp_path, "test")
    assert (doctor.text, patient.text) == ("How are you? Today? Good.", "Much better.")
    assert [(silence.start, silence.ends_turn) for silence in find_silences(doctor)] == [
        (2, False),
        (4, True),
        (8, True),
    ]
