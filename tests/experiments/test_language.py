"""Runs and prepared corpora in another language than English, on tones with Spanish transcripts."""

import json
from pathlib import Path

import pytest

from causalturn.core.timeline import Word
from causalturn.core.wer import count_word_errors
from causalturn.corpora.word_timing import TimedWords
from causalturn.data.pool import read_pool
from causalturn.data.timelines import read_timelines
from causalturn.experiments.config import load_config
from causalturn.experiments.language import disable_english_features
from causalturn.inference.loading import compute_model_id
from causalturn.labeling.markers import has_end_marker
from causalturn.models.adapter_record import read_adapter_record
from tests.support.tones import write_recording, write_rows

# "a" is an English article, after which every English judge holds the turn.
TRANSLATIONS = {"red": "voy", "green": "verde", "blue": "azul", "gold": "oro", "the": "a", "and": "a"}


@pytest.fixture(scope="module")
def spanish_corpus(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("spanish")
    for split in ("train", "dev", "test"):
        rows = list(map(json.loads, (corpus / f"{split}.jsonl").read_text().splitlines()))
        for row in rows:
            row["words"] = [word | {"word": TRANSLATIONS[word["word"]]} for word in row["words"]]
            row["text"] = " ".join(word["word"] for word in row["words"])
            row["audio_filepath"] = str(corpus / row["audio_filepath"])
        write_rows(directory / f"{split}.jsonl", rows)
    return directory


@pytest.fixture(scope="module")
def spanish_run(cli, config, spanish_corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("spanish-run")
    overrides = [
        f"corpus={spanish_corpus}",
        "model.language=es",
        "pool.sources=[train.jsonl, {kind: dictated, split: train, count: 5, dictation: true}]",
        "pool.shares={prefix: 8, no_tail: 2, pause: 1, dictation: 1}",
        "pool.spoken_numbers=true",
        "train.steps=2",
        "forecast.sources=[{path: train.jsonl, one_turn: true}]",
        "eval.sets.tones.dev.0.count=2",
        "eval.sets.tones.test.0.count=2",
        "eval.detectors=[]",
        "eval.probes={spelled: 2}",
        "eval.clips=0",
        "eval.forecast_thresholds=[0.5]",
    ]
    return out, cli("run", config, *overrides, "--out", out).err


def test_one_line_names_the_disabled_features(spanish_run):
    (line,) = (line for line in spanish_run[1].splitlines() if "English-only" in line)
    assert all(feature in line for feature in ("judge", "dictation", "number formatting", "WER", "probes"))


def test_pool_is_not_labeled_by_english_rules(spanish_run):
    pool = read_pool(spanish_run[0] / "pool")
    assert set(pool.record.schemas["train"]) == {"prefix", "no_tail"}
    assert not pool.record.patterns
    examples = [example for example in pool.train if example.schema == "prefix"]
    assert any(example.timeline.words[-1].text == "a" for example in examples)
    assert all(has_end_marker(example.target) for example in examples)


def test_adapters_keep_the_language(spanish_run):
    for name in ("lora", "candidate", "adapter"):
        record = read_adapter_record(spanish_run[0] / name)
        assert (record.language, record.policy.format_numbers) == ("es", False)
    assert "\nlanguage: es\n" in (spanish_run[0] / "adapter/README.md").read_text()


def test_language_is_part_of_the_cache_key(spanish_run):
    default_id, spanish_id, french_id = (
        compute_model_id(spanish_run[0] / "adapter", language=language) for language in (None, "es", "fr")
    )
    assert default_id == spanish_id != french_id


def test_english_run_rejects_a_spanish_adapter(cli, config, spanish_run, tmp_path):
    adapter = spanish_run[0] / "lora"
    assert "set model.language=es" in cli.expect_error("train", config, f"model.start={adapter}", "--out", tmp_path)
    assert "set model.language=es" in cli.expect_error("eval", config, "--adapter", adapter, "--out", tmp_path)


def test_prepared_corpus_is_rejected_by_a_run_in_another_language(cli, config, spanish_corpus, tmp_path):
    cli("prepare", spanish_corpus / "train.jsonl", "--language", "es", "--out", tmp_path / "prepared")
    assert {timeline.language for timeline in read_timelines(tmp_path / "prepared")} == {"es"}
    error = cli.expect_error("synth", config, f"pool.sources=[{tmp_path / 'prepared'}]", "--out", tmp_path / "run")
    assert "set model.language=es" in error


def test_english_judge_warns_about_spanish_text(cli, config, corpus, spanish_corpus, tmp_path):
    for directory, expected in ((spanish_corpus, True), (corpus, False)):
        overrides = (f"corpus={directory}", "pool.sources=[train.jsonl, train.jsonl]", "pool.size=8")
        result = cli("synth", config, *overrides, "--out", tmp_path / directory.name)
        assert ("set model.language" in result.err) == expected


def test_transcriber_receives_the_language(cli, random_models, tmp_path, monkeypatch):
    monkeypatch.setattr("causalturn.corpora.word_timing.detect_speech", lambda *_: TimedWords([Word("", 0.5, 1)]))
    write_recording(tmp_path, "call", "0.5 red green 0.5")
    options = ("--transcriber", random_models["whisper"], "--language", "xx", "--out", tmp_path / "prepared")
    assert "'xx'" in cli.expect_error("prepare", tmp_path, *options)


def test_synthetic_english_speech_is_rejected(cli, tmp_path):
    assert "kind piper is English" in cli.expect_error("synth", "smoke", "model.language=es", "--out", tmp_path)


@pytest.mark.parametrize("code", ["Spanish", "ES", "es-MX", ""])
def test_invalid_code_is_rejected(cli, corpus, tmp_path, code):
    assert "model.language" in cli.expect_error("run", "calls", f"model.language={code}", "--out", tmp_path)
    assert "language" in cli.expect_error("prepare", corpus / "dev.jsonl", "--language", code, "--out", tmp_path)


def test_norwegian_needs_no_quotes_in_yaml():
    assert load_config("calls", ["model={language: no, start: shipped}"]).model.language == "no"


def test_disabling_is_idempotent_and_leaves_english_unchanged():
    english_config = load_config("calls-lora")
    assert disable_english_features(english_config) == english_config
    spanish_config = disable_english_features(load_config("calls-lora", ["model.language=es"]))
    assert disable_english_features(spanish_config) == spanish_config


def test_record_without_a_language_is_english():
    assert read_adapter_record(Path(__file__).parents[1] / "fixtures/version1/tree/adapters/whisper").language == "en"


def test_wer_reads_number_words_only_in_english():
    assert count_word_errors("ten 2", "10 2")[0] == 0
    assert count_word_errors("ten 2", "10 2", "es") == (1, 2)
