"""The command run."""

import contextlib
import sys
from typing import Annotated

from typer import Argument, Option

import reluc
from reluc.cli import options as o
from reluc_models.io.files import refuse_overwrite, replacing
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import working


def run(
    model: o.ModelOrSource,
    points: Annotated[str, Argument(help="A table with a point in each row. Its columns are matched by name.")],
    output: Annotated[str | None, Option("--output", "-o", help="The file to write, if not stdout.")] = None,
    winner: o.Winner = False,
    action: Annotated[bool, Option("--action", help="Also give the winning piece's action.")] = False,
    gradient: o.Gradient = False,
    device: Annotated[str, Option(help="cpu, cuda or webgpu, for an ONNX file.")] = "cpu",
    format: o.Format = None,
    combine: o.Combine = None,
    bound: o.Bound = None,
    select: o.Select = None,
    feasibility: o.Feasibility = False,
    as_json: o.AsJson = False,
) -> None:
    """Evaluate a model at points, and write the results as CSV."""
    from reluc.cli import scoring
    from reluc_models.io.detection import is_onnx

    with contextlib.ExitStack() as stack:
        if output or not sys.stdout.isatty():  # On one terminal, the rows and the progress line would mix.
            stack.enter_context(working("scoring"))
        if is_onnx(model) and not combine and bound is None and not feasibility:
            function = reluc.load(model, device)
        elif device == "cpu":
            function, select = o.read(model, format, combine, bound, select, feasibility), None
        else:
            raise Error("--device needs an ONNX file; compile the source first")
        blocks = scoring.score(function, points, select, winner, action, gradient)
        if output:
            refuse_overwrite(output, model, points)
        file = stack.enter_context(open(stack.enter_context(replacing(output)), "wb")) if output else sys.stdout.buffer
        (scoring.write_json if as_json else scoring.write_csv)(blocks, file)
