import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import soundfile

from causalturn.core.events import Event
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Timeline, Word, split_at_gaps
from causalturn.corpora.config import Source
from causalturn.evaluation.config import ProbeConfig
from causalturn.evaluation.probes.transcription import count_normalized_errors
from causalturn.evaluation.probes.values import probe_values
from causalturn.experiments.config import RunConfig
from causalturn.experiments.probe_recordings import build_number_recordings, lengthen_group_gaps
from causalturn.experiments.probes import ProbeSuite
from causalturn.experiments.sources import load_source
from causalturn.inference.engine import Hypothesis
from causalturn.labeling.markers import END_MARKER
from causalturn.streaming.session_runner import SessionRunner
from causalturn.testing.engines import FunctionEngine
from causalturn.utils.errors import InputError
from tests.support.calls import write_harper_valley
from tests.support.tones import TONE_POLICY, decode_tones, synthesize_tones, write_digits, write_recording, write_rows


@dataclass
class FakeRunner:
    """Returns the events of `respond(speech_end, context)` for each stream."""

    respond: object
    policy = TONE_POLICY

    def sweep(self, streams, policies, contexts):
        return [
            [self.respond(len(audio) / SAMPLE_RATE - 4, context)]
            for audio, context in zip(streams, contexts, strict=True)
        ]


def run_probes(runner, directory, **settings):
    """Return each measure's numerator and denominator by key."""
    suite = ProbeSuite(RunConfig(corpus=str(directory)), ProbeConfig(**settings), directory)
    return {measure.key: (measure.count, measure.out_of) for measure in suite.run_probes(runner).measures}


def test_numbers_use_the_papers_windows(tmp_path):
    digits = str(write_digits(tmp_path / "digits.jsonl", "a", "b"))

    def respond(speech_end, context):
        latencies = [(-2, "model"), (-0.35, "timeout"), (1, "timeout")] if context else [(-0.25, "model")]
        return [Event("end", speech_end + latency, "", trigger=trigger) for latency, trigger in latencies]

    assert run_probes(FakeRunner(respond), tmp_path, digits=digits, numbers=3) == {
        "phone_premature": (0, 3),
        "phone_on_time": (3, 3),
        "phone_digit_errors": (30, 30),
        "card_premature": (6, 3),
        "card_on_time": (0, 3),
        "card_digit_errors": (48, 48),
    }


def test_slow_readers_say_the_same_digits_with_longer_gaps(tmp_path):
    digits = str(write_digits(tmp_path / "digits.jsonl", "a"))
    recordings = load_source(RunConfig(), Source(kind="words", path=digits), tmp_path)
    for kind, numbers in build_number_recordings(recordings, 5).items():
        for number, slow_number in zip(numbers, lengthen_group_gaps(numbers), strict=True):
            assert (slow_number.text, slow_number.context) == (number.text, number.context)
            group_lengths = list(map(len, split_at_gaps(slow_number.words, 1.39)))
            assert group_lengths == ([3, 3, 4] if kind == "phone" else [4, 4, 4, 4])
            assert len(split_at_gaps(slow_number.words, 2.51)) == 1
    runner = FakeRunner(lambda speech_end, context: [Event("end", speech_end - 2, "five")])
    measures = run_probes(runner, tmp_path, digits=digits, numbers=3, slow_numbers=2)
    assert (measures["phone_premature"], measures["slow_card_premature"]) == ((3, 3), (2, 2))


@pytest.mark.parametrize(
    ("reference", "transcript", "key", "is_exact", "is_written"),
    [
        ("four thirty p m", "4:30 PM.", "times", True, True),
        ("four thirty p m", "It's 4.30pm", "times", True, False),
        ("four twenty", "420 p.m.", "times", True, False),
        ("eight a m", "8:00 A.M.", "times", True, False),
        ("four thirty p m", "43pm", "times", False, False),
        ("four thirty p m", "4:30 AM", "times", False, False),
        ("a hundred and eight dollars", "It is $108.", "amounts", True, True),
        ("a hundred and eight dollars", "One hundred eight dollars", "amounts", True, False),
        ("a hundred and eight dollars", "$1.08", "amounts", False, False),
        ("a hundred and eight dollars", "$1080", "amounts", False, False),
        ("four one five five five five oh one two three", "(415) 555, 0123", "phone_numbers", True, False),
        ("four one five five five five oh one two three", "415-555-01233", "phone_numbers", False, False),
    ],
)
def test_values_are_compared_by_value_given_the_question(reference, transcript, key, is_exact, is_written):
    question = "What time would you like?"
    words = [Word("hello", 0.5, 1), *(Word(text, 4 + index, 5 + index) for index, text in enumerate(reference.split()))]
    other_turns = (Word("good morning", -2, 0), Word(question, 2, 3))
    side = Timeline("call", "caller", 20, tuple(words), turn_ends=(1, words[-1].end), other_turns=other_turns)
    contexts = []
    runner = FakeRunner(lambda speech_end, context: contexts.append(context) or [Event("end", speech_end, transcript)])
    measures = {measure.key: (measure.count, measure.out_of) for measure in probe_values(runner, [side], None)}
    assert measures == {"values": (is_exact, 1), key: (is_exact, 1), "written_values": (is_written, 1)}
    assert contexts == [question]


