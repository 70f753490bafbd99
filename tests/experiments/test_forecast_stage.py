"""Runs that fit a forecast head, through the real commands, on tiny models."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from causalturn import Endpointer, InputError, load_config
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.experiments.forecast_features import extract_stop_features
from causalturn.inference.engine import DecodeRequest
from causalturn.inference.loading import compute_model_id, load_engine
from causalturn.inference.memoization import memoize_decodes
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models.adapter_record import (
    FORECAST_WEIGHTS,
    compute_weights_digest,
    copy_adapter,
    read_adapter_record,
    write_policy,
)
from causalturn.models.loading import load_backbone
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, synthesize_tones, write_recording


@pytest.fixture(scope="module")
def start_adapter(tmp_path_factory, trained):
    """An adapter that transcribes tones, with a timeout that cuts off every pause."""
    directory = tmp_path_factory.mktemp("start")
    copy_adapter(trained / "adapter", directory)
    write_policy(directory, TONE_POLICY.copy_with(timeout=0.5))
    return directory


@pytest.fixture(scope="module")
def forecast_config(tmp_path_factory, config, start_adapter):
    overrides = [
        f"model.start={start_adapter}",
        "pool.sources=[]",
        "forecast.sources=[{path: train.jsonl, one_turn: true}]",
        "eval.sets.tones.test.0.count=6",
        "eval.detectors=[]",
        "eval.clips=0",
        "eval.forecast_thresholds=[0.5, 0.8]",
        "eval.max_mean_delay=2",
    ]
    path = tmp_path_factory.mktemp("forecast-config") / "forecast.yaml"
    path.write_text(yaml.safe_dump(load_config(config, overrides).model_dump(mode="json")))
    return path


@pytest.fixture(scope="module")
def forecast_run(tmp_path_factory, cli, forecast_config):
    out = tmp_path_factory.mktemp("forecast-run")
    cli("run", forecast_config, "--out", out)
    return out


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_head_learns_which_stops_are_pauses(forecast_run):
    metrics = read_metrics(forecast_run)
    counts = metrics["sets"]["tones"]["rows"][0]["counts"]
    assert metrics["adapter"]["policy_selection"] == "dev"
    assert counts["pauses"] > counts["cutoffs"] == 0
    assert counts["model_hits"] == counts["turn_ends"]
    assert sum(entry["stops"] for entry in metrics["forecast"]["calibration"]) == metrics["forecast"]["stops"] == 30
    assert "Forecast calibration" in (forecast_run / "report.html").read_text()


def test_adapter_and_export_end_turns_at_the_threshold(cli, forecast_run, corpus, tmp_path):
    policy = read_adapter_record(forecast_run / "adapter").policy
    assert policy.model_dump(mode="json") == read_metrics(forecast_run)["adapter"]["policy"]
    cli("export", "--adapter", forecast_run / "adapter", "--out", tmp_path / "export")
    events, export_events = (
        cli("transcribe", corpus / "test-0-1.wav", "--json", "--adapter", adapter).lines
        for adapter in (forecast_run / "adapter", tmp_path / "export")
    )
    (end,) = (event for event in events if event["event"] == "end")
    assert (policy.endpoint_rule, end["trigger"]) == ("forecast", "model")
    assert end["p_end"] >= policy.threshold
    assert export_events == events


def test_finished_run_is_skipped_and_changed_sources_are_noticed(cli, forecast_config, forecast_run):
    assert cli("run", forecast_config, "--out", forecast_run).err.count("already done") == 2
    error = cli.expect_error("run", forecast_config, "forecast.sources.0.count=19", "--out", forecast_run)
    assert "forecast.sources.0.count changed" in error


def test_start_is_kept_if_no_policy_is_within_limits(cli, forecast_config, forecast_run, start_adapter, tmp_path):
    out = shutil.copytree(forecast_run, tmp_path / "run")
    result = cli("eval", forecast_config, "eval.max_mean_delay=0.01", "--out", out, "--overwrite")
    assert "kept the adapter that it started from" in " ".join(result.out.split())
    assert compute_weights_digest(out / "adapter") == compute_weights_digest(start_adapter)
    assert read_adapter_record(out / "adapter").policy == read_adapter_record(start_adapter).policy
    cli("eval", forecast_config, "--out", out, "--overwrite")
    assert compute_weights_digest(out / "adapter") == compute_weights_digest(forecast_run / "adapter")


def test_adapters_that_differ_only_in_their_heads_share_decodes_in_replay(forecast_run, tmp_path, monkeypatch):
    copy_adapter(forecast_run / "adapter", tmp_path)
    weights = load_file(tmp_path / FORECAST_WEIGHTS)
    save_file({name: 0.5 * weight for name, weight in weights.items()}, tmp_path / FORECAST_WEIGHTS)
    engines = [load_engine(directory) for directory in (forecast_run / "adapter", tmp_path)]
    request = DecodeRequest(synthesize_tones("0.3 red green 0.2", seed=7)[0], return_features=True)
    requests = [request, replace(request, context="red"), replace(request, audio=request.audio[1:])]
    expected = [engine.decode(requests) for engine in engines]
    assert engines[0].model_id != engines[1].model_id == compute_model_id(tmp_path)
    assert expected[0][0].forecast != expected[1][0].forecast

    decoded, decode = [], TorchEngine.decode
    monkeypatch.setattr(TorchEngine, "decode", lambda self, batch, _: decoded.extend(batch) or decode(self, batch))
    with memoize_decodes():
        assert [engine.decode(requests) for engine in engines] == expected
    assert len(decoded) == len(requests)
    engines[0].decode(requests)
    assert len(decoded) == 2 * len(requests)


def test_head_is_fitted_on_a_new_lora(cli, forecast_config, tmp_path):
    overrides = (
        "pool.sources=[train.jsonl]",
        "pool.size=16",
        "train.steps=1",
        "train.learning_rate=1e-4",
        "eval.with_context=true",
    )
    cli("run", forecast_config, *overrides, "--out", tmp_path)
    lora, candidate = ((tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("lora", "candidate"))
    assert lora == candidate
    metrics = read_metrics(tmp_path)
    assert [row["system"] for row in metrics["sets"]["tones"]["rows"]] == ["causalturn", "causalturn, with context"]
    assert metrics["history"]["snapshots"][-1]["step"] == 1


def test_unusable_forecast_settings_are_rejected(cli, forecast_config, start_adapter, tmp_path):
    assert "add calls" in cli.expect_error("run", forecast_config, "forecast.sources.0.count=5", "--out", tmp_path)
    assert "set model.start" in cli.expect_error("run", forecast_config, "model.start=null", "--out", tmp_path)
    with pytest.raises(InputError, match="forecast head"):
        Endpointer(start_adapter, endpoint_rule="forecast")


def test_forecast_inputs_do_not_depend_on_audio_after_the_stop(base, tmp_path):
    torch_engine = TorchEngine(load_backbone(str(base)))

    def decode_with_words(requests):
        """Stops without words are skipped, and a random model may write none."""
        return [replace(result, marked_text="red", word_token_count=1) for result in torch_engine.decode(requests)]

    engine, policy = FunctionEngine(decode_with_words, base.name), TONE_POLICY.copy_with(tokens_per_second=0.5)

    def extract_first_stop(name, future):
        row = write_recording(tmp_path, name, f"0.5 red and {future}")
        words = tuple(Word(word["word"], word["start"], word["end"]) for word in row["words"])
        span = Span(str(tmp_path / row["audio_filepath"]), 0, row["duration"])
        return extract_stop_features(engine, policy, Timeline("id", "speaker", span.duration, words, (span,)))[0]

    stops = [extract_first_stop(*case) for case in (("a", "0.25 gold 1"), ("b", "0.9 blue the red 1"), ("c", "3"))]
    assert len({stop.target for stop in stops}) == 3
    for stop in stops[1:]:
        np.testing.assert_allclose(stop.inputs, stops[0].inputs, atol=1e-4)
