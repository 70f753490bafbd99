"""The `device`, `precision` and `language` settings."""

import pytest
import torch

from causalturn.inference.engine import DecodeRequest
from causalturn.inference.loading import LazyEngine, compute_model_id, load_engine
from causalturn.models.loading import load_backbone
from causalturn.utils.errors import InputError
from tests.support.models import CPU, compute_relative_error
from tests.support.tones import synthesize_tones

REQUEST = DecodeRequest(synthesize_tones("red green 0.3")[0], prefix=tuple(range(70, 99)), return_features=True)


@pytest.mark.parametrize(("name", "default", "other"), [("whisper", "int8", "bf16"), ("qwen", "fp32", "bf16")])
def test_precision_changes_the_computation_and_the_model_id(random_adapters, name, default, other):
    adapter = random_adapters[name]
    engines = {precision: load_engine(adapter, "cpu", precision) for precision in {"auto", "fp32", default, other}}
    features = {precision: engine.decode([REQUEST])[0].features for precision, engine in engines.items()}
    assert compute_relative_error(features["auto"], features[default]) == 0
    assert 0 < compute_relative_error(features[other], features["fp32"]) < 0.1
    assert engines["auto"].model_id == engines[default].model_id
    assert len({engine.model_id for engine in engines.values()}) == len(engines) - 1
    assert LazyEngine(adapter, "cpu", other).model_id == engines[other].model_id


def test_int8_is_rejected_for_qwen(random_adapters):
    with pytest.raises(InputError, match="int8 needs a Whisper model on the CPU"):
        load_engine(random_adapters["qwen"], precision="int8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "device"),
        ({"device": f"cuda:{torch.cuda.device_count()}"}, "is not available"),
        ({"precision": "fp16"}, "precision"),
        ({"language": "Spanish"}, "language"),
    ],
)
def test_invalid_setting_is_rejected_before_reading_the_adapter(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_engine(tmp_path, **settings)


@pytest.mark.parametrize(("name", "precision"), [("whisper", "int8"), ("whisper", "fp32"), ("qwen", "fp32")])
def test_language_changes_the_result_and_the_model_id(random_adapters, name, precision):
    arguments = (random_adapters[name], "cpu", precision)
    english, spanish = (load_engine(*arguments, language) for language in (None, "es"))
    assert compute_relative_error(*(engine.decode([REQUEST])[0].features for engine in (english, spanish))) > 0
    assert compute_model_id(*arguments, "en") == english.model_id != spanish.model_id
    with pytest.raises(InputError, match=r"no language 'xx': it has .*en, es"):
        load_engine(*arguments, "xx")


def test_prompt_names_the_language(random_models):
    for name, expected in (("whisper", "<|es|><|transcribe|>"), ("qwen", "language Spanish<asr_text>")):
        backbone = load_backbone(str(random_models[name]), CPU, language="es")
        assert expected in backbone.detokenize(backbone.build_prompt("", 1))
