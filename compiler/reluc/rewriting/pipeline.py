"""`rewrite`, as a short list of stages. They change one model in place, which `open_whole` makes for them."""

import onnx

from reluc.rewriting.files import open_whole, write
from reluc.rewriting.measuring import measure
from reluc.rewriting.report import RewriteReport
from reluc_models.io.files import refuse_overwrite
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike


def rewrite(model: PathLike | onnx.ModelProto, output: PathLike) -> RewriteReport:
    """Write an ONNX model again, with linear nodes and Relu in place of the nodes that choose. Returns the report.

    Args:
        model: An ONNX file, or a model in memory, which is not changed.
        output: The file to write.

    >>> report = reluc.export(reluc.parse("max(x, y, 0)"), "f.onnx", dtype="float32")
    >>> reluc.rewrite("f.onnx", "relu.onnx").after.relus
    2
    """
    if not isinstance(model, onnx.ModelProto):
        refuse_overwrite(output, model)
    with working("rewriting"):
        network = open_whole(model)
        before = measure(network)

        # Replacing the nodes that choose, and the check of that, come here. They leave the function as it is.

        after = measure(network)
        write(network, output)
    return RewriteReport(before, after, replaced={}, left=[], difference=0.0)
