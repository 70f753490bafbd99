"""Expands the compositions of a comparison into run configs."""

import json
from importlib.resources import files
from typing import Any

import yaml

from causalturn.experiments.config import Composition, RunConfig
from causalturn.labeling.dictation.patterns import Pattern
from causalturn.utils.errors import InputError
from causalturn.utils.settings import apply_overrides

# A composition cannot set these: the arms of a comparison would then differ in more than their supervision.
_SHARED_KEYS = ("seed", "corpus", "pool.size", "pool.shares", "eval", "compare")


def build_run_configs(config: RunConfig) -> dict[str, list[RunConfig]]:
    """Return one config per seed for each composition of `config.compare`, by composition name."""
    if not config.compare.compositions:
        raise InputError("compare.compositions is empty: name some, as in compare.compositions=[offline,causal]")
    builtin = yaml.safe_load(files("causalturn.experiments").joinpath("compositions.yaml").read_text(encoding="utf-8"))
    definitions: dict[str, Composition] = {}
    for entry in (*map(Composition.validate_config, builtin), *config.compare.compositions):
        if isinstance(entry, Composition):
            parent = _get_composition(entry.like, definitions) if entry.like else Composition(name=entry.name)
            definitions[entry.name] = entry.copy_with(shares=parent.shares | entry.shares, set=parent.set | entry.set)
    names = [entry if isinstance(entry, str) else entry.name for entry in config.compare.compositions]
    if len({name.lower() for name in names}) < len(names):
        raise InputError("compare.compositions: names must be unique, ignoring case")
    return {
        name: [_build_run_config(config, _get_composition(name, definitions), seed) for seed in config.compare.seeds]
        for name in names
    }


def _get_composition(name: str, definitions: dict[str, Composition]) -> Composition:
    if name not in definitions:
        raise InputError(f"'{name}' is not a composition: define it, or use one of {', '.join(definitions)}")
    return definitions[name]


def _build_run_config(config: RunConfig, composition: Composition, seed: int) -> RunConfig:
    for key in composition.set:
        if any(f"{key}.".startswith(f"{shared}.") or shared.startswith(f"{key}.") for shared in _SHARED_KEYS):
            raise InputError(f"the composition '{composition.name}' cannot set {key}, which all compositions share")
    values: dict[str, Any] = config.model_dump(mode="json") | {"seed": seed, "study_of_leaks": True, "compare": {}}
    if composition.shares:
        values["pool"]["shares"] = {name: share for name, share in composition.shares.items() if share}
    overrides = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in composition.set.items()
    ]
    run_config = RunConfig.validate_config(apply_overrides(values, overrides))
    if _list_test_patterns(run_config) != _list_test_patterns(config):
        raise InputError(
            f"the composition '{composition.name}' changes the patterns of a `dictated` test source, which all "
            "compositions share: list patterns that it keeps in that source's `patterns`"
        )
    return run_config


def _list_test_patterns(config: RunConfig) -> list[Pattern | None]:
    patterns = config.pool.all_patterns
    sources = [source for turn_set in config.eval.sets.values() for source in turn_set.test]
    return [
        patterns.get(name) for source in sources if source.kind == "dictated" for name in source.patterns or patterns
    ]
