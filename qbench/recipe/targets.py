"""What each deployment target accepts. docs/targets.md gives the source of each rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from qbench.recipe.precisions import Precision


@dataclass(frozen=True)
class Target:
    """The precisions, settings and Q/DQ placement that one runtime accepts, and the passes that its files need."""

    name: str
    precisions: tuple[Precision, ...] = get_args(Precision)
    default_precision: Precision = "w8a8"
    forced: Mapping[str, Any] = field(default_factory=dict)  # settings that it leaves no choice about
    # Where Q/DQ pairs go: around the operators that have integer kernels, only on the inputs of those
    # that gain from it, or around every operator.
    placement: Literal["kernels", "inputs", "everywhere"] = "kernels"
    has_ort_dialect: bool = False  # the file may use com.microsoft operators, and rely on ONNX Runtime's fusions
    is_simulated: bool = True  # another runtime than its own runs the preview, so timings say nothing about it
    passes: tuple[str, ...] = ("barriers_as_sums", "convert_opset", "share_constants")  # of `rewrite/passes.py`
    integer_bias: bool = True
    per_tensor_ops: frozenset[str] = frozenset()
    static_graph: bool = False  # no free dimensions, If or Loop


_CPU = Target(
    "cpu",
    has_ort_dialect=True,
    is_simulated=False,
    passes=(
        "barriers_as_sums",
        "unfuse_skip_layer_norm",
        "convert_opset",
        "lower_to_integer_operators",
        "share_constants",
    ),
)

TARGETS = {
    target.name: target
    for target in (
        _CPU,
        replace(_CPU, name="cpu-avx2", forced={"reduce_range": True}),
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
