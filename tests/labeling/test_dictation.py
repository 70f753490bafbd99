import numpy as np
import pytest

from causalturn.experiments.config import load_config
from causalturn.labeling.dictation.patterns import load_builtin_patterns
from causalturn.labeling.labeler import LabelingRules, generate_label
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, TOKEN_BREAK
from data_synth.config import PoolConfig
from data_synth.dictation import sample_value
from tests.support.scripts import parse_timeline

RULES = LabelingRules(patterns=list(PoolConfig().all_patterns.values()))
CARD_PROMPT = "What is your card number?"
TEN_DIGITS = "four one five 0.8 five five five 0.8 oh one three two 1"


def label_script(script, context="", rules=RULES):
    return (
        generate_label(parse_timeline(script), context, rules)
        .replace(EAGER_MARKER + END_MARKER, "|")
        .replace(TOKEN_BREAK, "")
    )


@pytest.mark.parametrize(
    ("script", "context", "expected"),
    [
        (TEN_DIGITS, "", "415-555-0132.|"),
        (TEN_DIGITS, CARD_PROMPT, "4155 5501 32"),
        (TEN_DIGITS, "Card: Visa. Name: Lowell.", "415-555-0132.|"),
        (f"my card number is {TEN_DIGITS}", "What is your phone number?", "My card number is 4155 5501 32"),
        (f"{TEN_DIGITS} nine nine 1 eight eight seven seven 1", CARD_PROMPT, "4155 5501 3299 8877.|"),
        ("four one five um 1 five 1", "", "415-5"),
        ("one five two one seven thanks a lot 1", "And your zip?", "15217 thanks a lot.|"),
        ("s w one 1 four a b 1", "And the postcode?", "SW1 4AB.|"),
        ("I was born on june twenty 1", "", "I was born on June"),
        ("I was born on june twenty first 1 nineteen sixty seven 1", "", "I was born on June 21st, 1967.|"),
        ("I live at four twenty one 1 main 1 street 1", "", "I live at 421 Main Street.|"),
        ("my email is j o e 1 at mail 1 dot com 1", "", "My email is joe@mail.com.|"),
        ("it is Lowell l o w 1 e l l 1", "", "It is Lowell LOWELL.|"),
        ("two 1", "How many?", "2.|"),
        ("I want the blue one 1", "", "I want the blue one.|"),
        ("I lost my card two days ago 1", "", "I lost my card two days ago.|"),
        ("oh 1", "", "Oh"),
    ],
)
def test_dictation_ends_only_when_complete_and_gets_its_written_form(script, context, expected):
    assert label_script(script, context) == expected


@pytest.mark.parametrize("name", ["phone", "card", "last_four", "postcode", "email", "address"])
def test_a_sampled_value_ends_only_at_its_last_word(name):
    pattern, rng = load_builtin_patterns()[name], np.random.default_rng(0)
    for prompt in pattern.asks * 10:
        text = label_script(
            " ".join(f"{word} 1" for group in sample_value(pattern, rng, "test") for word in group), prompt
        )
        assert text.endswith("|") and text.count("|") == 1, (prompt, text)


def test_a_user_adds_a_pattern_in_yaml(tmp_path):
    (tmp_path / "config.yaml").write_text(
        """
pool:
  patterns:
    booking:
      forms: ["{airline}{digit*3}/{capital*2}"]
      cues: [booking reference]
      asks: ["What is your booking reference?"]
      slots: {airline: {sky line: SL, polar: PO}}
"""
    )
    rules = LabelingRules(patterns=list(load_config(tmp_path / "config.yaml").pool.all_patterns.values()))
    assert label_script("sky 1 line one two 1 three 1 x y 1", "Your Booking Reference?", rules) == "SL123/XY.|"
