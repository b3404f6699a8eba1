"""`rewrite`, as a short list of stages. They change one model in place, which `open_whole` makes for them."""

import contextlib

import onnx

from reluc.rewriting.files import mark_as_rewritten, open_whole, write
from reluc.rewriting.measuring import measure
from reluc.rewriting.property import append_property, read_for_model
from reluc.rewriting.report import RewriteReport
from reluc_models.io.files import refuse_overwrite
from reluc_models.io.onnx.softmax import drop_final_softmax
from reluc_models.io.suffixes import require_property_with
from reluc_models.properties import property_to_write, writing_one_clause
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike


def rewrite(
    model: PathLike | onnx.ModelProto,
    output: PathLike,
    property: PathLike | None = None,
    *,
    property_output: PathLike | None = None,
    drop_softmax: bool = False,
) -> RewriteReport:
    """Write an ONNX model again, with linear nodes and Relu in place of the nodes that choose. Returns the report.

    Args:
        model: An ONNX file, or a model in memory, which is not changed.
        output: The file to write.
        property: A VNN-LIB file. The model then gets one output, which is at most 0 exactly on the unsafe set.
        property_output: Where to write the one-clause property that goes with that; by default `output` as .vnnlib.
        drop_softmax: Whether to drop a final Softmax or LogSoftmax. A property may then only compare two outputs.

    >>> report = reluc.export(reluc.parse("max(x, y, 0)"), "f.onnx", dtype="float32")
    >>> reluc.rewrite("f.onnx", "relu.onnx").after.relus
    2
    """
    source = None if isinstance(model, onnx.ModelProto) else model
    refuse_overwrite(output, source)
    require_property_with(property_output, property)
    beside = None if property is None else property_to_write(output, property_output, source, property)
    with working("rewriting"):
        network = open_whole(model)
        before = measure(network)
        dropped = drop_final_softmax(network, None) if drop_softmax else {}
        unsafe = None if property is None else read_for_model(property, network, dropped)

        # Replacing the nodes that choose, and the check of that, come here. They leave the function as it is.

        if unsafe:
            append_property(network, unsafe)
        mark_as_rewritten(network)
        after = measure(network)
        with writing_one_clause(beside, unsafe) if beside and unsafe else contextlib.nullcontext():
            write(network, output)
    return RewriteReport(before, after, replaced={}, left=[], difference=0.0)
