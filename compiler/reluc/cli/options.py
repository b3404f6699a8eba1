"""The options that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import reluc
from reluc_runtime.base.errors import Error, show

Source = Annotated[str, Argument(help="A file of pieces, cuts, a policy, a law or a network; or a formula.")]
ModelOrSource = Annotated[str, Argument(help="An ONNX file, or anything that compile reads.")]
Format = Annotated[str | None, Option(help="The source's format, if its content should not decide.")]
Combine = Annotated[str | None, Option(help="max for a minimising model's cuts, min for a maximising one's.")]
Bound = Annotated[float | None, Option(help="One more, constant, piece: the model's bound on the cost-to-go.")]
Select = Annotated[list[str] | None, Option(help="The outputs to keep, by name. Repeat it, or use commas.")]
Feasibility = Annotated[bool, Option("--feasibility", help="Add to a law an output that is positive outside it.")]
Domain = Annotated[str | None, Option(help="Where it must hold: LO:HI for all inputs, LO:HI,LO:HI,... or simplex.")]
Optimize = Annotated[bool, Option(help="--no-optimize gives the textbook network.")]
Prune = Annotated[bool, Option("--prune", help="Drop the pieces that never win.")]
Depth = Annotated[int | None, Option(help="The most hidden layers to use.")]
Winner = Annotated[bool, Option("--winner", help="Also give the winning piece, and a policy's action.")]
Gradient = Annotated[bool, Option("--gradient", help="Also give the gradient.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def read(
    source: str,
    format: str | None,
    combine: str | None,
    bound: float | None,
    select: list[str] | None,
    feasibility: bool,
) -> Any:
    from reluc_models.names import positions

    f = reluc.read(source, format, combine, bound, feasibility=feasibility)
    return f[positions(f.output_names, select)] if select else f


def parse_domain(text: str | None) -> Any:
    if text is None or text == "simplex":
        return text
    try:
        sides = [side.split(":") for side in text.split(",")] if ":" in text else [text.split(",")]
        return tuple(zip(*[(float(lo or "-inf"), float(hi or "inf")) for lo, hi in sides]))
    except ValueError:
        raise Error(f"--domain must be LO:HI, LO:HI,LO:HI,... or simplex; got {show(text)}") from None


def printable(text: str) -> str:
    """Text in which a name from a user's file cannot act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def answer(text: object, data: Any, as_json: bool) -> None:
    print(json.dumps(data) if as_json else printable(str(text)))
