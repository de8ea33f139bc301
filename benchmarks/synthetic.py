"""A model of any length."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 64


def write_long_model(folder: Path, blocks: int = 500) -> None:
    """Residual blocks of four nodes each, and samples for them."""
    random, nodes, constants, x = np.random.default_rng(0), [], [], "x"
    for block in range(blocks):
        at = f"/stage{block // 25}/block{block % 25}"
        for name, shape in (("weight", (WIDTH, WIDTH)), ("bias", WIDTH)):
            values = random.normal(0, 0.002, shape).astype(np.float32)
            constants.append(numpy_helper.from_array(values, f"{at}/{name}"))
        y = x
        for scope, op, other in (
            ("dense", "MatMul", "weight"),
            ("dense", "Add", "bias"),
            ("act", "Relu", ""),
        ):
            inputs = [y, f"{at}/{other}"] if other else [y]
            nodes.append(helper.make_node(op, inputs, [y := f"{at}/{op}_out"], f"{at}/{scope}/{op}"))
        nodes.append(helper.make_node("Add", [x, y], [x := f"{at}/out"], f"{at}/Add"))
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH]) for name in ("x", x)]
    graph = helper.make_graph(nodes, "long", ports[:1], ports[1:], constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "long.onnx")
    for name, count in (("calibration", 64), ("validation", 128)):  # an edit is scored on half of the second
        np.save(folder / f"{name}.npy", random.normal(size=(count, WIDTH)).astype(np.float32))
