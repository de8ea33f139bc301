"""The table of precisions. The planner, the emitters and the search read their traits from it."""

from typing import Literal, NamedTuple

Precision = Literal["float", "fp16", "w8a8", "dynamic", "w8", "w4", "w8a16", "w4a8"]

# How a node computes, which selects its emitter in `rewrite/build.py`: in float32, in float16, on integers with
# calibrated ranges, on integers with ranges found on each call, or in float32 on weights that are stored as integers.
Arithmetic = Literal["float", "half", "static", "dynamic", "weight_only"]


class PrecisionSpec(NamedTuple):
    """What one precision stores, and how it computes."""

    arithmetic: Arithmetic
    weight_bits: int | None = None  # of integer weights
    activation_bits: int | None = None  # of activations whose ranges are calibrated
    has_blocks: bool = False  # whether blocks of weights share a scale, and not whole channels
    opset: int = 11  # the lowest that has its types and their quantizers
    weight_only: Precision | None = None  # the precision that stores its weights alike, and computes in float
    fallback: Precision = "float"  # for a layer that cannot have it, or that it harms too much

    @property
    def multiplies_bytes(self) -> bool:
        """Whether its layers run on uint8 × int8 kernels, which are fast, but may saturate on CPUs without VNNI."""
        return self.weight_bits == 8 and (self.activation_bits == 8 or self.arithmetic == "dynamic")


PRECISIONS: dict[str, PrecisionSpec] = {
    "float": PrecisionSpec("float"),
    "fp16": PrecisionSpec("half"),
    "w8a8": PrecisionSpec("static", 8, 8, opset=13, weight_only="w8", fallback="w8"),
    "dynamic": PrecisionSpec("dynamic", 8, weight_only="w8", fallback="w8"),
    "w8": PrecisionSpec("weight_only", 8, weight_only="w8"),
    "w4": PrecisionSpec("weight_only", 4, has_blocks=True, opset=21, weight_only="w4", fallback="w8"),
    "w8a16": PrecisionSpec("static", 8, 16, opset=21, weight_only="w8", fallback="w8"),
    "w4a8": PrecisionSpec("static", 4, 8, opset=21, weight_only="w4", fallback="w8"),
}


def precisions_of(*arithmetics: Arithmetic) -> frozenset[str]:
    """Return the names of the precisions that compute in any of the given ways."""
    return frozenset(name for name, spec in PRECISIONS.items() if spec.arithmetic in arithmetics)


STATIC = precisions_of("static")
