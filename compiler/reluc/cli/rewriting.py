"""The command rewrite."""

from typing import Annotated

from typer import Argument, Option

import reluc
from reluc.cli.options import AsJson, DropSoftmax, PropertyOutput, Vnnlib
from reluc.cli.output import answer


def rewrite(
    *,
    model: Annotated[str, Argument(help="The ONNX file to rewrite.")],
    output: Annotated[str, Option("--output", "-o", help="The ONNX file to write.")],
    vnnlib: Vnnlib = None,
    property_output: PropertyOutput = None,
    drop_softmax: DropSoftmax = False,
    as_json: AsJson = False,
) -> None:
    """Replace an ONNX model's pools, maxima and clips with linear nodes and Relu, and keep the rest."""
    report = reluc.rewrite(model, output, vnnlib, property_output=property_output, drop_softmax=drop_softmax)
    answer(report, report.to_json(), as_json)
