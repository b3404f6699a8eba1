"""`rewrite`, as a short list of stages. They change one model in place, which `open_whole` makes for them."""

import contextlib
import os
from collections import Counter

import onnx

from reluc.rewriting.checking import Checked, require_same, take_sample
from reluc.rewriting.files import forget_export, mark_as_rewritten, open_whole, write
from reluc.rewriting.measuring import measure
from reluc.rewriting.merges import prevent_wrong_merges
from reluc.rewriting.property import append_property, read_for_model
from reluc.rewriting.replacing import Changes, may_change, replace_choices
from reluc.rewriting.report import RewriteReport
from reluc_models.io.files import refuse_overwrite
from reluc_models.io.onnx.softmax import drop_final_softmax
from reluc_models.io.suffixes import chosen_suffix, require_property_with
from reluc_models.properties import property_to_write, writing_one_clause
from reluc_runtime.base.errors import Error, show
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

    Those are MaxPool, GlobalMaxPool, Max, Min, ReduceMax, ReduceMin, Clip, Abs, LeakyRelu, PRelu and HardSigmoid. Every
    other node stays, and the report lists those that are not linear. The result runs against the original before it
    takes its name. If it fails, any old file stays as it was.

    Args:
        model: An ONNX file, or a model in memory, which is not changed.
        output: The file to write.
        property: A VNN-LIB file. The model then gets one output, which is at most 0 exactly on the unsafe set.
        property_output: Where to write the one-clause property that goes with that; by default `output` as .vnnlib.
        drop_softmax: Whether to drop a final Softmax or LogSoftmax. A property may then only compare two outputs.

    >>> from onnx import parser
    >>> model = parser.parse_model('<opset_import: ["" : 13]> f (float[N, 3] x) => (float[N, 3] y) {y = Abs(x)}')
    >>> report = reluc.rewrite(model, "relu.onnx")
    >>> report.replaced, report.after.relus
    ({'Abs': 1}, 3)
    """
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise Error(f"the model must be the path of an ONNX file, or an onnx.ModelProto; got {show(model)}")
    source = None if isinstance(model, onnx.ModelProto) else model
    refuse_overwrite(output, source, property)
    chosen_suffix(output, "a rewritten network", [".onnx"])
    require_property_with(property_output, property)
    beside = None if property is None else property_to_write(output, property_output, source, property)
    with working("rewriting"):
        network = open_whole(model, output)
        before = measure(network)
        dropped = drop_final_softmax(network, None) if drop_softmax else {}
        unsafe = None if property is None else read_for_model(property, network, dropped)

        changes, checked = _replace_and_check(network)
        if unsafe:
            append_property(network, unsafe)
        mark_as_rewritten(network)
        after = measure(network)
        with writing_one_clause(beside, unsafe) if beside and unsafe else contextlib.nullcontext():
            write(network, output)
    replaced = Counter(replacement.node.op_type for replacement in changes.replacements)
    return RewriteReport(
        before=before,
        after=after,
        replaced=dict(replaced),
        left=changes.left,
        difference=checked.difference,
        not_run=checked.not_run,
        adds_ties=unsafe is not None and unsafe.adds_ties,
    )


def _replace_and_check(network: onnx.ModelProto) -> tuple[Changes, Checked]:
    """The original is run first, so that it need not be kept beside the result."""
    sample = take_sample(network) if may_change(network) else None
    changes = replace_choices(network)
    if sample is None or not changes.replacements:
        return changes, Checked()
    prevent_wrong_merges(network)
    forget_export(network)
    return changes, require_same(network, sample, changes.replacements)
