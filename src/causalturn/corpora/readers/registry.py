"""The reader of each source `kind` that is a real corpus."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from causalturn.core.language import ENGLISH
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.corpora.formats.registry import read_manifest
from causalturn.corpora.manifest import Manifest
from causalturn.corpora.preparation import prepare_timelines
from causalturn.corpora.prepared import is_prepared_corpus, list_prepared_files, load_prepared_corpus
from causalturn.corpora.readers import ami, ami_paper, earnings22, harper_valley, telephone
from causalturn.utils.errors import InputError


@dataclass(frozen=True)
class CorpusRequest:
    """The arguments of a reader."""

    source: Source
    #: The resolved `source.path`.
    path: Path
    #: Receives audio that the reader extracts or converts. It is None when only the input files are listed.
    audio_directory: Path | None = None
    language: str = ENGLISH

    @property
    def split(self) -> str:
        return self.source.split or ""


@dataclass(frozen=True)
class CorpusReader:
    """How to read one kind of source."""

    #: Returns the source's rows, which `load_corpus` prepares, or its finished timelines.
    read: Callable[[CorpusRequest], Manifest | list[Timeline]]
    #: The `Source` keys that must be set.
    required_keys: tuple[str, ...] = ("path",)
    #: Returns every file that the source depends on. By default, the input files of the manifest from `read`.
    list_files: Callable[[CorpusRequest], Iterable[Path]] | None = None


def _read_any_format(request: CorpusRequest) -> Manifest | list[Timeline]:
    if is_prepared_corpus(request.path):
        return load_prepared_corpus(request.path, request.source)
    return read_manifest(request.path, request.audio_directory, request.language)


def _list_any_format_files(request: CorpusRequest) -> list[Path]:
    path = request.path
    return list_prepared_files(path) if is_prepared_corpus(path) else read_manifest(path).list_input_files()


def _read_isolated_words(request: CorpusRequest) -> Manifest | list[Timeline]:
    content = _read_any_format(request)
    return replace(content, has_isolated_words=True) if isinstance(content, Manifest) else content


def _create_telephone_reader(read: Callable[[Path, str, Path], Manifest]) -> CorpusReader:
    def read_split(request: CorpusRequest) -> Manifest:
        if request.audio_directory is None:
            raise ValueError(f"kind {request.source.kind} needs an audio_directory")
        return read(request.path, request.split, request.audio_directory)

    return CorpusReader(read_split, ("path", "split"), lambda request: telephone.list_input_files(request.path))


def _list_ami_files(request: CorpusRequest) -> list[Path]:
    return ami.list_input_files(request.path, request.split)


CORPUS_READERS = {
    "manifest": CorpusReader(_read_any_format, list_files=_list_any_format_files),
    "words": CorpusReader(_read_isolated_words, list_files=_list_any_format_files),
    "harper-valley": CorpusReader(
        lambda request: harper_valley.read_harper_valley(request.path),
        list_files=lambda request: harper_valley.list_harper_valley_files(request.path),
    ),
    "calls": CorpusReader(lambda request: harper_valley.read_call_files(request.path)),
    "earnings22": CorpusReader(lambda request: earnings22.read_earnings22(request.path)),
    "switchboard": _create_telephone_reader(telephone.read_switchboard),
    "callhome": _create_telephone_reader(telephone.read_callhome),
    "ami": CorpusReader(
        lambda request: ami.read_sentences(request.path, request.split), ("path", "split"), _list_ami_files
    ),
    "ami-stretches": CorpusReader(
        lambda request: ami.load_stretches(request.path, request.split, request.source.count or 0),
        ("path", "split", "count"),
        _list_ami_files,
    ),
    "ami-paper-stretches": CorpusReader(
        lambda request: ami_paper.load_paper_stretches(request.path, request.split, request.source.count or 0),
        ("path", "split", "count"),
        _list_ami_files,
    ),
}


def load_corpus(source: Source, path: Path, audio_directory: Path, language: str = ENGLISH) -> list[Timeline]:
    """Return the timelines of `source`, which is at `path`. Extracted audio is written to `audio_directory`."""
    content = CORPUS_READERS[source.kind].read(CorpusRequest(source, path, audio_directory, language))
    if isinstance(content, Manifest):
        return prepare_timelines(content, source, language)
    # English is the default of `prepare`, so it says nothing about a recording without a transcript.
    stored_languages = {timeline.language for timeline in content if timeline.text or timeline.language != ENGLISH}
    if other_languages := stored_languages - {language}:
        raise InputError(
            f"{path} was prepared as '{min(other_languages)}', but model.language is '{language}': "
            f"set model.language={min(other_languages)}, or run prepare with --language {language}"
        )
    return [replace(timeline, language=language) for timeline in content]


def list_corpus_files(source: Source, path: Path) -> list[Path]:
    """Return every file that `load_corpus` reads for `source`, which is at `path`."""
    reader, request = CORPUS_READERS[source.kind], CorpusRequest(source, path)
    if reader.list_files:
        return list(reader.list_files(request))
    if not isinstance(manifest := reader.read(request), Manifest):
        raise TypeError(f"the reader of kind {source.kind} returns timelines, so it needs list_files")
    return manifest.list_input_files()
