"""Telling whether a node that `rewrite` keeps is linear, so that the report can list those that are not."""

import onnx

from reluc.rewriting.survey import Survey
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import FLOATS, STANDARD_DOMAINS
from reluc_models.io.onnx.moving import MOVING
from reluc_models.io.onnx.plain import subgraphs

ALL = slice(None)

# The inputs that may vary while the operator stays linear.
LINEAR_IN = {
    **dict.fromkeys(MOVING, slice(1)),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "CumSum", "Trilu"), slice(1)),
    **dict.fromkeys(("BatchNormalization", "Div", "Dropout", "Resize", "Upsample", "GridSample"), slice(1)),
    **dict.fromkeys(("SplitToSequence", "SequenceAt", "ConcatFromSequence", "CenterCropPad", "Col2Im"), slice(1)),
    **dict.fromkeys(("Add", "Sub", "Sum", "Mean", "Neg", "Concat", "SequenceConstruct", "Cast", "CastLike"), ALL),
    **dict.fromkeys(("ScatterND", "ScatterElements", "Scatter"), slice(0, 3, 2)),
    "Where": slice(1, 3),
}
# The inputs that are multiplied together. One of them may vary.
FACTORS = {"Einsum": ALL, **dict.fromkeys(("Mul", "MatMul", "Gemm", "Conv", "ConvTranspose"), slice(2))}
WITHOUT_RULE = ("ReduceL1", "TopK", "MaxRoiPool", "Shrink")

NOT_PIECEWISE_LINEAR = "not piecewise linear"


def why_not_linear(node: onnx.NodeProto, survey: Survey) -> str | None:
    """For a node that depends on the model's input. None if it is linear, or a Relu."""
    operator = node.op_type
    if node.domain not in STANDARD_DOMAINS:
        return "not one of ONNX's own operators"
    if subgraphs(node):
        return "control flow; the nodes inside it are rewritten"
    if operator in WITHOUT_RULE:
        return "reluc has no replacement for it"
    if operator == "Relu":
        return None

    varies = [name in survey.varying for name in node.input]
    if operator in FACTORS:
        is_linear = sum(varies[FACTORS[operator]]) <= 1
    else:
        is_linear = operator in LINEAR_IN and sum(varies[LINEAR_IN[operator]]) == sum(varies)
    return None if is_linear and not _is_bent(node, survey) else NOT_PIECEWISE_LINEAR


def _is_bent(node: onnx.NodeProto, survey: Survey) -> bool:
    """Whether a setting takes the linearity from an operator that has it by default."""
    attributes = Attributes.of(node, survey.opset)
    if node.op_type == "Cast":
        return attributes.integer("to", 0) not in FLOATS
    if node.op_type == "CastLike":
        return not survey.is_float(node.output[0])
    if node.op_type == "BatchNormalization":
        return len(node.output) > 1  # It is in training mode.
    return attributes.text("reduction", "none") not in ("none", "add")
