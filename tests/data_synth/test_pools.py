import json
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, compute_rms, seconds_to_samples
from causalturn.core.splicing import concatenate_timelines, slice_words, split_into_utterances
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.data.pool import read_pool
from causalturn.labeling.markers import END_MARKER, has_end_marker
from data_synth.casing import restyle_utterances, transfer_style
from data_synth.config import PAPER_SHARES, PoolConfig, PoolJob
from data_synth.pool_builder import build_labeling_rules, build_pool
from data_synth.schemas import registry
from data_synth.schemas.inputs import cut_after_speech
from data_synth.schemas.speech import sample_complete
from data_synth.voices import load_voices
from tests.support.tones import SENTENCES, write_recording, write_rows

MARKERS = "<EAGER_END_SPEECH><END_SPEECH>"
SENTENCE = f"(?:{'|'.join(sentence.capitalize() for sentence in SENTENCES)})"
TURN = rf"{SENTENCE}\.{MARKERS}"
#: The targets of each schema on the tone corpus, as docs/pools.md specifies them.
TARGET_PATTERNS = {
    "complete": TURN,
    "no_tail": SENTENCE,
    "truncated": r"[A-Z][a-z]+(?: [a-z]+){0,2}",
    "two_turns": f"{TURN} (?:{TURN}|{SENTENCE})",
    "pause": rf"{TURN}|[A-Z][a-z]+(?: and| the)?",
    "long_tail": TURN,
    "silence": "",
    "leading_silence": TURN,
}


@pytest.fixture(scope="module")
def pool_directory(tmp_path_factory, cli, config):
    output_directory = tmp_path_factory.mktemp("pool")
    cli("synth", config, "pool.size=400", "--out", output_directory)
    return output_directory / "pool"


@pytest.fixture(scope="module")
def examples_by_schema(pool_directory):
    examples = defaultdict(list)
    for example in read_pool(pool_directory).train:
        examples[example.schema].append(example)
    return examples


def test_pool_has_the_paper_shares_and_loads_with_datasets(pool_directory, examples_by_schema, tmp_path):
    counts = {name: len(examples) for name, examples in examples_by_schema.items()}
    assert counts == {name: 4 * share for name, share in PAPER_SHARES.items()}
    path = str(pool_directory / "train.parquet")
    rows = datasets.load_dataset("parquet", data_files=path, split="train", cache_dir=tmp_path)
    assert rows[0]["target"] == examples_by_schema["complete"][0].target


@pytest.mark.parametrize("schema", TARGET_PATTERNS)
def test_targets_have_the_documented_form_and_exactly_the_words_before_the_cut(examples_by_schema, schema):
    for example in examples_by_schema[schema]:
        assert re.fullmatch(TARGET_PATTERNS[schema], example.target), example.target
        finished_words = [word for word in example.timeline.words if word.end <= example.cut + 1e-6]
        assert re.findall("[a-z]+", example.target.replace(MARKERS, "").lower()) == [w.text for w in finished_words]
        assert example.cut <= 12


@pytest.mark.parametrize(
    ("schema", "min_seconds", "max_seconds"), [("complete", 0.3, 1.2), ("no_tail", 0, 0.1), ("long_tail", 2, 4)]
)
def test_trailing_silence_is_in_the_documented_range(examples_by_schema, schema, min_seconds, max_seconds):
    silences = [example.cut - example.timeline.words[-1].end for example in examples_by_schema[schema]]
    assert min_seconds - 1e-3 <= min(silences) <= max(silences) <= max_seconds + 1e-3


def test_only_utterances_of_four_words_or_more_are_truncated(examples_by_schema):
    assert min(len(example.timeline.words) for example in examples_by_schema["complete"]) == 3
    assert min(len(example.timeline.words) for example in examples_by_schema["truncated"]) == 4


def test_holdout_with_only_short_utterances_still_has_truncated_examples(cli, config, corpus, tmp_path):
    rows = map(json.loads, (corpus / "dev.jsonl").read_text().splitlines())
    short_rows = [
        row | {"audio_filepath": str(corpus / row["audio_filepath"])} for row in rows if len(row["words"]) < 4
    ]
    path = write_rows(tmp_path / "short.jsonl", short_rows)
    cli("synth", config, f"pool.holdout_sources=[{path}]", "--out", tmp_path / "run")
    assert "truncated" in read_pool(tmp_path / "run/pool").holdout.get_column("schema")


