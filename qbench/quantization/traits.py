"""Named sets of operator types, for traits that operators without a row in the operator table share too.

A trait that only operators with a row can have is a field of `OpSpec`. Code that looks for one pattern, such as
MatMul → Add, names the pattern's operators itself.
"""

# What operators compute.
SHAPE_READERS = frozenset({"Shape", "Size"})  # they read no values
ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})  # they keep the order of the values
AVERAGE_POOLS = frozenset({"AveragePool", "GlobalAveragePool"})
INTEGER_PRODUCTS = frozenset({"Conv", "Gemm", "MatMul"})  # ConvInteger or MatMulInteger gives their int32 sums
LINEAR_LAYERS = INTEGER_PRODUCTS | {"ConvTranspose"}  # their second input is the weight

# What may lie between attention scores and their Softmax, and between the last layer and the model's output.
_KEEP_VALUES = RESHAPES | {"Transpose", "Identity", "Cast"}
BEFORE_SOFTMAX = _KEEP_VALUES | ARITHMETIC | {"Where", "Expand", "Slice", "Max", "Min", "Trilu"}
AFTER_LAST_LAYER = _KEEP_VALUES | {"Concat", "Relu", "Clip", "Softmax", "LogSoftmax", "Sigmoid"}

# The sign of a result, which tells whether a QDQ file's quantizer has taken the place of a Relu.
NEVER_NEGATIVE = frozenset({"Relu", "Clip", "Sigmoid", "HardSigmoid", "Softmax", "Exp", "Abs", "Sqrt"})
KEEP_SIGN_OF_ALL_INPUTS = frozenset({"Add", "Mul", "Sum", "Concat"})
KEEP_SIGN = KEEP_SIGN_OF_ALL_INPUTS | AVERAGE_POOLS | {"ReduceMean", "Pad"}

# Parts of operator types, so that variants such as SkipLayerNormalization and ReduceSum match too.
NORMALIZING_WORDS = ("Normalization", "ReduceMean", "LogSoftmax", "ReduceL2", "LRN")
# Operators that add many values up, so that rounding errors average out.
SUMMING_PREFIXES = (*INTEGER_PRODUCTS, "DeformConv", "Einsum", "LSTM", "GRU", "RNN", "Attention", "Reduce", "Softmax")

# The inputs that hold a threshold, a position or a phase, or whose small values count as much as their large ones.
EXACT_INPUTS = {
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Mod"), (0, 1)),
    **dict.fromkeys(("Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "Exp", "Log", "Sqrt", "Reciprocal"), (0,)),
    **dict.fromkeys(("Div", "Pow", "GridSample", "RoiAlign"), (1,)),
    "NonMaxSuppression": (0,),
}

# ONNX Runtime has no integer kernel for these, and moves no Q/DQ pair through them.
ORT_NEVER_FUSES = SHAPE_READERS.union(
    {"HardSwish", "HardSigmoid", "Tanh", "Erf", "Gelu", "PRelu", "ReduceMean"},
    {"LayerNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization"},
)
# It runs these on integers only if every computed input comes from a DequantizeLinear.
ORT_FUSES_WITH_ALL_INPUTS = frozenset({"Add", "Mul", "Concat"})
# It moves a QuantizeLinear back through these.
ORT_MOVES_QUANTIZER_THROUGH = frozenset({"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"})
