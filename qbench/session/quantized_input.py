"""Opening a file that is already quantized as the model to work on."""

from dataclasses import replace

from qbench.graph.serialize import to_bytes
from qbench.graph.weights import is_most, is_quantized, is_quantized_op, stored_weights
from qbench.importers.load import Source
from qbench.quantization.integer_io import METADATA_KEY as INTEGER_IO_KEY
from qbench.quantization.qdq_import import take_apart
from qbench.support.errors import QbenchError, warn

_ADVICE = "Open the float model that it was made from, or score this file with compare(float_model, this_file, data)."


def as_float_model(source: Source) -> Source:
    """Return the float model inside a QDQ file, or a mostly float model as it is. Refuse other quantized files."""
    if INTEGER_IO_KEY in source.graph.metadata:
        raise QbenchError(f"{source.name} is already quantized, with integer inputs and outputs. {_ADVICE}")
    ops = {node.op for node in source.graph.by_name.values() if is_quantized_op(node)}
    weights = stored_weights(source.graph)
    if "QuantizeLinear" in ops and not any(weight.is_quantized for weight in weights):
        weights = stored_weights(source.normalized)  # what a quantizer rounds may be computed from constants
    quantized = [weight for weight in weights if weight.is_quantized]
    if not is_most(quantized, weights) and not any(weight.is_float for weight in quantized):
        if quantized or ops:
            warn(
                f"{source.name} is partly quantized already, with {len(quantized)} of its {len(weights)} weights. Its "
                f"quantizers stay as they are, and figures are against this file. {_ADVICE}"
            )
        return source
    try:
        graph = take_apart(source.normalized)
    except (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
        raise QbenchError(f"{source.name} has a quantizer that is not valid: {error}. Export it again.") from error
    # Normalizing turns small integer weights that only a Cast reads into floats, so the file itself is looked at.
    if is_quantized(graph) or "DequantizeLinear" not in ops:
        raise QbenchError(
            f"{source.name} is already quantized, and not in the 8-bit QDQ form that can be edited. {_ADVICE}"
        )
    return replace(source, graph=graph, content=to_bytes(graph, f"The float model of {source.name}"))
