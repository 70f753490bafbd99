"""CUDA graph capture and replay, keyed by input shapes."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class _CapturedGraph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


def copy_from_host(destination: Tensor, values: Any) -> None:
    """Copy an array or a tensor into `destination` without blocking the host."""
    source = torch.as_tensor(values)
    destination.copy_(source.pin_memory() if destination.is_cuda and source.is_cpu else source, non_blocking=True)


def select_bucket(buckets: Sequence[int], size: int) -> int:
    """Return the smallest of the ascending `buckets` that is at least `size`."""
    return next(bucket for bucket in buckets if bucket >= size)


class GraphRunner:
    """Runs functions as CUDA graphs that share one memory pool. On other devices, it calls them directly."""

    def __init__(self, device: torch.device):
        self._device = device
        self._graphs: dict[Hashable, _CapturedGraph] = {}
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._memory_pool = torch.cuda.graph_pool_handle()

    def run(self, function: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Return `function(*inputs)`, where `inputs` are tensors or NumPy arrays on any device.

        The first call with new shapes runs eagerly and then captures a graph, so side effects occur once per call.
        `function` must not synchronize, and any other tensor that it uses must keep its address.
        """
        if self._device.type != "cuda":
            return function(*(torch.as_tensor(values).to(self._device) for values in inputs))
        key = (function, *(tuple(values.shape) for values in inputs))
        with torch.cuda.device(self._device):
            if (captured := self._graphs.get(key)) is None:
                return self._run_and_capture(key, function, inputs)
            for buffer, values in zip(captured.inputs, inputs, strict=True):
                copy_from_host(buffer, values)
            captured.graph.replay()
            return captured.output.clone()  # the replay of any graph in the pool may overwrite the original

    def _run_and_capture(self, key: Hashable, function: Callable[..., Tensor], inputs: Sequence[Any]) -> Tensor:
        with torch.inference_mode(False):  # so that the buffers can also be written outside inference mode
            buffers = [torch.as_tensor(values).to(self._device, copy=True) for values in inputs]
        # The eager run compiles kernels and allocates library workspaces, which must happen on the capture stream.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = function(*buffers)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with self._capture(graph):
            output = function(*buffers)
        self._graphs[key] = _CapturedGraph(graph, buffers, output)
        return result.clone()

    @contextmanager
    def _capture(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        is_inference, has_gradients, has_gc = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), gc.isenabled()
        gc.disable()  # destroying an unreachable graph would invalidate the capture
        try:
            with (
                # The first capture allocates the random generator's state, which later captures update in place.
                torch.inference_mode(False),
                torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"),
                torch.inference_mode(is_inference),
                torch.set_grad_enabled(has_gradients),
            ):
                yield
        finally:
            if has_gc:
                gc.enable()
