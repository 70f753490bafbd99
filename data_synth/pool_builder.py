"""The pool builder: splits the sources, samples examples from the schemas, and labels them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from causalturn.core.splicing import split_into_utterances
from causalturn.core.text import truncate_context
from causalturn.core.timeline import AcousticConfig, Timeline
from causalturn.core.turns import EAGER_SILENCE_SECONDS, END_SILENCE_SECONDS
from causalturn.corpora.config import Source
from causalturn.corpora.splits import group_recordings
from causalturn.data.pool import Example, PoolRecord, serialize_example, write_pool
from causalturn.labeling.completeness import Judge, judge_any_word_complete, judge_by_word_list
from causalturn.labeling.labeler import LabelingRules
from causalturn.labeling.learned_judge import load_judge
from causalturn.labeling.paper_word_list import judge_by_paper_word_list
from causalturn.labeling.registry import get_labeler
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.logging import log_message
from causalturn.utils.parallel import map_in_processes
from data_synth.augmentation import AcousticSampler
from data_synth.casing import restyle_utterances
from data_synth.config import PoolConfig, PoolJob, get_source_name
from data_synth.schemas.inputs import SchemaInputs, SourceUtterances
from data_synth.schemas.registry import Candidate, get_schema

_MAX_ATTEMPTS = 500
# The part of `pool.max_seconds` that is reserved for an utterance's leading and trailing silence.
_SILENCE_ALLOWANCE_SECONDS = 2.5
_HOLDOUT_FRACTION = 0.1
# The forecast rule decodes 0.2 s after the speech detector's offset, which differs slightly from a word's end time.
_FORECAST_TAIL_SECONDS = (0.16, 0.27)
_RULE_JUDGES: dict[str, Judge] = {
    "word-list": judge_by_word_list,
    "paper-word-list": judge_by_paper_word_list,
    "none": judge_any_word_complete,
}
# These are over a tenth of English speech, and rare in other languages.
_COMMON_ENGLISH_WORDS = frozenset({"the", "and", "of", "you", "that", "it", "my", "for", "with", "this", "have", "is"})
_MIN_ENGLISH_FRACTION, _MIN_CHECKED_WORDS = 0.03, 100


def build_pool(
    job: PoolJob,
    directory: Path,
    evaluated_speakers: Collection[str] = (),
    evaluated_recordings: Sequence[Timeline] = (),
) -> None:
    """Build the pool that `job` describes.

    Args:
        job: The seed, the `pool` config section and the loader of its sources.
        directory: The pool's directory, which is replaced if it exists.
        evaluated_speakers: Speakers to exclude from training.
        evaluated_recordings: Recordings whose speakers and audio are excluded from training.
    """
    config = job.pool
    if not config.sources:
        raise InputError("pool.sources is empty: name a manifest, as in pool.sources=[train.jsonl]")
    train, holdout = _split_sources(
        [(source, _load_utterances(job, source)) for source in config.sources],
        [(source, _load_utterances(job, source)) for source in config.holdout_sources],
        evaluated_speakers,
        evaluated_recordings,
    )
    if config.judge != "none":
        _warn_unless_english(train)
    schema_names = [name for name, share in config.shares.items() if share]
    train_counts = _allocate_rows(config.shares, config.size)
    holdout_counts = _allocate_rows(dict.fromkeys(schema_names, 1.0), config.holdout_size)
    record = PoolRecord.model_validate(
        {
            "seed": job.seed,
            "settings": config.model_dump(mode="json"),
            "synthetic": any(utterance.synthetic for utterance in _list_utterances(train)),
            "schemas": {"train": train_counts, "holdout": holdout_counts},
            "speakers": {"train": _list_speakers(train), "holdout": _list_speakers(holdout)},
            "labelers": {name: get_schema(name).labeler for name in schema_names},
            "patterns": config.all_patterns,
        }
    )
    rows = {
        "train": _generate_rows(job, train, train_counts, "train"),
        "holdout": _generate_rows(job, holdout, holdout_counts, "dev"),
    }
    write_pool(directory, rows, record)


def build_labeling_rules(config: PoolConfig) -> LabelingRules:
    """Return the judge, dictation patterns and eager silence that `config` selects."""
    judge = load_judge() if config.judge == "learned" else _RULE_JUDGES[config.judge]
    eager_silence = EAGER_SILENCE_SECONDS if config.eager else END_SILENCE_SECONDS
    patterns = config.all_patterns
    spoken_patterns = [patterns[name] for name in patterns if config.spoken_numbers and name not in config.patterns]
    return LabelingRules(judge, list(patterns.values()), eager_silence, spoken_patterns)


def _load_utterances(job: PoolJob, source: Source) -> list[Timeline]:
    max_seconds = job.pool.max_seconds - _SILENCE_ALLOWANCE_SECONDS
    if not source.dictation:
        max_seconds = min(max_seconds, source.longest)
    source_name = get_source_name(source)
    utterances = [
        utterance
        for recording in job.load_source(source)
        for utterance in split_into_utterances(replace(recording, source=source_name), max_seconds)
    ]
    if not utterances:
        raise InputError(f"{source_name} has no transcribed utterance of at most {max_seconds:g} s")
    if source.dictation:
        return utterances
    utterances = [_add_previous_turn(job, utterance) for utterance in utterances]
    return restyle_utterances(utterances, job.pool.restyle_model or job.base_model) if job.pool.restyle else utterances


def _warn_unless_english(sources: SourceUtterances) -> None:
    utterances = _list_utterances([(source, utterances) for source, utterances in sources if not source.dictation])
    words = [word.normalized_text for utterance in utterances for word in utterance.words if word.text]
    english_count = sum(word in _COMMON_ENGLISH_WORDS for word in words)
    if len(words) >= _MIN_CHECKED_WORDS and english_count < _MIN_ENGLISH_FRACTION * len(words):
        log_message(
            f"warning: only {english_count} of {len(words)} words in pool.sources are common English words, but the "
            "completeness judge is for English. For another language, set model.language"
        )


def _add_previous_turn(job: PoolJob, utterance: Timeline) -> Timeline:
    """Apply `pool.previous_turn_share`. The draw depends only on the seed and the utterance, so twins share it."""
    previous_turn = utterance.get_previous_turn(utterance.words[0].start)
    if utterance.context or not previous_turn or not job.pool.previous_turn_share:
        return utterance
    key = compute_fingerprint(utterance.id, [round(span.offset, 3) for span in utterance.spans])
    if np.random.default_rng([job.seed, crc32(key.encode())]).random() >= job.pool.previous_turn_share:
        return utterance
    return replace(utterance, context=truncate_context(previous_turn))


def _list_utterances(sources: SourceUtterances) -> list[Timeline]:
    return [utterance for _, utterances in sources for utterance in utterances]


def _list_speakers(sources: SourceUtterances) -> list[str]:
    return sorted({utterance.speaker for utterance in _list_utterances(sources)})


def _select_speakers(sources: SourceUtterances, speakers: set[str]) -> SourceUtterances:
    return [
        (source, selected)
        for source, utterances in sources
        if (selected := [utterance for utterance in utterances if utterance.speaker in speakers])
    ]


def _group_speakers(recordings: Sequence[Timeline]) -> list[set[str]]:
    """Return the sets of speaker ids that must stay in one split, because their recordings are grouped."""
    groups: dict[str, set[str]] = {}
    for key, recording in zip(group_recordings(recordings), recordings, strict=True):
        groups.setdefault(key, set()).add(recording.speaker)
    return list(groups.values())


def _split_sources(
    train: SourceUtterances,
    holdout: SourceUtterances,
    evaluated_speakers: Collection[str],
    evaluated_recordings: Sequence[Timeline],
) -> tuple[SourceUtterances, SourceUtterances]:
    """Return the training and holdout utterances, such that no speaker and no audio is both trained on and held out."""
    reserved_recordings = [*_list_utterances(holdout), *evaluated_recordings]
    reserved_speakers = {*evaluated_speakers, *(recording.speaker for recording in reserved_recordings)}
    all_groups = _group_speakers([*_list_utterances(train), *reserved_recordings])
    groups = [group for group in all_groups if group.isdisjoint(reserved_speakers)]
    if excluded := set(_list_speakers(train)).difference(*groups):
        log_message(
            f"left out of training: {len(excluded)} speakers whose id or audio is also held out or evaluated, "
            f"such as {min(excluded)}"
        )
    if not holdout:
        groups.sort(key=lambda group: compute_fingerprint(min(group)))
        holdout_count = max(1, round(_HOLDOUT_FRACTION * len(groups)))
        holdout, groups = _select_speakers(train, set().union(*groups[:holdout_count])), groups[holdout_count:]
    if not groups:
        raise InputError(
            "no speaker is left to train on: training, holdout and evaluation need different speakers and audio"
        )
    return _select_speakers(train, set().union(*groups)), holdout


def _allocate_rows(shares: Mapping[str, float], row_count: int) -> dict[str, int]:
    """Divide `row_count` among the schemas in proportion to `shares`, and omit those that get no row."""
    boundaries = np.round(np.cumsum([0, *shares.values()]) / sum(shares.values()) * row_count).astype(int)
    return {name: count for name, count in zip(shares, np.diff(boundaries).tolist(), strict=True) if count}


def _reweight_sources(sources: SourceUtterances, schema_name: str, weights: Mapping[str, float]) -> SourceUtterances:
    reweighted = [
        (source.copy_with(weight=weight), utterances)
        for source, utterances in sources
        if (weight := weights.get(get_source_name(source), source.weight))
    ]
    if not reweighted:
        raise InputError(f"pool.source_weights.{schema_name} leaves no source for training, or none for the holdout")
    return reweighted


def _move_cut_to_forecast(candidate: Candidate, rng: np.random.Generator) -> Candidate:
    """Shorten the silence before the cut to `_FORECAST_TAIL_SECONDS`, if it is long enough for an end marker."""
    words = candidate.timeline.until(candidate.cut).words
    if not words or candidate.cut - words[-1].end < END_SILENCE_SECONDS:
        return candidate
    return Candidate(candidate.timeline, words[-1].end + rng.uniform(*_FORECAST_TAIL_SECONDS))


def _generate_rows(
    job: PoolJob, sources: SourceUtterances, row_counts: Mapping[str, int], split: str
) -> Iterator[dict[str, Any]]:
    config = job.pool.copy_with(noises=[str(job.resolve_path(path)) for path in job.pool.noises])
    rules = build_labeling_rules(config)
    default_inputs = SchemaInputs(sources, config, rules, split)
    inputs_by_schema = {
        name: SchemaInputs(_reweight_sources(sources, name, weights), config, rules, split)
        for name, weights in config.source_weights.items()
        if name in row_counts
    }
    acoustic_sampler = AcousticSampler(
        config.noises,
        [str(job.resolve_path(path)) for path in config.impulses],
        config.telephone_share,
        config.squelch_share,
    )

    def generate_row(key: tuple[str, int]) -> dict[str, Any]:
        name, index = key
        schema, inputs = get_schema(name), inputs_by_schema.get(name, default_inputs)
        row_seed = [job.seed, split != "train", crc32(schema.seed_key.encode()), index]
        rng = np.random.default_rng(row_seed)
        for _ in range(_MAX_ATTEMPTS):
            if (candidate := schema.sample_candidate(inputs, rng)) and candidate.cut <= config.max_seconds:
                break
        else:
            raise InputError(f"no utterance suits the schema '{name}': add recordings, or set pool.shares.{name}=0")
        cut_rng = np.random.default_rng([*row_seed, 1])
        if cut_rng.random() < config.forecast_cut_share:
            candidate = _move_cut_to_forecast(candidate, cut_rng)
        cut, context = round(candidate.cut, 4), candidate.timeline.context
        has_noise = config.silence == "room"
        timeline = replace(
            candidate.timeline,
            duration=max(cut, candidate.timeline.duration),
            room=acoustic_sampler.sample_acoustics(rng, candidate.timeline.level) if has_noise else AcousticConfig(),
            fill_gaps=has_noise and candidate.timeline.fill_gaps,
            context="",
            hotwords=(),
        )
        target = get_labeler(schema.labeler).generate_target(timeline, cut, context, rules)
        return serialize_example(Example(name, timeline, cut, context, target))

    keys = [(name, index) for name, count in row_counts.items() for index in range(count)]
    return map_in_processes(generate_row, keys, "Labeling")
