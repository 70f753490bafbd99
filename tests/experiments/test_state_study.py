import json
import shutil

import numpy as np
import pytest
import soundfile

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.state_policy import STATE_NAMES
from causalturn.core.timeline import Word
from causalturn.experiments.config import load_config
from causalturn.experiments.state_study.scores import TurnScores, compute_significance
from causalturn.experiments.state_study.turns import Turn, find_reference_turns, find_silero_turns
from tests.support.scripts import parse_timeline
from tests.support.transducers import write_nemotron


def test_reference_turns_merge_gaps_under_one_second_and_are_extended():
    first, second = find_reference_turns(parse_timeline("1 well 0.9 yes 6 mm-hmm"))
    assert (first.start, first.end, first.words) == (1, pytest.approx(3), ("well", "yes"))
    assert (second.pause_seconds, second.previous_word_count, second.words) == (pytest.approx(6), 2, ("mm", "hmm"))


def test_crosstalk_is_removed_from_the_quieter_channel_and_words_go_to_the_nearest_turn(monkeypatch):
    audios = [level * np.ones(12 * SAMPLE_RATE, np.float32) for level in (0.2, 0.01)]
    segments = iter([[Word("", 1, 4)], [Word("", 1.1, 3.9), Word("", 6, 7), Word("", 10, 11)]])
    monkeypatch.setattr("causalturn.experiments.state_study.turns.find_speech_segments", lambda *_: next(segments))
    louder, quieter = find_silero_turns([parse_timeline("1 hello"), parse_timeline("7.5 late")], audios)
    assert [(turn.start, turn.words) for turn in louder + quieter] == [(1, ("hello",)), (6, ("late",)), (10, ())]


def test_each_measure_counts_its_own_turns_and_fillers_are_words():
    turns = [
        Turn(0, 1, ("uh", "huh"), None, None),
        Turn(2, 3, ("we", "went", "home"), 1, 2),
        Turn(9, 10, ("did", "you"), 6, 3),
        Turn(12, 13, (), 2, 2),
    ]
    scores = TurnScores(turns, ["", "He went home.", "did you go", "noise"])
    counts = {key: (measure.count, measure.out_of) for key, measure in scores.compute_measures().items()}
    assert counts == {"overall": (4, 7), "first_word": (2, 3), "after_long_pause": (1, 2), "after_short_turn": (1, 3)}
    assert scores.compute_curves()["pause"] == [(0, 0.3333), (5.6, 0.5)]


def test_consistent_gain_is_significant_and_equal_scores_are_not_tested():
    turns, speakers = [Turn(0, 1, ("a", "b"), None, None)] * 40, [str(index % 10) for index in range(40)]
    worse, perfect = TurnScores(turns, ["a b", "x b", "x y", "a"] * 10), TurnScores(turns, ["a b"] * 40)
    significance = compute_significance(worse, perfect, speakers)
    assert max(significance.mapsswe, significance.wilcoxon) < 0.01
    assert compute_significance(perfect, perfect, speakers).mapsswe is None


def test_command_writes_all_rows_and_protects_its_results(cli, corpus, tmp_path):
    corpus, output_directory = shutil.copytree(corpus, tmp_path / "corpus"), tmp_path / "out"
    sources = {split: [{"kind": "spliced-calls", "path": f"{split}.jsonl", "count": 1}] for split in ("dev", "test")}
    settings = {"models": {"tiny": str(write_nemotron(tmp_path / "rnnt"))}, "look_aheads_ms": [160, 560]}
    settings |= {"turns": ["reference"], "sets": {"tones": sources}}
    command = ("states", "recipes/state/small.yaml", f"corpus={corpus}", f"states={json.dumps(settings)}")
    assert "MAPSSWE" in cli(*command, "--out", output_directory).out

    record = json.loads((output_directory / "states.json").read_text())
    assert set(record) == {"format", "version", "settings", "normaliser", "models"}
    model = record["models"]["tiny"]
    assert model["dev_errors"][str(model["k"])] == min(model["dev_errors"].values())
    rows = [(row["look_ahead_ms"], tuple(row["policies"])) for row in model["rows"]]
    assert rows == [(160, STATE_NAMES), (560, STATE_NAMES)]
    assert model["rows"][0]["policies"]["fresh"]["first_word"]["out_of"] == 10

    cli(*command, "--out", output_directory)
    assert "--overwrite" in cli.expect_error(*command, "states.look_aheads_ms=[80]", "--out", output_directory)
    audio, _ = soundfile.read(corpus / "test-0-0.wav")
    soundfile.write(corpus / "test-0-0.wav", audio / 2, SAMPLE_RATE)
    assert "other settings or data" in cli.expect_error(*command, "--out", output_directory)

    (tmp_path / "results.md").write_text("notes")
    assert "results.md" in cli.expect_error(*command, "--out", tmp_path, "--overwrite")
    assert (tmp_path / "results.md").read_text() == "notes"


def test_paper_recipe_is_a_valid_config():
    assert len(load_config("recipes/state/paper.yaml").states.models) == 2
