import pytest

from causalturn.core.samples import SAMPLE_RATE
from causalturn.corpora.config import Source
from causalturn.corpora.word_times import distribute_tokens
from causalturn.data.timelines import read_timelines
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from causalturn.utils.errors import InputError


@pytest.fixture
def prepare(cli, tmp_path_factory):
    """Run `prepare` and return its timelines. `prepare.result` is the last command's result."""

    def run_prepare(source, *options):
        out = tmp_path_factory.mktemp("prepared")
        run_prepare.result = cli("prepare", source, "--out", out, *options)
        return read_timelines(out)

    return run_prepare


@pytest.fixture
def load(tmp_path_factory):
    """Load a source as a config would."""

    def load_path(path, **options):
        return load_source(RunConfig(), Source(path=str(path), **options), tmp_path_factory.mktemp("audio"))

    return load_path


@pytest.fixture
def uniform_alignment(monkeypatch):
    """Replace the CTC aligner, which cannot align tones. Returns the list of token lists that it receives."""
    calls = []

    def align_words(audio, tokens):
        calls.append(tokens)
        if "unalignable" in tokens:
            raise InputError("its words do not fit")
        return distribute_tokens(tokens, 0, len(audio) / SAMPLE_RATE)

    monkeypatch.setattr("causalturn.corpora.alignment.align_words", align_words)
    return calls
