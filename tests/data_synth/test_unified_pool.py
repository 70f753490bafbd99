import re
from collections import defaultdict

import numpy as np
import pytest
import yaml
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from causalturn.data.pool import read_pool
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, has_end_marker, strip_markers
from data_synth.names import sample_name
from tests.support.tones import write_digits

SHARES = {"hesitation": 10, "prefix": 3, "dictation": 3, "recued": 3} | dict.fromkeys(
    ("profile", "wrong_profile", "hotwords", "wrong_hotwords", "replay", "eager"), 1
)
DIGITS = {word: str(digit) for digit, word in enumerate("zero one two three four five six seven eight nine".split())}  # noqa: SIM905
DIGITS["oh"] = "0"


@pytest.fixture(scope="module")
def examples_by_schema(tmp_path_factory, cli):
    directory = tmp_path_factory.mktemp("unified")
    digits = {"kind": "words", "path": str(write_digits(directory / "digits.jsonl", "a")), "dictation": True}
    dictated = {"kind": "dictated", "count": 9, "dictation": True}
    synthetic_sources = [{"kind": "piper", "count": 36}, dictated, {**dictated, "patterns": ["name"]}]
    pool = {
        "sources": [digits, *({**source, "split": "train"} for source in synthetic_sources)],
        "holdout_sources": [{**source, "split": "test", "count": 4} for source in synthetic_sources],
        "builtin_patterns": ["card", "phone", "name"],
        "shares": SHARES,
        "size": 40 * sum(SHARES.values()),
        "holdout_size": 8,
        "max_seconds": 18,
    }
    (directory / "config.yaml").write_text(yaml.safe_dump({"pool": pool}))
    cli("synth", directory / "config.yaml", "--out", directory / "run")
    examples = defaultdict(list)
    for example in read_pool(directory / "run/pool").train:
        examples[example.schema].append(example)
    return examples


def test_number_fires_exactly_when_it_has_all_digits_of_the_prompted_pattern(examples_by_schema):
    decisions = set()
    for example in examples_by_schema["dictation"] + examples_by_schema["recued"]:
        words = [word for word in example.timeline.words if word.start < example.cut]
        has_silence = words and example.cut - words[-1].end >= 0.3
        if has_silence and len(words) > 2 and all(word.normalized_text in DIGITS for word in words):
            expected_length = 16 if "card" in example.context.lower() else 10
            assert has_end_marker(example.target) == (len(words) == expected_length), example
            assert re.sub(r"\D", "", example.target) == "".join(DIGITS[word.normalized_text] for word in words)
            decisions.add((expected_length, has_end_marker(example.target)))
    assert decisions == {(10, True), (10, False), (16, True), (16, False)}


def test_replay_has_no_context_or_marker_and_eager_has_only_the_eager_marker(examples_by_schema):
    assert not any(example.context or EAGER_MARKER in example.target for example in examples_by_schema["replay"])
    assert all(example.target.endswith(EAGER_MARKER) for example in examples_by_schema["eager"])


def has_spoken_word_only_in_own_context(example, twin):
    texts = (strip_markers(example.target), example.context, twin.context)
    spoken_words, context_words, twin_words = (set(re.findall(r"[\w']+", text.lower())) for text in texts)
    return bool(spoken_words & context_words - twin_words)


@pytest.mark.parametrize("schema", ["profile", "hotwords"])
def test_twins_share_audio_and_target_and_only_one_context_matches(examples_by_schema, schema):
    twins = list(zip(examples_by_schema[schema], examples_by_schema[f"wrong_{schema}"], strict=True))
    for matching, conflicting in twins:
        assert (matching.timeline, matching.cut) == (conflicting.timeline, conflicting.cut)
        assert matching.target == conflicting.target
        assert matching.context != conflicting.context
        assert not has_spoken_word_only_in_own_context(conflicting, matching)
    # The remaining examples are cut before the word.
    assert np.mean([has_spoken_word_only_in_own_context(*pair) for pair in twins]) > 0.6


def test_context_changes_the_label_of_the_same_digits(examples_by_schema):
    twins = list(zip(examples_by_schema["dictation"], examples_by_schema["recued"], strict=False))
    assert all((example.timeline, example.cut) == (twin.timeline, twin.cut) for example, twin in twins)
    assert any(has_end_marker(example.target) != has_end_marker(twin.target) for example, twin in twins)
    assert {example.target.count(END_MARKER) for example in examples_by_schema["dictation"]} == {0, 1}


def is_predictive(examples, get_feature):
    """Test independence. Examples from one recording are correlated, so it counts once for each of its labels."""
    distinct = {
        (example.timeline.spans[0].path, example.timeline.text, has_end_marker(example.target)): example
        for example in examples
    }.values()
    table = crosstab(list(map(get_feature, distinct)), [has_end_marker(example.target) for example in distinct]).count
    return chi2_contingency(table).pvalue < 0.01


def get_splice_bin(example):
    """Return the time from the end of the last span to the cut, in steps of 0.25 s."""
    span = example.timeline.until(example.cut).spans[-1]
    return int(4 * (example.cut - span.at - span.duration))


@pytest.mark.parametrize("schema", ["hesitation", "prefix", "dictation"])
def test_neither_speaker_nor_splice_position_predicts_the_label(examples_by_schema, schema):
    examples = [
        example for example in examples_by_schema[schema] if example.cut - example.timeline.words[-1].end >= 0.3
    ]
    assert 0.2 < np.mean([has_end_marker(example.target) for example in examples]) < 0.8
    assert not is_predictive(examples, lambda example: example.timeline.speaker)
    assert not is_predictive(examples, get_splice_bin)
    assert is_predictive(examples, lambda example: example.target[-1])  # A positive control.


def test_no_name_is_in_two_splits():
    train, test = (
        {sample_name(np.random.default_rng(seed), split) for seed in range(2000)} for split in ("train", "test")
    )
    assert len(test) > 1500
    assert not train & test


def test_dictation_schema_without_a_dictation_source_is_refused(cli, config, tmp_path):
    assert "dictation: true" in cli.expect_error("synth", config, "pool.shares.dictation=5", "--out", tmp_path)
