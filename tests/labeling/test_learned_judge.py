import os
from pathlib import Path

import numpy as np
import pytest

from causalturn.corpora.readers import ami
from causalturn.labeling.learned_judge import JudgeRecord, build_merged_judge, load_judge, save_judge
from recipes.judge.pauses import extract_meeting_pauses
from recipes.judge.train import measure_agreement, train_judge
from tests.support.scripts import parse_timeline


@pytest.mark.parametrize("context", ["", "How can I help you today?", "Boston, Denver"])
@pytest.mark.parametrize(
    ("text", "complete"),
    [
        ("stop", True),
        ("yes", True),
        ("thank you so much", True),
        ("i'd like to change my flight", True),
        ("what is it for", True),
        ("i'd like to um", False),
        ("i would like", False),
        ("can you send me my", False),
        ("i lost my card and", False),
    ],
)
def test_the_pretrained_judge_classifies_common_phrases(text, complete, context):
    assert load_judge()(text.split(), context) is complete


def test_a_judge_learns_from_punctuation_and_is_unchanged_by_saving(tmp_path):
    channels = [parse_timeline("red car. 1 red boat 1 blue car. 0.5 " * 200)]
    rng = np.random.default_rng(0)
    weights = train_judge(list(extract_meeting_pauses(channels, rng)), epochs=15, rng=rng)
    save_judge(weights, tmp_path / "judge", JudgeRecord(threshold=0.5))
    judge = load_judge(tmp_path / "judge")
    assert measure_agreement(judge, channels).agreed == 600
    assert judge.compute_probability(["red", "boat"]) == build_merged_judge(weights).compute_probability(
        ["red", "boat"]
    )


@pytest.mark.skipif("CAUSALTURN_CORPUS" not in os.environ, reason="set CAUSALTURN_CORPUS to a corpus directory")
def test_the_pretrained_judge_agrees_with_ami_punctuation():
    result = measure_agreement(load_judge(), ami.read_transcripts(Path(os.environ["CAUSALTURN_CORPUS"], "ami"), "test"))
    assert result.agreed / result.gaps >= 0.94
