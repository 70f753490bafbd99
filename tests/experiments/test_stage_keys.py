"""A stage's key changes with every setting and input that the stage reads, and with nothing else."""

import random
import shutil
from pathlib import Path

import pytest
import soundfile

from causalturn.experiments.config import RunConfig, load_config
from causalturn.experiments.stage_keys import build_eval_key, build_forecast_key, build_synth_key, build_train_key
from causalturn.models.adapter_record import read_policy
from causalturn.utils.errors import InputError

FIXTURE_TREE = Path(__file__).parents[1] / "fixtures/version1/tree"
OVERRIDES = [
    "model.start=adapters/qwen",
    "pool.restyle=true",
    "pool.noises=[call.flac]",
    "eval.impulses=[impulse.flac]",
    "eval.adapters={other: exports/qwen}",
    "train.probes={split: dev, transcription: dev.jsonl}",
    "forecast.sources=[forecast.jsonl]",
]
# The stages that read each setting, by longest key prefix. A new top-level key fails the test until it is listed.
READERS = {
    "seed": {"synth", "train", "forecast"},
    "pool": {"synth"},
    "model": {"train"},
    "model.base": {"synth", "train"},
    "model.language": {"synth", "train", "forecast", "eval"},
    "model.device": {"forecast", "eval"},
    "model.inference_precision": {"forecast", "eval"},
    "train": {"train"},
    "policy": {"train", "eval"},
    **{
        f"policy.{name}": {"train", "forecast", "eval"}
        for name in ("context_bias", "gate", "max_segment", "rms_threshold", "tokens_per_second")
    },
    "forecast": {"forecast"},
    "eval": {"eval"},
    # Other commands read these, or they affect only speed, logging, or whether a stage starts.
    **dict.fromkeys(["compare", "states", "study_of_leaks", "corpus"], frozenset()),
    **{f"train.{name}": set() for name in ("cache_gb", "compile", "save_every", "workers")},
    **{f"train.{name}": set() for name in ("tensorboard", "wandb_project")},
}
ALTERNATIVE_STRINGS = "zeros dev test last learned bf16 cpu grid rms rollback segment words other".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_TREE, tmp_path / "tree"))
    shutil.copy("corpus/call.flac", "corpus/impulse.flac")
    shutil.copy("corpus/train.jsonl", "corpus/forecast.jsonl")


def build_keys(config):
    adapter = Path("adapters/whisper")
    return {
        "synth": build_synth_key(config),
        "train": build_train_key(config, "pool", config.resolve_initial_policy()),
        "forecast": build_forecast_key(config, adapter, []),
        "eval": build_eval_key(config, adapter, read_policy(adapter, config.policy), []),
    }


def find_changed_stages(stored_keys, config):
    return {stage for stage, key in build_keys(config).items() if key.find_change(stored_keys[stage].values)}


def iterate_leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_leaves(item, (*path, key))
    else:
        yield path, value


def list_mutations(value, rng):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value * rng.uniform(0.5, 0.99), rng.uniform(0.01, 0.99)]
    if value == []:
        return [["other"], ["clean"], ["fresh"], ["call.flac"]]
    return [*rng.sample(ALTERNATIVE_STRINGS, len(ALTERNATIVE_STRINGS)), rng.randint(1, 9), True, "train.jsonl"]


def replace_leaf(values, path, leaf):
    if not path:
        return leaf
    copy = values.copy()
    copy[path[0]] = replace_leaf(values[path[0]], path[1:], leaf)
    return copy


def test_each_setting_changes_exactly_the_keys_of_the_stages_that_read_it():
    rng, config = random.Random(0), load_config("finished.yaml", OVERRIDES)
    values = config.model_dump(mode="json") | {"policy": config.resolve_initial_policy().model_dump(mode="json")}
    stored_keys, tested_count = build_keys(RunConfig.validate_config(values)), 0
    for path, value in iterate_leaves(values):
        name = ".".join(map(str, path))
        expected = READERS[max((prefix for prefix in READERS if f"{name}.".startswith(f"{prefix}.")), key=len)]
        for mutation in (mutation for mutation in list_mutations(value, rng) if mutation != value):
            try:
                mutated = RunConfig.validate_config(replace_leaf(values, path, mutation))
                if mutated.model_dump(mode="json") == values:
                    continue
                changed = find_changed_stages(stored_keys, mutated)
            except InputError:
                continue
            assert changed == expected, f"{name}={mutation}"
            tested_count += 1
            break
    assert tested_count > 150


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("corpus/train-1.flac", {"synth", "forecast"}),
        ("corpus/dev-0.flac", {"synth", "train", "eval"}),
        ("corpus/test-1.flac", {"eval"}),
        ("corpus/test.jsonl", {"eval"}),
        ("corpus/call.flac", {"synth"}),
        ("corpus/impulse.flac", {"eval"}),
        ("models/whisper/model.safetensors", {"synth", "train", "forecast", "eval"}),
        ("models/whisper/tokenizer.json", {"synth", "train", "forecast", "eval"}),
        ("adapters/qwen/adapter_model.safetensors", {"train"}),
        ("adapters/whisper/adapter_model.safetensors", {"forecast", "eval"}),
        ("exports/qwen/model.safetensors", {"eval"}),
        ("corpus/embedded.parquet", set()),
    ],
)
def test_each_input_file_changes_exactly_the_keys_of_the_stages_that_read_it(name, expected):
    config = load_config("finished.yaml", OVERRIDES)
    stored_keys = build_keys(config)
    if name.endswith(".flac"):
        audio, sample_rate = soundfile.read(name)
        soundfile.write(name, 0.9 * audio, sample_rate)
    else:
        Path(name).write_bytes(Path(name).read_bytes() + b"\n")
    assert find_changed_stages(stored_keys, config) == expected


def test_keys_do_not_depend_on_paths_or_mtimes(tmp_path, monkeypatch):
    def load_absolute_config():
        paths = {"corpus": "corpus", "model.base": "models/whisper", "pool.sources.0.path": "corpus/train.jsonl"}
        return load_config(
            "finished.yaml", [*OVERRIDES, *(f"{key}={Path.cwd() / path}" for key, path in paths.items())]
        )

    stored_keys = build_keys(load_absolute_config())
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy", copy_function=shutil.copy))
    assert find_changed_stages(stored_keys, load_absolute_config()) == set()


def test_the_order_of_shares_changes_the_synth_key():
    config = load_config("finished.yaml")
    pool = config.pool.copy_with(shares=dict(reversed(config.pool.shares.items())))
    assert find_changed_stages(build_keys(config), config.model_copy(update={"pool": pool})) == {"synth"}


def test_a_setting_from_a_later_release_is_no_change_at_its_default():
    stored = build_synth_key(load_config("finished.yaml")).values
    del stored["pool.cut_in_pause"]
    assert build_synth_key(load_config("finished.yaml")).find_change(stored) is None
    changed_key = build_synth_key(load_config("finished.yaml", ["pool.cut_in_pause=0.1"]))
    assert changed_key.find_change(stored) == "pool.cut_in_pause"


def test_the_content_of_a_local_restyle_model_changes_the_synth_key():
    weights = Path(shutil.copytree("models/whisper", "models/casing"), "model.safetensors")
    config = load_config("finished.yaml", ["pool.restyle=true", "pool.restyle_model=models/casing"])
    stored = build_synth_key(config).values
    weights.write_bytes(weights.read_bytes() + b"\n")
    assert build_synth_key(config).find_change(stored) == "pool.restyle_model"
