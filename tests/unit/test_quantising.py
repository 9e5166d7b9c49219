import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from offscript.encoding.onnx_model import runtime
from offscript.encoding.quantising import quantised


@pytest.mark.parametrize("opset", [13, 17, 18, 21])
def test_a_model_of_any_opset_is_quantised_even_if_it_uses_a_matrix_twice(opset, tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 5, 64)).astype(np.float32), rng.normal(size=(64, 64)).astype(np.float32)
    nodes = [helper.make_node("MatMul", [given, "w"], [made]) for given, made in ("xy", "yz")]
    given, made = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xz")
    graph = helper.make_graph(nodes, "two layers", given, made, [numpy_helper.from_array(w, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, tmp_path / "model.onnx")
    (z,) = runtime().InferenceSession(quantised(tmp_path / "model.onnx")).run(None, {"x": x})
    assert np.corrcoef(z.ravel(), (x @ w @ w).ravel())[0, 1] > 0.999
