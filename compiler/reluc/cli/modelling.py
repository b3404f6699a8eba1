"""The commands fit and plot."""

from typing import Annotated

from typer import Argument, Option

import reluc
from reluc.cli import options as o
from reluc_models.io.files import refuse_overwrite
from reluc_models.names import positions
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.progress import working


def fit(
    data: Annotated[str, Argument(help="A table with a header, and an observation in each row.")],
    target: Annotated[str, Option(help="The column to predict.")],
    output: Annotated[str | None, Option("--output", "-o", help="The .json or .onnx file to write.")] = None,
    inputs: Annotated[
        list[str] | None, Option(help="The columns to predict from; by default all with numbers.")
    ] = None,
    pieces: Annotated[int | None, Option(help="By default, chosen by validation.")] = None,
    shape: Annotated[str, Option(help="convex, concave or difference.")] = "convex",
    smooth: Annotated[bool, Option("--smooth", help="Fit log-sum-exp.")] = False,
    increasing: Annotated[list[str] | None, Option(help="Inputs in which the model must not fall.")] = None,
    decreasing: Annotated[list[str] | None, Option(help="Inputs in which the model must not rise.")] = None,
    seed: int = 0,
    as_json: o.AsJson = False,
) -> None:
    """Fit an envelope to a table of data."""
    from reluc_models.io.tables.observations import read_observations

    if output:
        refuse_overwrite(output, data)
    with working("fitting"):
        X, y, names, target = read_observations(data, target, inputs)
        rising, falling = positions(names, increasing), positions(names, decreasing)
        if both := set(rising) & set(falling):
            raise Error(f"{show(names[min(both)])} is given as both increasing and decreasing")
        monotone = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
        f = reluc.fit(X, y, pieces, shape, smooth, seed, monotone=monotone).named(names, [target])
        if output and output.lower().endswith(".onnx"):
            reluc.export(f, output, "fast" if smooth else "relu")
        elif output:
            f.save(output)
    text = f"{'model':<16}{target} from {', '.join(names)}\n{f.record}"
    o.answer(text, {"inputs": names, "target": target, **vars(f.record)}, as_json)


def plot(
    sources: Annotated[list[str], Argument(help="One or more files or formulas, drawn side by side.")],
    output: Annotated[str, Option("--output", "-o", help="The .png, .svg or .pdf file to write.")],
    kind: Annotated[str | None, Option(help="line, cells, contours, error, surface, rate, tree or widths.")] = None,
    domain: Annotated[str | None, Option(help="The box to show: LO:HI, or LO:HI,LO:HI,...")] = None,
    target: Annotated[str | None, Option(help="A file or formula to compare with.")] = None,
    inputs: Annotated[list[str] | None, Option(help="The one or two inputs that vary.")] = None,
    at: Annotated[str | None, Option(help="The point through which to slice, as X0,X1,...")] = None,
    format: o.Format = None,
    combine: o.Combine = None,
    bound: o.Bound = None,
    select: o.Select = None,
    feasibility: o.Feasibility = False,
) -> None:
    """Draw envelopes, or their networks."""
    refuse_overwrite(output, *sources, target)
    try:
        point = at and [float(value) for value in at.split(",")]
    except ValueError:
        raise Error(f"--at must be numbers with commas between them; got {show(at)}") from None
    with working("drawing"):
        envelopes = [o.read(source, format, combine, bound, select, feasibility) for source in sources]
        axes = positions(envelopes[0].input_names, inputs) or None
        reluc.plot(envelopes, output, kind, o.parse_domain(domain), target and reluc.read(target), axes, point)
