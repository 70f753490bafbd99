import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file

from causalturn import Endpointer
from causalturn.testing.random_models import QWEN_600M, write_random_qwen
from causalturn.training.history import HISTORY_FILE, TrainingHistory
from tests.support.tones import SENTENCES, synthesize_tones


def test_tiny_qwen_learns_to_transcribe_and_to_end_turns(cli, trained, corpus):
    row = json.loads((trained / "metrics.json").read_text())["sets"]["tones"]["rows"][0]
    assert (row["counts"]["turn_ends"], row["counts"]["pauses"]) == (24, 12)
    # The bounds allow for rounding on other machines. An untrained model has no recall, and a timeout cuts every pause.
    assert row["model_recall"] >= 0.7
    assert row["cutoff_rate"] <= 0.35
    assert row["wer"] <= 0.25
    result = cli("transcribe", *sorted(corpus.glob("test-*-1.wav")), "--adapter", trained / "adapter")
    assert result.out.count("model    Blue the gold") >= 4


def test_full_shape_runs_a_training_step_and_a_streaming_step(cli, config, tmp_path, monkeypatch):
    base = write_random_qwen(tmp_path / "qwen", QWEN_600M, SENTENCES)
    overrides = ["model.rank=16", "train.steps=1", "train.batch_size=1", "policy.tokens_per_second=0.1"]
    overrides += ["pool.shares={truncated: 1}", "eval.sets={}"]
    cli("train", config, f"model.base={base}", *overrides, "--out", tmp_path / "run")
    endpointer = Endpointer(tmp_path / "run/adapter", partials=False, eager_threshold=None)
    shutil.rmtree(base)
    ((_, loss),) = TrainingHistory.read(tmp_path / "run/training" / HISTORY_FILE).losses
    weights = load_file(tmp_path / "run/adapter/adapter_model.safetensors")
    assert loss == pytest.approx(math.log(151_936), abs=2)
    assert sum(torch.any(weight != 0).item() for name, weight in weights.items() if "lora_B" in name) == 28 * 4
    assert endpointer.engine.backbone.embeddings.shape == (151_936, 1024)

    hypotheses, decode = [], endpointer.engine.decode

    def record_hypotheses(requests, *arguments):
        hypotheses.extend(decode(requests, *arguments))
        return hypotheses[-len(requests) :]

    monkeypatch.setattr(endpointer.engine, "decode", record_hypotheses)
    endpointer.stream().feed(synthesize_tones("0.5 red green 0.3")[0])
    assert len(hypotheses) == 1
    assert 0 <= hypotheses[0].p_end <= 1
