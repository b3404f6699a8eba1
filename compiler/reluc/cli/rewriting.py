"""The command rewrite."""

from typing import Annotated

from typer import Argument, Option

import reluc
from reluc.cli.options import AsJson
from reluc.cli.output import answer


def rewrite(
    *,
    model: Annotated[str, Argument(help="The ONNX file to rewrite.")],
    output: Annotated[str, Option("--output", "-o", help="The ONNX file to write.")],
    as_json: AsJson = False,
) -> None:
    """Replace an ONNX model's pools, maxima and clips with linear nodes and Relu, and keep the rest."""
    report = reluc.rewrite(model, output)
    answer(report, report.to_json(), as_json)
