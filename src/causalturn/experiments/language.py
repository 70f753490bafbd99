"""What a run does differently if `model.language` is not English."""

from pathlib import Path

from causalturn.core.language import ENGLISH
from causalturn.corpora.config import Source
from causalturn.experiments.config import RunConfig
from causalturn.models.adapter_record import read_adapter_record
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message
from data_synth.config import PoolConfig, get_source_name

# The schemas that need the completeness judge or a dictation pattern.
_ENGLISH_SCHEMAS = frozenset({"pause", "hesitation", "dictation", "recued", "profile", "wrong_profile"})


def resolve_run_config(config: RunConfig) -> RunConfig:
    """Return the config that a run executes: with the number style of `model.start`, restricted to its language."""
    return disable_english_features(config.inherit_number_style())


def disable_english_features(config: RunConfig) -> RunConfig:
    """Return `config` without the features that its language cannot use, and log them in one line."""
    if (language := config.model.language) == ENGLISH:
        return config
    features = ["number formatting", "number normalization in WER"]
    features += ["the probes"] * bool(config.train.probes or config.eval.probes)
    changes: dict[str, object] = {
        "train": config.train.copy_with(probes=None),
        "eval": config.eval.copy_with(probes=None),
    }
    if config.pool.sources:
        features += ["dictation", "the completeness judge (every silence of 0.3 s is labeled as an end)"]
        changes["pool"] = _remove_english_rules(config.pool)
    log_message(f"model.language is {language}, so these English-only features are off: {', '.join(features)}")
    return config.model_copy(update=changes)


def check_adapter_language(config: RunConfig, directory: Path) -> None:
    """Raise `InputError` if an English run would use the adapter in `directory`, which is for another language."""
    language = read_adapter_record(directory).language
    if config.model.language == ENGLISH != language:
        raise InputError(f"{directory} is an adapter for the language '{language}': set model.language={language}")


def _remove_english_rules(pool: PoolConfig) -> PoolConfig:
    sources, holdout_sources = map(_remove_dictation, (pool.sources, pool.holdout_sources))
    shares = {name: share for name, share in pool.shares.items() if name not in _ENGLISH_SCHEMAS}
    if not (sources and any(shares.values())):
        raise InputError("pool.sources and pool.shares have only dictation or pauses, which need model.language=en")
    source_names = set(map(get_source_name, sources + holdout_sources))
    source_weights = {
        schema: {name: weight for name, weight in weights.items() if name in source_names}
        for schema, weights in pool.source_weights.items()
    }
    return pool.copy_with(
        sources=sources,
        holdout_sources=holdout_sources,
        shares=shares,
        source_weights=source_weights,
        judge="none",
        builtin_patterns=(),
        patterns={},
        spoken_numbers=False,
    )


def _remove_dictation(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    return tuple(source for source in sources if not source.dictation)
