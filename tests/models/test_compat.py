"""Contract tests: each fails if a library changes a private API that `models.compat` uses."""

import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from torch.nn.functional import linear

from causalturn.models import compat
from causalturn.models.fused_lora import FusedLora
from tests.support.models import CPU, load_adapted_backbone

REPOSITORY = Path(__file__).parents[2]


def test_patched_libraries_have_an_upper_version_bound():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["nemo"])
    specifiers = {requirement.name: requirement.specifier for requirement in requirements}
    for name in ("torch", "peft", "nemo-toolkit"):
        assert any(specifier.operator == "<" for specifier in specifiers[name]), name
    for name in ("torch", "peft"):
        assert version(name) in specifiers[name]


def test_only_compat_uses_private_torch_and_peft_apis():
    pattern = re.compile(r"torch\.(_[a-z]|ops\.|jit)|\.lora_[AB]\b|\.token_adapter|\.forward = ")
    paths = (REPOSITORY / "src").rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text())] == ["compat.py"]


def test_torchscript_decorator_returns_a_working_function():
    compat.ensure_torchscript_decorator()

    @torch.jit.script
    def double(values: torch.Tensor) -> torch.Tensor:
        return 2 * values

    assert double(torch.ones(1)).item() == 2


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("row_count", [1, 33])
@pytest.mark.parametrize("bias", [None, torch.arange(24.0)])
def test_onednn_linear_equals_the_public_operator(row_count, bias):
    inputs, weight = torch.randn(row_count, 40), torch.randn(24, 40)
    actual = compat.apply_onednn_linear(inputs, compat.pack_onednn_weight(weight, 32), bias)
    torch.testing.assert_close(actual, linear(inputs, weight, bias), atol=1e-4, rtol=1e-4)


def test_fused_lora_equals_the_forward_pass_of_peft(base):
    backbone = load_adapted_backbone(base, CPU)
    layer = next(module for module in backbone.model.modules() if hasattr(module, "lora_A"))
    inputs = torch.randn(5, layer.in_features)
    expected = layer(inputs)
    lora = FusedLora(backbone.model)
    torch.testing.assert_close(layer(inputs), expected)
    with lora.disable_adapter():
        torch.testing.assert_close(layer(inputs), layer.get_base_layer()(inputs))


def test_trainable_token_rows_are_what_peft_embeds(base):
    backbone = load_adapted_backbone(base, CPU)
    embedding = backbone.model.get_input_embeddings()
    rows = compat.get_trainable_token_rows(embedding)
    assert rows.requires_grad
    torch.testing.assert_close(embedding(torch.tensor(backbone.marker_ids)), rows)


def test_dynamic_rows_compile_once_with_static_weight_shapes(monkeypatch):
    traced_shapes, compile_function = [], torch.compile

    def record_shapes(graph, inputs):
        values = (node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder"))
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        traced_shapes.append(sorted([type(size) is int for size in tensor.shape] for tensor in tensors))
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: compile_function(function, backend=record_shapes))
    function, weight = compat.compile_with_dynamic_rows(lambda inputs, weight: inputs @ weight, 1), torch.ones(4, 3)
    assert [function(torch.ones(count, 4), weight).sum().item() for count in (2, 5, 9)] == [24, 60, 108]
    assert traced_shapes == [[[False, True], [True, True]]]
