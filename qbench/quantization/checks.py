"""Refusing recipes that cannot work, before anything slow is done for them."""

from collections.abc import Iterable

from qbench.quantization.activations import shared_qparams
from qbench.quantization.assignment import Assignment
from qbench.quantization.operators import LOOKUP
from qbench.quantization.plan import has_four_bit_kernel, may_write_contrib
from qbench.quantization.structure import Structure
from qbench.recipe.recipe import Recipe, Rule
from qbench.recipe.selection import selected
from qbench.support.errors import QbenchError

_WEIGHT_SETTINGS = {"per_channel", "reduce_range", "block_size", "bias_correction", "weight_range", "rounding"}
_DATA_FREE = "dynamic, w8, w4 or fp16"
_QDQ_OPSET = 13  # the first whose DequantizeLinear has an axis


def check_rules(rules: Iterable[Rule], structure: Structure, recipe: Recipe) -> None:
    """Refuse a rule that cannot take effect: each named node, or at least one matching node, must allow it."""
    graph, target = structure.graph, structure.target
    for rule in rules:
        names = selected(rule, graph)
        for setting, value in target.forced.items():
            if rule.settings.get(setting, value) != value and (rule.insists or rule.pattern):
                raise QbenchError(
                    f"Node {names[0]!r} cannot have {setting}={rule.settings[setting]!r}: "
                    f"the {target.name} target needs {value!r}."
                )
        is_about_weights = rule.settings and rule.settings.keys() <= _WEIGHT_SETTINGS
        if is_about_weights and not any(structure.roles[name].weights for name in names):
            raise QbenchError(f"Node {names[0]!r} has no weights, so {next(iter(rule.settings))} would do nothing.")
        precision = rule.settings.get("precision", "auto")
        if precision == "auto":
            continue
        objections = {
            name: structure.objection(structure.fused_into.get(name, name), precision, may_write_contrib(recipe))
            for name in names
        }
        refused = [name for name, objection in objections.items() if objection]
        if refused and (rule.nodes is not None or len(refused) == len(names)):
            name = refused[0]
            able = [p for p in target.precisions if not structure.objection(name, p, may_write_contrib(recipe))]
            raise QbenchError(
                f"Node {name!r} ({graph.by_name[name].op}) cannot be {precision}: {objections[name]}. "
                f"It can be {', '.join(able)}."
            )


def check_assignment(assignment: Assignment, recipe: Recipe, has_data: bool) -> None:
    """Refuse an assignment that the target cannot run, or that needs calibration data where there is none."""
    graph, target, file = assignment.structure.graph, assignment.structure.target, assignment.structure.file
    groups = shared_qparams(assignment) if file and not has_data else []
    unranged = [g for g in groups if not any(name in recipe.ranges or name in graph.constants for name, _ in g)]
    if unranged:
        raise QbenchError(f"Tensor {unranged[0][0][0]!r} has no range, and no data to calibrate one on. Give either.")
    for name, config in assignment.configs.items():
        wanted = assignment.wanted(name)
        if config.precision != "float" and wanted not in target.precisions:
            raise QbenchError(
                f"Node {name!r} cannot be {wanted}: the {target.name} target has only {', '.join(target.precisions)}."
            )
        if config.bits and not has_data and not file:
            raise QbenchError(
                f"Node {name!r} cannot be {config.precision} without data to calibrate its ranges on. "
                f"Give data, or a precision that needs none: {_DATA_FREE}."
            )
        settings = assignment.choices[name].settings
        if not has_data and config.precision != "float" and (settings.rounding != "nearest" or settings.equalize):
            raise QbenchError(f"Node {name!r} needs data for compensated rounding or equalization. Give data.")
        if target.static_graph and graph.by_name[name].bodies:
            raise QbenchError(f"The {target.name} target has no control flow, so it cannot run node {name!r}.")
    if recipe.integer_io and not has_data:
        raise QbenchError("integer_io needs data, to calibrate the ranges of the inputs and outputs on.")
    if recipe.format == "qoperator" and not target.has_ort_dialect:
        raise QbenchError(f"The {target.name} target does not read the qoperator format. Use format='qdq'.")
    for name in graph.inputs if target.static_graph else ():
        shape = graph.type_of(name).shape
        if shape is None or not all(isinstance(size, int) for size in shape):
            example = tuple(size if isinstance(size, int) else 1 for size in shape or (1,))
            raise QbenchError(
                f"The {target.name} target needs fixed shapes, but input {name!r} is {shape}. "
                f"Pass shapes={{{name!r}: {example}}} with the sizes that you deploy at."
            )


def needed_opset(assignment: Assignment, recipe: Recipe) -> int:
    """Return the lowest opset that can express an assignment. Raise an error if it passes `max_opset`."""
    structure = assignment.structure
    opset, cause = structure.graph.opsets.get("", 11), "The model itself"
    for name, config in assignment.configs.items():
        spec, role = config.spec, structure.roles[name]
        if not spec.weight_bits or config.fused_into:
            continue
        needed = spec.opset
        if not role.weights and spec.activation_bits == 8:  # so no weight type matters
            needed = _QDQ_OPSET
        elif spec.has_blocks and has_four_bit_kernel(name, structure, recipe):
            needed = 11  # it is a com.microsoft operator
        elif not (structure.target.has_ort_dialect or role.spec is LOOKUP):  # which read their weights through a Cast
            needed = max(needed, _QDQ_OPSET)
        if needed > opset:
            opset, cause = needed, f"Node {name!r}, as {config.precision},"
    if opset < 21 and (tensor := next((name for name, bits in assignment.stored.items() if bits == 16), None)):
        opset, cause = 21, f"Tensor {tensor!r}, in 16 bits,"
    if recipe.max_opset and opset > recipe.max_opset:
        raise QbenchError(f"{cause} needs opset {opset}, but max_opset is {recipe.max_opset}. Raise the cap.")
    return opset
