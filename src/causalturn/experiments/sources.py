"""Loads the sources of a config: synthetic kinds through `data_synth`, and real corpora through `corpora`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from causalturn.core.language import ENGLISH
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.corpora.readers import ami, primock
from causalturn.corpora.readers.registry import list_corpus_files, load_corpus
from causalturn.corpora.stretches import sample_stretches
from causalturn.experiments.config import RunConfig
from causalturn.utils.cache import get_file_hash
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_fingerprint
from data_synth.config import PoolJob
from data_synth.dialogue import synthesize_dialogue
from data_synth.dictation import splice_numbers, synthesize_dictation
from data_synth.sentences import synthesize_phrases, synthesize_turns
from data_synth.spliced_calls import splice_calls

# Kinds that read no file.
_GENERATED_KINDS = ("piper", "dictated")
# Kinds that splice the recordings of a real corpus: that corpus's kind, and the splicing function.
_SPLICED_KINDS: dict[str, tuple[str, Callable[[list[Timeline], int], list[Timeline]]]] = {
    "numbers": ("words", splice_numbers),
    "spliced-calls": ("manifest", splice_calls),
}
# Kinds that synthesize speech for the transcripts of a corpus, with that corpus's reader module.
_TRANSCRIPT_READERS = {"voiced-ami": ami, "ami-phrases": ami, "voiced-primock": primock, "primock-phrases": primock}
#: Kinds whose speech Piper synthesizes.
SYNTHESIZED_KINDS = (*_GENERATED_KINDS, *_TRANSCRIPT_READERS)
_ENGLISH_KINDS = (*SYNTHESIZED_KINDS, "numbers", "ami", "ami-stretches", "ami-paper-stretches")


def load_source(config: RunConfig, source: Source, audio_directory: Path) -> list[Timeline]:
    """Return the timelines of `source`. Audio that it synthesizes or extracts is written to `audio_directory`."""
    split, count, language = source.split or "", source.count or 0, config.model.language
    if language != ENGLISH and source.kind in _ENGLISH_KINDS:
        raise InputError(f"a source of kind {source.kind} is English speech, but model.language is '{language}'")
    if source.kind == "piper":
        return synthesize_turns(split, count, audio_directory)
    if source.kind == "dictated":
        patterns = config.pool.all_patterns
        if unknown_names := set(source.patterns) - set(patterns):
            raise InputError(f"'{min(unknown_names)}' is not one of the pool's patterns: {', '.join(patterns)}")
        selected_patterns = [patterns[name] for name in source.patterns or patterns]
        return synthesize_dictation(selected_patterns, split, count, audio_directory)
    path = config.resolve_path(source.path)
    if reader := _TRANSCRIPT_READERS.get(source.kind):
        transcripts = reader.read_transcripts(path, split)
        if source.kind.endswith("phrases"):
            return synthesize_phrases(transcripts, split, count, audio_directory)
        return synthesize_dialogue(sample_stretches(transcripts, count), split, audio_directory)
    recordings = load_corpus(_get_corpus_source(source), path, audio_directory, language)
    return _SPLICED_KINDS[source.kind][1](recordings, count) if source.kind in _SPLICED_KINDS else recordings


def compute_source_digest(config: RunConfig, source: Source) -> str:
    """Hash the name and content of every file that `source` reads. Moving or copying the corpus does not change it."""
    if source.kind in _GENERATED_KINDS:
        return ""
    path = config.resolve_path(source.path).absolute()
    if reader := _TRANSCRIPT_READERS.get(source.kind):
        files = reader.list_annotation_files(path, source.split or "")
    else:
        files = list_corpus_files(_get_corpus_source(source), path)
    root = path if path.is_dir() else path.parent
    return compute_fingerprint(sorted((_get_portable_name(file, root), get_file_hash(file)) for file in files))


def create_pool_job(config: RunConfig, audio_directory: Path) -> PoolJob:
    """Return the pool builder's input for `config`, whose sources write their audio to `audio_directory`."""
    load = partial(load_source, config, audio_directory=audio_directory)
    return PoolJob(config.seed, config.pool, config.model.base, load, config.resolve_path)


def _get_corpus_source(source: Source) -> Source:
    """Return the source of the real recordings behind `source`."""
    return (
        source.copy_with(kind=_SPLICED_KINDS[source.kind][0], count=None) if source.kind in _SPLICED_KINDS else source
    )


def _get_portable_name(file: Path, root: Path) -> str:
    """Return `file` relative to `root`, or only its name if it is elsewhere."""
    roots = (directory for directory in (root, root.resolve()) if file.is_relative_to(directory))
    return file.relative_to(next(roots, file.parent)).as_posix()
