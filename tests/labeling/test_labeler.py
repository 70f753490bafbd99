from dataclasses import replace

import numpy as np
import pytest

from causalturn.core.timeline import Word
from causalturn.labeling.completeness import judge_by_word_list
from causalturn.labeling.labeler import LabelingRules, generate_label
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER
from data_synth.config import PoolConfig
from data_synth.pool_builder import build_labeling_rules
from tests.support.scripts import parse_timeline


def format_label(prefix):
    return generate_label(prefix).replace(EAGER_MARKER + END_MARKER, "|")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("book a flight 0.3", "Book a flight.|"),
        ("book a flight. 0.29", "Book a flight"),
        ("is it open? 3", "Is it open?|"),
        ("book a flight, 0.5 thank you 0.5", "Book a flight.| Thank you.|"),
        ("book a flight 0.5 so I 2", "Book a flight.| So I"),
        ("I'd like to, um. 1.2", "I'd like to, um"),
        ("I'd like to, um, 1.2 change it 0.4", "I'd like to, um, change it.|"),
        ("I want to canc- 1", "I want to canc"),
        ("yes 0.3", "Yes.|"),
        ("2", ""),
    ],
)
def test_markers_follow_completeness_and_silence(script, expected):
    assert format_label(parse_timeline(script)) == expected


def test_a_word_in_progress_is_neither_transcribed_nor_counted_as_silence():
    assert format_label(parse_timeline("book a flight 0.1 tomorrow").until(1.25)) == "Book a flight"


def test_marker_text_in_a_transcript_is_removed():
    assert END_MARKER not in generate_label(parse_timeline(f"say {END_MARKER}now to 1"))


def test_the_judge_receives_normalized_words_and_the_context():
    calls = []
    generate_label(
        parse_timeline('"Well, Sam\u2019s \uff28ERE!" 1'),
        "profile",
        LabelingRules(lambda words, context: calls.append((list(words), context))),
    )
    assert calls == [(["well", "sam's", "here"], "profile")]


@pytest.mark.parametrize(
    ("text", "complete"),
    [("okay", True), ("thank you", True), ("my card", False), ("my card and", False), ("I lost it", True), ("", False)],
)
def test_word_list_judge(text, complete):
    assert judge_by_word_list(text.split()) is complete


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("book a flight 0.14", "Book a flight"),
        ("book a flight 0.15", f"Book a flight.{EAGER_MARKER}"),
        ("book a flight 0.3", f"Book a flight.{EAGER_MARKER}{END_MARKER}"),
        ("book a flight 0.2 to", "Book a flight to"),
        ("book a flight to 0.2", "Book a flight to"),
    ],
)
def test_the_eager_marker_comes_first_and_speech_withdraws_it(script, expected):
    assert generate_label(parse_timeline(script), rules=LabelingRules(eager_silence=0.15)) == expected


@pytest.mark.parametrize("rules", [LabelingRules(), build_labeling_rules(PoolConfig())], ids=["paper", "default"])
@pytest.mark.parametrize("seed", range(5))
def test_nothing_after_the_cut_changes_a_label(seed, rules):
    rng = np.random.default_rng(seed)
    items = ["yes", "the", "card,", "lost.", "it?", "um", "and", "two", "oh", "b", "zip", "0.1", "0.2", "0.3", "0.9"]
    for _ in range(200):
        timeline = parse_timeline(" ".join(rng.choice(items, 12)))
        cut = rng.uniform(0, timeline.duration)
        past = [word for word in timeline.words if word.end <= cut]
        in_progress = [Word("other.", word.start, cut + 1) for word in timeline.words if word.start < cut < word.end]
        future = [word.shift_by(cut + 1.001) for word in parse_timeline(" ".join(rng.choice(items, 5))).words]
        altered = replace(timeline, words=(*past, *in_progress, *future), duration=cut + 9, turn_ends=(cut,))
        assert generate_label(altered.until(cut), "", rules) == generate_label(timeline.until(cut), "", rules)
