"""The commands fit and plot."""

import functools
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, Option

import reluc
from reluc.cli.options import AsJson, SourceOptions, parse_domain
from reluc.cli.output import answer
from reluc_models.io.suffixes import PICTURES, chosen_suffix, suffix_of
from reluc_models.names import positions
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.progress import working

if TYPE_CHECKING:
    from reluc_runtime.base.box import Box


def fit(
    *,
    data: Annotated[str, Argument(help="A table with a header, and an observation in each row.")],
    target: Annotated[str, Option(help="The column to predict.")],
    output: Annotated[str | None, Option("--output", "-o", help="The .json, .onnx or table file to write.")] = None,
    inputs: Annotated[
        list[str] | None, Option(help="The columns to predict from; by default all with numbers.")
    ] = None,
    pieces: Annotated[int | None, Option(help="By default, chosen by validation.")] = None,
    shape: Annotated[str, Option(help="convex, concave or difference.")] = "convex",
    smooth: Annotated[bool, Option("--smooth", help="Fit log-sum-exp.")] = False,
    increasing: Annotated[list[str] | None, Option(help="Inputs in which the model must not fall.")] = None,
    decreasing: Annotated[list[str] | None, Option(help="Inputs in which the model must not rise.")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Fit an envelope to a table of data."""
    from reluc_models.io.files import refuse_overwrite
    from reluc_models.io.saving import require_names_kept
    from reluc_models.io.tables.observations import read_observations

    if output:
        _require_format_that_holds(output, shape, smooth)
        refuse_overwrite(output, data)
    with working("fitting"):
        from reluc_models.fitting.fit import Shape  # Loading scipy is part of the wait.

        X, y, input_names, target_name = read_observations(data, target, inputs)
        if output:
            require_names_kept(input_names, output)
        monotone = _directions(input_names, increasing, decreasing)
        f = reluc.fit(X, y, pieces, choose("shape", shape, get_args(Shape)), smooth, seed, monotone=monotone)
        f = f.named(input_names, [target_name])
        if output and suffix_of(output) == ".onnx":
            reluc.export(f, output, form="fast" if smooth else "relu")  # No ReLU network equals a log-sum-exp.
        elif output:
            f.save(output)
    text = f"{'model':<16}{target_name} from {', '.join(input_names)}\n{f.record}"
    answer(text, {"inputs": input_names, "target": target_name, **vars(f.record)}, as_json)


def _require_format_that_holds(output: str, shape: str, smooth: bool) -> None:
    """Asked before the fit, which may be long, and would be lost."""
    from reluc_models.io.saving import SUFFIXES, no_table_error

    if chosen_suffix(output, "a fitted model", [*SUFFIXES, ".onnx"]) in (".json", ".onnx"):
        return
    if smooth:
        raise no_table_error(output, "a smooth model")
    if shape == "difference":
        raise no_table_error(output, "a difference of two maxima")


def _directions(names: list[str], increasing: list[str] | None, decreasing: list[str] | None) -> dict[int, int]:
    """1 for each increasing input and -1 for each decreasing one, by position."""
    rising = positions(names, increasing)
    falling = positions(names, decreasing)
    if both := set(rising) & set(falling):
        raise Error(f"{show(names[min(both)])} is given as both increasing and decreasing")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)


def plot(
    *,
    sources: Annotated[list[str], Argument(help="One or more files or formulas, drawn side by side.")],
    output: Annotated[str, Option("--output", "-o", help="The .png, .svg or .pdf file to write.")],
    kind: Annotated[
        str | None, Option(help="line, cells, contours, error, surface, rate, tradeoff, tree or widths.")
    ] = None,
    domain: Annotated[str | None, Option(help="The box to show: LO:HI, or LO:HI,LO:HI,...")] = None,
    target: Annotated[str | None, Option(help="A file or formula to compare with.")] = None,
    inputs: Annotated[list[str] | None, Option(help="The one or two inputs that vary.")] = None,
    at: Annotated[str | None, Option(help="The point through which to slice, as X0,X1,...")] = None,
    source_options: SourceOptions,
) -> None:
    """Draw envelopes, or their networks."""
    from reluc_models.io.files import refuse_overwrite

    choose("the picture's suffix", suffix_of(output), PICTURES)
    refuse_overwrite(output, *sources, target)
    point = None if at is None else _parse_point(at)
    with working("drawing"):
        from reluc.plotting.figure import Kind  # Loading matplotlib is part of the wait.

        shown = functools.partial(_box_shown, domain, point)
        envelopes = [source_options.read(source, needed_on=shown) for source in sources]
        reluc.plot(
            envelopes,
            output,
            inputs=positions(envelopes[0].input_names, inputs) or None,
            at=point,
            domain=parse_domain(domain),
            target=SourceOptions().read(target, needed_on=shown) if target else None,
            kind=None if kind is None else choose("kind", kind, get_args(Kind)),
        )


def _box_shown(domain: str | None, point: list[float] | None, inputs: int) -> "Box":
    """A box around all that is drawn. The slice through `point` may pass outside --domain."""
    import numpy as np

    from reluc_runtime.base.box import Box

    box = Box.of(parse_domain(domain), inputs)
    if point is None or len(point) != inputs:
        return box
    return Box(np.fmin(box.lo, point), np.fmax(box.hi, point))


def _parse_point(text: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise Error(f"--at must be numbers with commas between them; got {show(text)}") from None
