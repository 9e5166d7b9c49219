"""An 8-bit copy of a model in which a text's vector does not depend on its batch.

The usual dynamic quantisation gives a whole batch one scale. Here each token has its own.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Weights keep 7 bits, because processors without VNNI saturate on sums of full 8-bit products.
WEIGHT_RANGE, ACTIVATION_RANGE, ZERO_POINT = 63, 127, 128
_RUNTIME = "com.microsoft"


def quantised(weights: Path) -> bytes:
    model = onnx.load(weights)
    graph, matrices = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    constants: dict[str, Any] = {
        "one": np.float32(1),
        "zero_point": np.uint8(ZERO_POINT),
        "range": np.float32(1 / ACTIVATION_RANGE),
    }
    opset = next(own.version for own in model.opset_import if own.domain in ("", "ai.onnx"))
    if has_axes_input := opset >= 18:
        constants["last_axis"] = np.array([-1], np.int64)
    nodes, scaled = [], set()
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in matrices:
            nodes.append(node)
            continue
        (x, w), y = node.input, node.output[0]
        matrix = numpy_helper.to_array(matrices[w])
        scale = np.abs(matrix).max(axis=0).clip(1e-12) / WEIGHT_RANGE
        constants |= {f"{w}.q": np.round(matrix / scale).astype(np.int8), f"{w}.scale": scale}
        if x not in scaled:
            scaled.add(x)
            nodes += _quantise_rows(x, has_axes_input=has_axes_input)
        product = [f"{x}.q", f"{w}.q", "one", f"{w}.scale", "zero_point"]
        nodes.append(helper.make_node("MatMulIntegerToFloat", product, [f"{y}.raw"], domain=_RUNTIME))
        nodes.append(helper.make_node("Mul", [f"{y}.raw", f"{x}.scale"], [y]))
    used = {name for node in nodes for name in node.input}
    tensors = [tensor for name, tensor in matrices.items() if name in used]
    tensors += [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    imports = [*(o for o in model.opset_import if o.domain != _RUNTIME), helper.make_opsetid(_RUNTIME, 1)]
    small = helper.make_model(rewritten, opset_imports=imports, ir_version=model.ir_version)
    return bytes(small.SerializeToString())


def _quantise_rows(x: str, *, has_axes_input: bool) -> list[onnx.NodeProto]:
    axes: dict[str, Any] = {} if has_axes_input else {"axes": [-1]}
    return [
        helper.make_node("Abs", [x], [f"{x}.abs"]),
        helper.make_node("ReduceMax", [f"{x}.abs", *["last_axis"] * has_axes_input], [f"{x}.max"], **axes),
        helper.make_node("Mul", [f"{x}.max", "range"], [f"{x}.scale"]),
        helper.make_node("Div", [x, f"{x}.scale"], [f"{x}.unit"]),
        helper.make_node("QuantizeLinear", [f"{x}.unit", "one", "zero_point"], [f"{x}.q"]),
    ]
