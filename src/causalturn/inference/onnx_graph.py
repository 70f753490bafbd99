"""A small builder of ONNX graphs, with int8 linear layers whose activations are quantized row by row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from causalturn.core.samples import FloatArray

_ONNX_OPSET, _IR_VERSION = 21, 10
_CONTRIB_DOMAIN = "com.microsoft"
_CONTRIB_OPERATORS = frozenset({"BiasGelu", "FusedMatMul", "MatMulIntegerToFloat"})
_MAX_INT8 = 127
# GELU's output is at least -0.17, so only this many of the 256 levels are spent on negative values.
_GELU_MINIMUM, _GELU_ZERO_POINT = -0.17, 24


def quantize_weight(weight: FloatArray) -> tuple[NDArray[np.int8], FloatArray]:
    """Return the int8 values of `weight` (outputs, inputs), and the scale of each output.

    Without VNNI, x86 kernels add the products of two adjacent inputs in 16 bits with saturation. The scale therefore
    also bounds the sum of each adjacent pair of weights, which makes the result exact on every processor.
    """
    bounds = np.maximum(np.abs(weight).max(axis=1), np.abs(weight[:, ::2] + weight[:, 1::2]).max(axis=1))
    scales = np.maximum(bounds, np.finfo(np.float32).eps) / _MAX_INT8
    return np.rint(weight / scales[:, None]).astype(np.int8), scales


class GraphBuilder:
    """Collects nodes. A value is the name of an input, of a constant or of a node's output."""

    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def add_input(self, name: str, shape: Sequence[int | str], dtype: type = np.float32) -> str:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply `operator`, which has one output. An input that is not a string becomes a constant."""
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_multi_output_node(self, operator: str, output_count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        outputs = [f"{operator}_{len(self._nodes)}_{index}" for index in range(output_count)]
        domain = _CONTRIB_DOMAIN if operator in _CONTRIB_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def _add_constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def add_int8_product(self, rows: str, weight: FloatArray, is_gelu_output: bool = False) -> str:
        """Multiply `rows` (rows, inputs) by the transpose of `weight` (outputs, inputs).

        Each row has its own scale and the accumulation is exact, so a row's result does not depend on the other rows.
        """
        if is_gelu_output:
            zero_point, level_count = _GELU_ZERO_POINT, 255 - _GELU_ZERO_POINT
            magnitudes, min_bound = rows, -_GELU_MINIMUM * level_count / zero_point
        else:
            zero_point, level_count = _MAX_INT8 + 1, _MAX_INT8
            magnitudes, min_bound = self.add_node("Abs", rows), 1e-6
        bounds = self.add_node("Clip", self.add_node("ReduceMax", magnitudes, [1]), np.float32(min_bound))
        step, zero = np.float32(1 / level_count), np.uint8(zero_point)
        quantized = self.add_node("QuantizeLinear", self.add_node("Div", rows, bounds), step, zero)
        values, scales = quantize_weight(weight)
        product = self.add_node("MatMulIntegerToFloat", quantized, values.T, step, scales, zero)
        return self.add_node("Mul", product, bounds)

    def serialize(self, outputs: Sequence[str]) -> NDArray[np.uint8]:
        """Return the bytes of the model whose `outputs` are float tensors."""
        output_types = [helper.make_tensor_value_info(name, helper.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "causalturn", self._inputs, output_types, self._constants)
        opsets = [helper.make_opsetid("", _ONNX_OPSET), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return np.frombuffer(model.SerializeToString(), np.uint8)
