import json
import os
import shutil
import subprocess
import sys

import soundfile
from safetensors import safe_open

from causalturn import Endpointer
from causalturn.audio.decoding import read_audio
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest
from data_synth.voices import load_voices
from tests.support.tones import synthesize_tones

STOCK_TRANSFORMERS_SCRIPT = """
import json, sys, soundfile
from transformers import AutoProcessor, Qwen3ASRForConditionalGeneration
processor = AutoProcessor.from_pretrained(sys.argv[1])
model = Qwen3ASRForConditionalGeneration.from_pretrained(sys.argv[1])
inputs = processor.apply_transcription_request([soundfile.read(sys.argv[2], dtype="float32")[0]], language="English")
tokens = model.generate(**inputs, max_new_tokens=20)[0, inputs.input_ids.shape[1] : -1]
print(json.dumps([tokens.tolist(), processor.tokenizer.decode(tokens)]))
"""
WITHOUT_TORCH_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "onnx", "scipy"]))  # importing them now fails
from causalturn.cli.main import main
main()
"""


def run_offline(tmp_path, *arguments):
    """Run Python with an empty model cache and no hub access, and return its stdout."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=environment, text=True)


def test_an_exported_qwen_gives_the_same_tokens_in_stock_transformers(cli, trained, corpus, tmp_path):
    cli("export", "--adapter", trained / "adapter", "--out", tmp_path / "model")
    clip = corpus / "test-0-0.wav"
    (hypothesis,) = Endpointer(trained / "adapter").engine.decode([DecodeRequest(read_audio(clip))])
    assert json.loads(run_offline(tmp_path, "-c", STOCK_TRANSFORMERS_SCRIPT, tmp_path / "model", clip)) == [
        list(hypothesis.tokens),
        hypothesis.marked_text,
    ]
    with safe_open(tmp_path / "model/model.safetensors", "pt") as weights:
        # The prefixes that vLLM's weight mapper knows.
        prefixes = {".".join(name.split(".")[:2]) for name in weights.offset_keys()}
    assert prefixes == {"model.audio_tower", "model.language_model", "model.multi_modal_projector"}


def test_cached_engine_and_export_transcribe_without_torch(cli, random_adapters, tmp_path):
    audio_path, adapter = tmp_path / "a.wav", random_adapters["whisper"]
    soundfile.write(audio_path, synthesize_tones("0.5 red green 2")[0], SAMPLE_RATE)
    cli("export", "--adapter", adapter, "--out", tmp_path / "model")
    command = ("transcribe", audio_path, "--json", "--device", "cpu", "--adapter")
    expected = cli(*command, adapter).out
    assert '"end"' in expected
    for directory in (adapter, tmp_path / "model"):
        assert run_offline(tmp_path, "-c", WITHOUT_TORCH_SCRIPT, *command, directory) == expected


def test_an_exported_whisper_gives_the_same_events_offline_wherever_it_is_moved(cli, tmp_path):
    soundfile.write(
        tmp_path / "a.wav",
        render_timeline(load_voices("test", tmp_path)[0].synthesize_speech("I lost my card.").until(3)),
        SAMPLE_RATE,
    )
    cli("export", "--out", tmp_path / "model")
    assert "--overwrite" in cli.expect_error("export", "--out", tmp_path / "model")
    assert "neither empty nor an export" in cli.expect_error("export", "--out", tmp_path, "--overwrite")
    moved, command = shutil.move(tmp_path / "model", tmp_path / "moved"), ("transcribe", tmp_path / "a.wav", "--json")
    exported = run_offline(tmp_path, "-m", "causalturn", *command, "--adapter", moved)
    assert "lost my card" in exported
    assert exported == cli(*command).out
