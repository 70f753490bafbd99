from pathlib import Path

import pytest

from causalturn.experiments.config import load_config
from causalturn.experiments.config_reference import write_config_reference
from causalturn.experiments.presets import list_presets
from data_synth.config import PAPER_SHARES

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*/config.yaml"))


@pytest.mark.parametrize("name", [*list_presets(), *RECIPES], ids=str)
def test_every_preset_and_recipe_has_dev_data_or_keeps_its_policy(name):
    settings = load_config(name).eval
    assert settings.keep_policy or any(turn_set.dev for turn_set in settings.sets.values())


def test_the_config_reference_is_current_and_an_outdated_one_is_detected(tmp_path):
    write_config_reference(Path(__file__).parents[2] / "docs/config.md", check=True)
    (tmp_path / "config.md").write_text("outdated")
    with pytest.raises(SystemExit, match="is outdated"):
        write_config_reference(tmp_path / "config.md", check=True)


def test_the_paper_preset_holds_the_papers_settings():
    config = load_config("paper-endpoint")
    train, policy = config.train, config.policy
    assert (config.model.base, config.model.rank) == ("Qwen/Qwen3-ASR-0.6B-hf", 16)
    assert (config.pool.size, config.pool.max_seconds, sum(config.pool.shares.values())) == (12_000, 12, 12_000)
    assert {name: share / 120 for name, share in config.pool.shares.items()} == pytest.approx(PAPER_SHARES, abs=0.5)
    assert (train.steps, train.batch_size, train.warmup_steps, train.decision_weight) == (12_000, 8, 100, 1)
    assert train.distillation == 0
    assert (train.learning_rate, train.final_learning_rate, train.weight_decay) == (2e-4, 1e-5, 0.01)
    assert (policy.schedule, policy.chunk, policy.rollback, policy.max_segment) == ("grid", 0.5, 5, 20)
    assert (policy.gate, policy.rms_threshold) == ("rms", 1e-3)
    assert (config.pool.judge, config.pool.eager, config.pool.all_patterns) == ("paper-word-list", False, {})


def test_the_unified_preset_differs_only_where_the_paper_does():
    endpoint, unified = load_config("paper-endpoint"), load_config("paper-unified")
    assert (unified.model.base, unified.model.rank, unified.pool.size) == (endpoint.model.base, 32, 20_000)
    assert unified.pool.shares["replay"] == pytest.approx(sum(unified.pool.shares.values()) / 5)
    assert (unified.pool.judge, unified.pool.eager) == ("paper-word-list", False)
    assert (unified.train.copy_with(probes=None), unified.policy) == (endpoint.train, endpoint.policy)


def test_overrides_reach_nested_keys_lists_and_defaults():
    config = load_config(
        "smoke", ["train.learning_rate=1e-4", "pool.sources.0.count=5", "pool.shares.pause=0", "corpus=2024"]
    )
    assert (config.train.learning_rate, config.pool.sources[0].count, config.corpus) == (1e-4, 5, "2024")
    assert config.pool.shares == {**PAPER_SHARES, "eager": 5, "pause": 0}


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    text = list_presets()["smoke"].read_text()
    (tmp_path / "smoke.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(tmp_path / "smoke.yaml") == load_config("smoke")


def test_names_that_look_like_numbers_stay_as_typed_and_a_section_may_be_empty(tmp_path):
    text = "corpus: 2024\npool: {size: 1_000, sources: [{path: a, speakers: [017, 121, 12_3]}]}\npolicy:\n"
    (tmp_path / "mine.yaml").write_text(text)
    config = load_config(tmp_path / "mine.yaml")
    assert (config.corpus, config.pool.size, config.pool.sources[0].speakers) == ("2024", 1000, ("017", "121", "12_3"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["smoke", "train.stpes=3"], "did you mean 'steps'"),
        (["smoke", "trian.steps=3"], "did you mean 'train'"),
        (["smoke", "train.steps=0"], "train.steps"),
        (["smoke", "train.steps.more=1"], "names no setting"),
        (["smoke", "steps"], "key=value"),
        (["smoke", "pool.sources=[{kind: ami, path: x}]"], "needs split"),
        (["smoke", "pool.sources=[{kind: amy}]"], "unknown kind 'amy'"),
        (["smoke", "pool.builtin_patterns=[fone]"], "'fone' is not one of"),
        (["smoke", "pool.patterns.x={forms: ['{digits*3}'], unannounced: true}"], "unknown slot 'digits'"),
        (["smoke", "pool.patterns.x={forms: [ddd], unannounced: true}"], "is not a form"),
        (["smoke", "pool.patterns.x={forms: ['{digit*99}'], unannounced: true}"], "from 1 to 40"),
        (["smoke", "pool.patterns.x={forms: ['{digit}'], cues: [seat], asks: [Which row]}"], "contains none"),
        (["smoke", "train.probes={spelled: 4}"], "split: dev"),
        (["smoke", "train={steps: 4, steps: 5}"], "'steps' is given twice"),
        (["smoke", "pool.sources=train.jsonl"], "should be a list"),
        (["smoke", "eval.matched_conditions=[reverb]"], "add 'reverb' to conditions"),
        (["smok"], "smoke, unified)"),
        (["smoke", r'pool.sources=["a\0b"]'], "NUL"),
        (["cpu"], "set corpus=DIRECTORY"),
    ],
)
def test_a_bad_config_is_a_one_line_error(cli, tmp_path, arguments, message):
    assert message in cli.expect_error("run", *arguments, "--out", tmp_path / "run")
