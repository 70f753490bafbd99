"""The attention implementations against each other, on a GPU if there is one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from causalturn.models import padded_attention
from causalturn.models.attention import compute_attention, split_heads
from causalturn.models.tiled_attention import build_tiles, compute_tiled_attention
from tests.support.models import CPU, DEVICE, compute_relative_error


@pytest.mark.parametrize("query_length", [1, 7, 50])
def test_bf16_attention_and_its_gradient_are_close_to_fp32(query_length):
    generator = torch.Generator().manual_seed(query_length)
    inputs = [torch.randn(1, 4, length, 16, generator=generator) for length in (query_length, 50, 50)]
    bias = 3 * torch.rand(1, 50, generator=generator)

    def compute_output_and_gradients(dtype):
        leaves = [tensor.to(DEVICE, dtype, copy=True).requires_grad_() for tensor in inputs]
        output = compute_attention(*([leaf] for leaf in leaves), [bias.to(DEVICE, dtype)])
        return output, *torch.autograd.grad(output.square().sum(), leaves)

    for actual, expected in zip(*map(compute_output_and_gradients, (torch.bfloat16, torch.float32)), strict=True):
        assert compute_relative_error(actual, expected) < 0.03


@pytest.mark.parametrize("is_causal", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_padded_attention_equals_attention_by_row(seed, is_causal, monkeypatch):
    monkeypatch.setattr(padded_attention, "_MAX_PAIR_COUNT", 2000)
    rng = np.random.default_rng(seed)
    key_lengths = rng.integers(1, 40, 9).tolist()
    query_lengths = [int(rng.integers(1, length + 1)) for length in key_lengths]
    inputs = [
        [torch.randn(1, head_count, length, 8, requires_grad=True) for length in lengths]
        for head_count, lengths in ((4, query_lengths), (2, key_lengths), (2, key_lengths))
    ]
    biases = None if is_causal else [torch.randn(1, length) for length in key_lengths]
    outputs = [function(*inputs, biases) for function in (compute_attention, padded_attention.compute_padded_attention)]
    leaves = [leaf for rows in inputs for leaf in rows]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().sum(), leaves) for output in outputs), atol=1e-4, rtol=1e-4
    )


def measure_tiled_error(function, is_causal, group_size, head_size, device=CPU, dtype=torch.float32):
    """Return the error of `function` against attention by row, for scattered slots with NaN in the unused ones."""
    torch.manual_seed(0)
    query_lengths, key_lengths = np.array([1, 16, 35, 2]), np.array([70, 16, 150, 3])
    query, key_values = torch.randn(query_lengths.sum() + 5, 2 * group_size, head_size), torch.randn(300, 4, head_size)
    slot_table, unused_slots = torch.randperm(300).tensor_split([key_lengths.sum()])
    key_values[unused_slots] = torch.nan
    expected = compute_attention(
        split_heads(query[:-5], query_lengths, head_size),
        *(split_heads(tensor, key_lengths, head_size) for tensor in key_values[slot_table].chunk(2, dim=1)),
        None if is_causal else [torch.zeros(1, length) for length in key_lengths],
    )
    query_starts, key_starts = query_lengths.cumsum() - query_lengths, key_lengths.cumsum() - key_lengths
    tiles = torch.tensor(build_tiles(query_starts, query_lengths, key_starts, key_lengths, is_causal, capacity=8))
    key, value = key_values.to(device, dtype).chunk(2, dim=1)
    actual = function(query.to(device, dtype), key, value, slot_table.to(device), tiles.to(device), is_causal)
    return compute_relative_error(actual[:-5], expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize(("is_causal", "group_size", "head_size"), [(True, 2, 128), (False, 1, 64), (True, 3, 16)])
def test_tiled_attention_equals_attention_by_row(is_causal, group_size, head_size, dtype, tolerance):
    assert measure_tiled_error(compute_tiled_attention, is_causal, group_size, head_size, DEVICE, dtype) < tolerance


@pytest.mark.skipif(DEVICE.type == "cuda", reason="the test above runs the compiled kernel")
def test_triton_kernel_equals_attention_by_row_in_the_interpreter():
    pytest.importorskip("triton")
    # Triton reads the variable when it is imported, so this needs a new process.
    script = (
        "from causalturn.models.tiled_attention_kernel import launch_attention_kernel as kernel\n"
        "from tests.models.test_attention import measure_tiled_error\n"
        "print(max(measure_tiled_error(kernel, True, 3, 16), measure_tiled_error(kernel, False, 1, 32)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"})
    assert float(output) < 1e-5