def test_two_turns_and_pause_have_both_decisions(examples_by_schema):
    def collect_decisions(schema):
        targets = [example.target for example in examples_by_schema[schema]]
        return {(target.count(END_MARKER), has_end_marker(target)) for target in targets}

    assert collect_decisions("two_turns") == {(2, True), (1, False)}
    assert collect_decisions("pause") == {(1, True), (0, False)}
    assert min(example.timeline.words[0].start for example in examples_by_schema["leading_silence"]) >= 0.5


def test_minimal_pair_differs_only_in_its_silence(examples_by_schema):
    for holding, firing in zip(examples_by_schema["no_tail"], examples_by_schema["complete"], strict=False):
        assert firing.target == f"{holding.target}.{MARKERS}"
        prefix = holding.render_audio()[:-1]  # Rounding may replace the last sample of a cut span with noise.
        assert np.allclose(prefix, firing.render_audio()[: len(prefix)], atol=1e-5)


def test_silence_is_noise_and_words_are_at_their_times(examples_by_schema):
    for example in (example for examples in examples_by_schema.values() for example in examples[:6]):
        audio = example.render_audio()
        assert len(audio) == seconds_to_samples(example.cut)
        assert np.abs(audio[: len(audio) // 160 * 160]).reshape(-1, 160).max(axis=1).min() > 0
        expected_level = example.timeline.level * example.timeline.room.gain
        for word in (word for word in example.timeline.until(example.cut).words if word.text):
            level = compute_rms(audio[seconds_to_samples(word.start) : seconds_to_samples(word.end)])
            assert level == pytest.approx(expected_level, rel=0.15)


def test_changing_the_audio_after_the_words_changes_no_target(cli, config, corpus, pool_directory, tmp_path):
    changed_corpus = shutil.copytree(corpus, tmp_path / "corpus")
    for path in changed_corpus.glob("train-*.wav"):
        audio, _ = soundfile.read(path)
        audio[-SAMPLE_RATE // 2 :] = 0.1 * np.sin(np.arange(SAMPLE_RATE // 2))
        soundfile.write(path, audio, SAMPLE_RATE)
    cli("synth", config, "pool.size=400", f"corpus={changed_corpus}", "--out", tmp_path / "run")
    expected_targets = read_pool(pool_directory).train.get_column("target")
    assert read_pool(tmp_path / "run/pool").train.get_column("target") == expected_targets


def test_seed_determines_the_pool(cli, config, pool_directory, tmp_path):
    for seed in (0, 1):
        cli("synth", config, "pool.size=400", f"seed={seed}", "--out", tmp_path / str(seed))
    same_seed, other_seed = (read_pool(tmp_path / seed / "pool").record.fingerprint for seed in "01")
    assert read_pool(pool_directory).record.fingerprint == same_seed != other_seed


def test_registered_schema_is_usable_and_its_seed_key_alone_selects_its_examples(cli, config, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_SCHEMAS", dict(registry._SCHEMAS))

    @registry.register_schema("five_seconds", seed_key="complete", labeler="causal")
    def sample_five_seconds(inputs, rng):
        return cut_after_speech(sample_complete(inputs, rng).timeline, 5)

    cli("synth", config, "pool.shares={complete: 1, five_seconds: 1}", "--out", tmp_path)
    pool = read_pool(tmp_path / "pool")
    targets = pool.train.get_column("target")
    assert targets[:24] == targets[24:]
    assert pool.train[24].cut == pytest.approx(pool.train[0].timeline.words[-1].end + 5)
    assert pool.record.labelers == {"complete": "causal", "five_seconds": "causal"}


@pytest.mark.parametrize("channel_frequencies", [[0.05], [0.05, 0.08]])
def test_noise_examples_are_loud_and_have_no_target(cli, config, tmp_path, channel_frequencies):
    hum = 0.001 * np.sin(np.outer(np.arange(5 * SAMPLE_RATE), channel_frequencies))
    soundfile.write(tmp_path / "hum.wav", hum, SAMPLE_RATE)
    overrides = ["pool.shares={complete: 1, noise: 1}", "pool.size=60", "pool.silence=zeros"]
    cli("synth", config, *overrides, f"pool.noises=[{tmp_path / 'hum.wav'}]", "--out", tmp_path / "run")
    examples = [example for example in read_pool(tmp_path / "run/pool").train if example.schema == "noise"]
    assert {example.target for example in examples} == {""}
    assert {bool(example.context) for example in examples} == {False, True}
    assert all(0.008 < compute_rms(render_timeline(example.timeline)) < 0.08 for example in examples)


def test_noise_schema_never_uses_a_voice(cli, config, tmp_path):
    (span,) = load_voices("test", tmp_path)[0].synthesize_speech("Can you fly to Paris on Monday?").spans
    overrides = ["pool.shares={noise: 1}", f"pool.noises=[{span.path}]"]
    assert "without speech" in cli.expect_error("synth", config, *overrides, "--out", tmp_path / "run")


@pytest.mark.parametrize(("overrides", "expected"), [([], True), (["pool.spoken_numbers=false"], False)])
def test_pool_keeps_the_number_style_of_the_starting_adapter(cli, config, tmp_path, overrides, expected):
    cli("synth", config, "pool.size=20", "model.start=shipped", *overrides, "--out", tmp_path)
    assert read_pool(tmp_path / "pool").record.settings["spoken_numbers"] is expected


def test_unknown_schema_is_refused_with_the_known_names(cli, config, tmp_path):
    error = cli.expect_error("synth", config, "pool.shares.compleet=1", "--out", tmp_path)
    assert "unknown schema 'compleet'" in error
    assert "complete" in error


def test_splits_share_no_speaker(cli, config, tmp_path):
    sources = "pool.sources=[train.jsonl, dev.jsonl, test.jsonl]"
    result = cli("synth", config, sources, "pool.holdout_sources=[]", "--out", tmp_path)
    assert "left out of training: 8 speakers" in result.err
    pool = read_pool(tmp_path / "pool")
    train, holdout = (
        {span.path.split("-")[-2] for example in split for span in example.timeline.spans}
        for split in (pool.train, pool.holdout)
    )
    assert train and holdout and not train & holdout
    assert all(speaker.startswith("train") for speakers in pool.record.speakers.values() for speaker in speakers)


@pytest.mark.parametrize("holdout_sources", ["[]", "[copies.jsonl]"])
def test_splits_share_no_audio(cli, config, corpus, tmp_path, holdout_sources):
    corpus = shutil.copytree(corpus, tmp_path / "corpus")
    rows = [json.loads(line) for line in (corpus / "train.jsonl").read_text().splitlines()]
    copies = []
    for row in rows if holdout_sources == "[]" else rows[:4]:
        name = f"{row['id']} (1).flac"
        soundfile.write(corpus / name, soundfile.read(corpus / row["audio_filepath"], dtype="int16")[0], SAMPLE_RATE)
        copies.append(row | {"audio_filepath": name, "id": name, "speaker": f"{row['speaker']} (1)"})
    write_rows(corpus / "copies.jsonl", copies)
    sources = "[train.jsonl, copies.jsonl]" if holdout_sources == "[]" else "[train.jsonl]"
    overrides = (f"corpus={corpus}", f"pool.sources={sources}", f"pool.holdout_sources={holdout_sources}")
    cli("synth", config, *overrides, "--out", tmp_path / "run")
    speakers = read_pool(tmp_path / "run/pool").record.speakers
    train, holdout = ({speaker.removesuffix(" (1)") for speaker in speakers[split]} for split in ("train", "holdout"))
    assert (len(train), len(holdout), train & holdout) == (4, 1, set())


def test_source_weights_apply_to_their_schema_only(cli, config, tmp_path):
    sources = ("pool.sources=[train.jsonl, test.jsonl]", "eval.sets={}")
    cli("synth", config, *sources, "pool.source_weights={truncated: {test.jsonl: 0}}", "--out", tmp_path)
    sources_by_schema = defaultdict(set)
    for example in read_pool(tmp_path / "pool").train:
        sources_by_schema[example.schema].add(example.timeline.source)
    assert sources_by_schema["truncated"] == {"train.jsonl"}
    assert sources_by_schema["complete"] == {"train.jsonl", "test.jsonl"}
    assert "'tset.jsonl'" in cli.expect_error(
        "synth", config, "pool.source_weights={pause: {tset.jsonl: 0}}", "--out", tmp_path
    )


@pytest.mark.parametrize(("share", "min_fraction", "max_fraction"), [(0, 0, 0), (0.5, 0.3, 0.7), (1, 1, 1)])
def test_previous_turn_is_the_context_of_that_share_of_twins(tmp_path, share, min_fraction, max_fraction):
    row = write_recording(tmp_path, "call", "1 red and green 0.6")
    prompt = [f"word{index}" for index in range(50)]
    recording = Timeline(
        "id",
        "speaker",
        row["duration"],
        tuple(Word(word["word"], word["start"], word["end"]) for word in row["words"]),
        (Span(str(tmp_path / "call.wav"), 0, row["duration"]),),
        other_turns=(Word(" ".join(prompt), 0, 0.8), Word("later", 2.2, 2.5)),
    )
    recordings = [replace(recording, id=str(index), speaker=str(index)) for index in range(100)]
    settings = {"shares": {"complete": 1, "no_tail": 1}, "size": 200, "judge": "word-list", "restyle": False}
    pool_config = PoolConfig(sources=["calls"], previous_turn_share=share, **settings)
    build_pool(PoolJob(0, pool_config, "", lambda source: recordings, Path), tmp_path / "pool")
    contexts = read_pool(tmp_path / "pool").train.get_column("context")
    assert contexts[:100] == contexts[100:]
    assert set(contexts) <= {"", " ".join(prompt[10:])}
    assert min_fraction <= np.mean(list(map(bool, contexts))) <= max_fraction


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("i would like", False),
        ("it was nice you know", False),
        ("we did that", False),
        ("what is it for", True),
        ("hmm cool", True),
        ("oh", False),
        ("we went ho-", False),
        ("", False),
    ],
)
def test_paper_word_list_follows_the_released_code(text, expected):
    assert build_labeling_rules(PoolConfig(judge="paper-word-list")).judge(text.split(), "") is expected


def test_prepared_timelines_are_a_source(cli, config, corpus, pool_directory, tmp_path):
    cli("prepare", corpus / "train.jsonl", "--out", tmp_path / "prepared")
    cli("synth", config, "pool.size=400", f"pool.sources=[{tmp_path / 'prepared'}]", "--out", tmp_path / "run")
    actual, expected = (
        [replace(example, timeline=replace(example.timeline, source="")) for example in read_pool(directory).train]
        for directory in (tmp_path / "run/pool", pool_directory)
    )
    assert actual == expected


def test_splitting_a_long_recording_loses_no_word():
    words = tuple(Word(f"w{index}", index * 0.4, index * 0.4 + 0.4 - 0.3 * (index % 17 == 0)) for index in range(300))
    utterances = split_into_utterances(Timeline("id", "speaker", 120, words), max_duration=9)
    assert [word.text for utterance in utterances for word in utterance.words] == [word.text for word in words]
    assert max(utterance.words[-1].end - utterance.words[0].start for utterance in utterances) <= 9


def test_slicing_and_concatenating_at_adjacent_words_loses_no_word():
    rng = np.random.default_rng(0)
    for _ in range(200):
        intervals = pairwise(np.cumsum(rng.uniform(0.1, 0.5, 7)).round(2).tolist())
        timeline = Timeline("id", "speaker", 5, tuple(Word(f"w{i}", *interval) for i, interval in enumerate(intervals)))
        halves = (slice_words(timeline, start, start + 3, rng.uniform(0, 0.4), 1) for start in (0, 3))
        assert concatenate_timelines(*halves, rng.uniform(0.3, 2)).text == timeline.text


def test_style_transfer_changes_no_word():
    words = [Word(text, 0, 0) for text in "WELL I MET SMYTHE IN PARIS DID YOU".split()]  # noqa: SIM905
    texts = transfer_style(words, 'Well, I met Smith, in "Paris." Did you?')
    assert " ".join(texts) == "Well, I met Smythe, in Paris. Did you?"


@pytest.mark.parametrize(
    ("words", "transcript", "expected"),
    [
        ("uh no thank you", "No, thank you.", "Uh no, thank you."),
        ("ask mister towne", "Ask Mr. Town.", "Ask Mister Towne."),
        ("ask montfichet now", "Ask Mont Fisher now.", "Ask Montfichet now."),
        ("pay the bill", "Pay the deal.", "Pay the bill."),
    ],
)
def test_style_transfer_capitalizes_only_names_and_sentence_starts(words, transcript, expected):
    assert " ".join(transfer_style([Word(text, 0, 0) for text in words.split()], transcript)) == expected


def test_unpunctuated_transcript_gets_the_style_of_the_base_model(tmp_path):
    speech = load_voices("test", tmp_path)[0].synthesize_speech("Can you fly to Paris on Monday?")
    normalized = replace(speech, words=tuple(replace(word, text=word.normalized_text) for word in speech.words))
    assert restyle_utterances([normalized], "openai/whisper-base")[0].text == speech.text