@pytest.mark.parametrize("format_numbers", [False, True])
def test_spoken_values_are_written_only_by_a_session_that_formats_numbers(format_numbers, tmp_path):
    row = write_recording(tmp_path, "turn", "0.5 red green 0.5")
    (side,) = load_source(RunConfig(), Source(path=str(write_rows(tmp_path / "turn.jsonl", [row]))), tmp_path)
    words = tuple(replace(word, text=text) for word, text in zip(side.words, ("four", "twenty"), strict=True))
    side = replace(side, words=words, other_turns=(Word("What time?", -2, 0),))
    engine = FunctionEngine(
        lambda requests: [replace(result, marked_text="Four twenty.") for result in decode_tones(requests)]
    )
    runner = SessionRunner(engine, TONE_POLICY.copy_with(format_numbers=format_numbers))
    counts = {measure.key: measure.count for measure in probe_values(runner, [side], None)}
    assert counts == {"values": 1, "times": 1, "written_values": format_numbers}


def test_calls_without_values_are_an_input_error(tmp_path):
    source = {"kind": "harper-valley", "path": str(write_harper_valley(tmp_path / "calls", 1)), "side": "caller"}
    with pytest.raises(InputError, match="no turn of the values probe"):
        run_probes(FakeRunner(None), tmp_path, values=source)


def test_noise_counts_the_turns_of_each_file(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)
    soundfile.write(tmp_path / "hiss.wav", noise, SAMPLE_RATE)
    soundfile.write(tmp_path / "tones.wav", synthesize_tones("8 red 8 green 4")[0], SAMPLE_RATE)
    config = RunConfig.validate_config({"corpus": str(tmp_path), "eval": {"noises": ["hiss.wav", "tones.wav"]}})
    contexts = set()

    def write_greeting(requests):
        contexts.update(request.context for request in requests)
        return [Hypothesis((1,), 1, f"Hello.{END_MARKER}", p_end=1.0)] * len(requests)

    runner = SessionRunner(FunctionEngine(write_greeting), TONE_POLICY)
    measures = ProbeSuite(config, ProbeConfig(noise_clips=2), tmp_path).run_probes(runner).measures
    total, hiss, tones = ((measure.count, measure.out_of) for measure in measures)
    assert total == (hiss[0] + tones[0], 2)
    assert tones[0] > 0
    assert {len(context.split(", ")) for context in contexts} == {20}


def test_noise_needs_recordings_and_cannot_select_a_checkpoint(tmp_path):
    config = RunConfig.validate_config({"train": {"probes": {"split": "dev", "noise_clips": 1}}})
    with pytest.raises(InputError, match="would select the checkpoint"):
        ProbeSuite(config, config.train.probes, tmp_path)
    with pytest.raises(InputError, match=r"needs eval\.noises"):
        ProbeSuite(config, ProbeConfig(noise_clips=1), tmp_path)


def test_checkpoint_selection_probes_only_the_patterns_that_the_pool_trains(tmp_path):
    config = RunConfig.validate_config({"policy": {"gate": "adaptive"}, "pool": {"builtin_patterns": ["phone"]}})
    probes = ProbeConfig(digits=str(write_digits(tmp_path / "digits.jsonl", "a")), numbers=1, spelled=2)
    engine = FunctionEngine(lambda requests: [Hypothesis((1,), 1, "one")] * len(requests))
    scores = ProbeSuite(config, probes, tmp_path).score_engine(engine)
    assert set(scores) == {"score", "phone_premature", "phone_on_time", "phone_digit_errors"}


def test_a_model_that_copies_its_profile_is_exact_with_the_right_one_and_intrudes_with_a_wrong_one(tmp_path):
    echo_runner = FakeRunner(lambda speech_end, context: [Event("end", speech_end, context)])
    assert run_probes(echo_runner, tmp_path, spelled=2, wrong_profiles=4) == {
        "name_without_profile": (0, 1),
        "name_with_profile": (1, 1),
        "email_without_profile": (0, 1),
        "email_with_profile": (1, 1),
        "intrusion": (4, 4),
    }


