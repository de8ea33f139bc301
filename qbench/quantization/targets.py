"""What each deployment target accepts. docs/targets.md gives the source of each rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from qbench.quantization.settings import PRECISIONS, Precision


@dataclass(frozen=True)
class Target:
    name: str
    precisions: tuple[Precision, ...] = PRECISIONS
    default_precision: Precision = "w8a8"
    forced: Mapping[str, Any] = field(default_factory=dict)  # settings that it leaves no choice about
    # Where Q/DQ pairs go: around the operators that have integer kernels, only on the inputs of those
    # that gain from it, or around every operator.
    placement: Literal["kernels", "inputs", "everywhere"] = "kernels"
    is_onnxruntime: bool = False  # so it has com.microsoft operators, and the preview is the real thing
    integer_bias: bool = True
    per_tensor_ops: frozenset[str] = frozenset()
    static_graph: bool = False  # no free dimensions, If or Loop


TARGETS = {
    target.name: target
    for target in (
        Target("cpu", is_onnxruntime=True),
        Target("cpu-avx2", forced={"reduce_range": True}, is_onnxruntime=True),
        Target("openvino", precisions=("float", "fp16", "w8a8", "w8", "w4")),
        Target(
            "tensorrt",
            precisions=("float", "fp16", "w8a8", "w8", "w4"),
            forced={"signed": True, "symmetric": True, "block_size": 128},
            placement="inputs",
            integer_bias=False,
        ),
        Target(
            "qnn",
            precisions=("float", "w8a16", "w8a8"),
            default_precision="w8a16",
            forced={"signed": False},
            placement="everywhere",
            per_tensor_ops=frozenset({"MatMul", "Gemm"}),
            static_graph=True,
        ),
    )
}
