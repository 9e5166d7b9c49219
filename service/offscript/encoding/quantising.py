"""An 8-bit copy of a model in which a text's vector does not depend on its batch.

The usual dynamic quantisation gives a whole batch one scale. Here each token has its own.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Weights keep 7 bits, because processors without VNNI saturate on sums of full 8-bit products.
WEIGHT_RANGE, ACTIVATION_RANGE, ZERO_POINT = 63, 127, 128
_RUNTIME = "com.microsoft"


def quantised(weights: Path) -> bytes:
    model = onnx.load(weights)
    graph, matrices = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    constants = {
        "one": np.float32(1),
        "zero_point": np.uint8(ZERO_POINT),
        "range": np.float32(1 / ACTIVATION_RANGE),
    }
    nodes, scaled = [], set()
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in matrices:
            nodes.append(node)
            continue
        (x, w), y = node.input, node.output[0]
        matrix = numpy_helper.to_array(matrices.pop(w))
        scale = np.abs(matrix).max(axis=0).clip(1e-12) / WEIGHT_RANGE
        constants |= {f"{w}.q": np.round(matrix / scale).astype(np.int8), f"{w}.scale": scale}
        if x not in scaled:
            scaled.add(x)
            nodes += _quantise_rows(x)
        product = [f"{x}.q", f"{w}.q", "one", f"{w}.scale", "zero_point"]
        nodes.append(helper.make_node("MatMulIntegerToFloat", product, [f"{y}.raw"], domain=_RUNTIME))
        nodes.append(helper.make_node("Mul", [f"{y}.raw", f"{x}.scale"], [y]))
    tensors = [*matrices.values(), *(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())]
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    imports = [*model.opset_import, helper.make_opsetid(_RUNTIME, 1)]
    return bytes(
        helper.make_model(rewritten, opset_imports=imports, ir_version=model.ir_version).SerializeToString()
    )


def _quantise_rows(x: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Abs", [x], [f"{x}.abs"]),
        helper.make_node("ReduceMax", [f"{x}.abs"], [f"{x}.max"], axes=[-1]),
        helper.make_node("Mul", [f"{x}.max", "range"], [f"{x}.scale"]),
        helper.make_node("Div", [x, f"{x}.scale"], [f"{x}.unit"]),
        helper.make_node("QuantizeLinear", [f"{x}.unit", "one", "zero_point"], [f"{x}.q"]),
    ]