@pytest.fixture
def manifest(tmp_path):
    rows = [
        write_recording(tmp_path, f"other-{index}", "0.5 " + "blue the gold " * 5 + "0.5", seed=index)
        for index in range(4)
    ]
    rows.append({**write_recording(tmp_path, "rare", "0.5 red and green 0.5"), "hotwords": ["green", "mauve", "teal"]})
    return str(write_rows(tmp_path / "hotwords.jsonl", rows))


def test_hotwords_count_misses_and_distractors(manifest, tmp_path):
    speech_ends = []
    echo_runner = FakeRunner(
        lambda speech_end, context: speech_ends.append(speech_end) or [Event("end", speech_end, context)]
    )
    assert run_probes(echo_runner, tmp_path, hotwords=manifest, hotwords_later=1) == {
        "misses_without_hotwords": (1, 1),
        "misses_with_hotwords": (0, 1),
        "distractors_with_hotwords": (1, 1),
        "misses_with_hotwords_later": (0, 1),
        "distractors_with_hotwords_later": (1, 1),
    }
    assert 12 <= speech_ends[2] - speech_ends[1] <= 14
    runner = SessionRunner(FunctionEngine(decode_tones), TONE_POLICY)
    assert {count for count, _ in run_probes(runner, tmp_path, hotwords=manifest, hotwords_later=1).values()} == {0}


def test_a_marker_is_stray_where_there_is_no_pause(manifest, tmp_path):
    def always_fire(requests):
        return [Hypothesis((1,), 1, f"Red and green.{END_MARKER}")] * len(requests)

    firing_runner, exact_runner = (
        SessionRunner(FunctionEngine(decode), TONE_POLICY) for decode in (always_fire, decode_tones)
    )
    assert run_probes(firing_runner, tmp_path, transcription=manifest) == {"wer": (60, 63), "stray_markers": (5, 5)}
    assert run_probes(exact_runner, tmp_path, transcription=manifest) == {"wer": (0, 63), "stray_markers": (0, 5)}


def test_probes_run_in_training_and_in_eval(cli, config, tmp_path):
    digits = write_digits(tmp_path / "digits.jsonl", "a")
    probes = (
        "train.probes={split: dev, transcription: {path: dev.jsonl, count: 2}}",
        f"eval.probes={{digits: {digits}, numbers: 1, transcription: {{path: test.jsonl, count: 2}}}}",
    )
    result = cli("run", config, *probes, "--out", tmp_path / "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert set(metrics["adapter"]["training"]["best"]["probes"]) == {"score", "wer", "stray_markers"}
    measures = {measure["key"]: measure for measure in metrics["probes"]["measures"]}
    assert measures["wer_above_base"]["count"] == measures["wer"]["count"] - measures["base_wer"]["count"]
    for output in (result.out, *((tmp_path / "run" / name).read_text() for name in ("report.html", "results.md"))):
        assert "Premature ends per card number" in output


def test_earnings22_gives_sentences_with_their_names(tmp_path):
    transcripts = tmp_path / "transcripts/force_aligned_nlp_references"
    transcripts.mkdir(parents=True)
    (tmp_path / "media").mkdir()
    audio = synthesize_tones("1 red green blue 1 gold red 1 blue 1")[0]
    soundfile.write(tmp_path / "media/77.mp3", np.stack([audio, audio], axis=1), SAMPLE_RATE)
    (transcripts / "77.aligned.nlp").write_text(
        "token|speaker|ts|endTs|punctuation|prepunctuation|case|tags|oldTs|oldEndTs|ali_comment\n"
        "Then|1|1.0|1.3|||UC|[]|||\nI|1|1.35|1.65|||CA|[]|||\nZentra|1|1.7|2.0|.||UC|[]|||\n"
        "Not|1|3.05|3.35|||UC|[]|||\naligned|1|||.||LC|[]|||del\n"
        "Thanks|2|4.75|5.05|.||UC|[]|||\n"
    )
    first, second = load_source(RunConfig(corpus=str(tmp_path)), Source(kind="earnings22", path="."), tmp_path)
    assert (first.text, first.hotwords, first.speaker) == ("Then I Zentra.", ("Zentra",), "77-1")
    assert (second.text, second.words[0].start) == ("Thanks.", pytest.approx(0.2))


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("uhm ten o'clock a m", "Um, 10:00 AM.", (0, 3)),
        ("zero four six two two four four eight five nine", "046-224-4859.", (0, 10)),
        ("mister smith won't", "Mr. Smith will not", (0, 4)),
        ("eighty seven dollars", "$887", (1, 3)),
    ],
)
def test_transcription_probe_counts_no_difference_of_format(reference, hypothesis, expected):
    assert count_normalized_errors(reference, hypothesis) == expected
