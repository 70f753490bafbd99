"""Fixtures that run the real commands on a corpus of tones, with tiny random models."""

import contextlib
import io
import json
import os
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
import yaml

from causalturn.cli.main import main
from data_synth.config import PAPER_SHARES
from tests.support.tones import SENTENCES, TONE_POLICY, write_corpus

TINY_QWEN = {
    "audio_config": {
        "d_model": 64,
        "encoder_layers": 1,
        "encoder_attention_heads": 4,
        "encoder_ffn_dim": 64,
        "output_dim": 64,
        "downsample_hidden_size": 8,
        # At the default scale, position embeddings dominate the output of a random encoder.
        "initializer_range": 0.3,
    },
    "text_config": {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "intermediate_size": 64,
        "vocab_size": 400,
        "initializer_range": 0.2,
    },
}
TONE_TEXTS = [
    text
    for sentence in SENTENCES
    for text in (f" {sentence}", *(f"{word.title()} {word.title()}" for word in sentence.split()))
]


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command:
    """Runs the CLI in this process, so that torch is imported only once."""

    def run_unchecked(self, *arguments):
        out, err, status = io.StringIO(), io.StringIO(), 0
        argv = mock.patch.object(sys, "argv", ["causalturn", *map(str, arguments)])
        with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                main()
            except SystemExit as error:
                status = error.code or 0
        return CommandResult(status, out.getvalue(), err.getvalue())

    def __call__(self, *arguments):
        result = self.run_unchecked(*arguments)
        assert result.status == 0, result.err
        return result

    def expect_error(self, *arguments):
        result = self.run_unchecked(*arguments)
        assert result.status == 2, result.out + result.err
        (line,) = (line for line in result.err.splitlines() if line.startswith("causalturn:"))
        return line


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, CAUSALTURN_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session")
def cli():
    return Command()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def random_models(tmp_path_factory):
    from causalturn.testing.random_models import write_random_qwen, write_random_whisper

    directory = tmp_path_factory.mktemp("random-models")
    return {
        "qwen": write_random_qwen(directory / "qwen", TINY_QWEN, TONE_TEXTS),
        "whisper": write_random_whisper(directory / "whisper", TONE_TEXTS),
    }


@pytest.fixture(scope="session", params=["qwen", "whisper"])
def base(request, random_models):
    return random_models[request.param]


@pytest.fixture(scope="session")
def config(tmp_path_factory, corpus, random_models):
    """The path of a config that runs every stage with a tiny Qwen3-ASR on tones."""
    settings = {
        "corpus": str(corpus),
        "model": {"base": str(random_models["qwen"]), "rank": 32, "precision": "fp32"},
        "pool": {
            "sources": ["train.jsonl"],
            "holdout_sources": ["dev.jsonl"],
            "size": 48,
            "holdout_size": 8,
            "restyle": False,
            "shares": PAPER_SHARES,
            "judge": "word-list",
            "eager": False,
            "telephone_share": 0,
        },
        "train": {"steps": 6, "batch_seconds": 12, "learning_rate": 4e-3, "warmup_steps": 2, "distillation": 0},
        "policy": {"gate": TONE_POLICY.gate},
        "eval": {
            "min_dev_pauses": 0,
            "sets": {
                "tones": {
                    "dev": [{"path": "dev.jsonl", "one_turn": True}],
                    "test": [{"path": "test.jsonl", "one_turn": True}],
                }
            },
            "thresholds": [0.2, 0.5],
            "doubt_waits": [0],
            "confirm_horizons": [0, 1],
            "timeouts": [1.5],
        },
    }
    path = tmp_path_factory.mktemp("config") / "tones.yaml"
    path.write_text(yaml.safe_dump(settings))
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, cli, config):
    """The directory of a run of `config` that is trained to convergence."""
    out = tmp_path_factory.mktemp("trained")
    overrides = (
        "pool.size=2000",
        "pool.holdout_size=64",
        "train.steps=900",
        "train.batch_seconds=40",
        "train.warmup_steps=20",
    )
    cli("run", config, *overrides, "--out", out)
    return out
