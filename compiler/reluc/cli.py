"""The command line. Everything heavy is imported inside the commands, so that --help is quick."""

import json
import os
import sys
from typing import Annotated, Any

import typer

import reluc
from reluc_runtime.errors import CheckFailed, Error, one_line, show

app = typer.Typer(
    help="Compile max/min envelopes into exact ReLU networks, export them to ONNX and evaluate them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MOST_DEFAULT_DENSE_WEIGHTS = 1 << 25  # A property is for a verifier, which reads the dense form if it can read any.

Source = Annotated[str, typer.Argument(help="A file of pieces, or a formula such as 'max(x + 2*y, 0)'.")]
Format = Annotated[str | None, typer.Option(help="The source's format, if its content should not decide.")]
Domain = Annotated[
    str | None, typer.Option(help="Where the network must hold: LO:HI for all inputs, LO:HI,LO:HI,... or simplex.")
]
Optimize = Annotated[bool, typer.Option(help="--no-optimize gives the textbook network.")]
Tolerance = Annotated[float, typer.Option(help="The error allowed, as a share of the largest |f|.")]
Winner = Annotated[bool, typer.Option("--winner", help="Also give the winning piece.")]
Gradient = Annotated[bool, typer.Option("--gradient", help="Also give the gradient.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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


def print_report(report: Any, as_json: bool) -> None:
    print(json.dumps(report.to_json()) if as_json else printable(str(report)))


@app.command("compile")
def compile_command(
    source: Source,
    output: Annotated[str, typer.Option("--output", "-o", help="The ONNX file to write.")],
    form: Annotated[
        str | None, typer.Option(help="relu (the default) for any runtime, dense for verifiers, fast for serving.")
    ] = None,
    dtype: Annotated[str, typer.Option(help="float64 or float32.")] = "float64",
    target: Annotated[str, typer.Option(help="cpu or gpu, for the fast form.")] = "cpu",
    winner: Winner = False,
    gradient: Gradient = False,
    domain: Domain = None,
    optimize: Optimize = True,
    tolerance: Tolerance = 1e-4,
    vnnlib: Annotated[
        str | None, typer.Option("--property", help="A VNN-LIB property to fold into the network.")
    ] = None,
    property_output: Annotated[
        str | None, typer.Option(help="The property to write; by default OUTPUT's name, as .vnnlib.")
    ] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Compile an envelope to a checked ONNX file, and report its size and depth."""
    from reluc_models.files import refuse_overwrite

    refuse_overwrite(output, source, vnnlib)
    f = reluc.read(source, format)
    settings: dict[str, Any] = {
        "dtype": dtype,
        "target": target,
        "tolerance": tolerance,
        "winner": winner,
        "gradient": gradient,
    }
    options: dict[str, Any] = {"optimize": optimize}
    if vnnlib is None:
        report = reluc.export(f, output, form or "relu", domain=parse_domain(domain), **settings, **options)
    else:
        from reluc.forms.dense import dense_weights
        from reluc_models.files import replacing

        if domain is not None:
            raise Error("--property takes the domain from the property's input box; leave --domain out")
        property_output = property_output or os.path.splitext(output)[0] + ".vnnlib"
        refuse_overwrite(property_output, source, vnnlib, output)
        decision = reluc.read_property(vnnlib, f)
        net = reluc.compile(decision.envelope, decision.domain, **options)
        with replacing(property_output) as draft:
            draft.write_text(decision.text())
            form = form or ("dense" if dense_weights(net) <= MOST_DEFAULT_DENSE_WEIGHTS else "relu")
            report = reluc.export(net, output, form, **settings)
    print_report(report, as_json)


@app.command("run")
def run_command(
    model: Annotated[str, typer.Argument(help="An ONNX file, or anything that compile reads.")],
    points: Annotated[str, typer.Argument(help="A table with a point in each row.")],
    output: Annotated[str | None, typer.Option("--output", "-o", help="The file to write, if not stdout.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or webgpu, for an ONNX file.")] = "cpu",
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model at points, and write the values as CSV."""
    from reluc import scoring
    from reluc_models.files import refuse_overwrite, replacing
    from reluc_models.formats import is_onnx

    if is_onnx(model):
        function = reluc.load(model, device)
    elif device == "cpu":
        function = reluc.read(model, format)
    else:
        raise Error("--device needs an ONNX file; compile the source first")
    blocks, write = scoring.score(function, points), scoring.write_json if as_json else scoring.write_csv
    if output is None:
        write(blocks, sys.stdout.buffer)
    else:
        refuse_overwrite(output, model, points)
        with replacing(output) as draft, open(draft, "wb") as file:
            write(blocks, file)


@app.command("inspect")
def inspect_command(
    source: Annotated[str, typer.Argument(help="An ONNX file, or anything that compile reads.")],
    domain: Domain = None,
    optimize: Optimize = True,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Report pieces, units, depth and size: counted in an ONNX file, or those that compiling would give."""
    from reluc_models.formats import is_onnx

    if is_onnx(source) and domain is None and optimize:
        print_report(reluc.inspect(source), as_json)
    else:
        print_report(reluc.compile(reluc.read(source, format), parse_domain(domain), optimize).report(), as_json)


@app.command("check")
def check_command(
    source: Source,
    model: Annotated[str, typer.Argument(help="The ONNX file to check.")],
    tolerance: Tolerance = 1e-4,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Run an ONNX file against its source. Exits with 1 if they differ."""
    try:
        result = reluc.check(reluc.read(source, format), model, tolerance)
    except CheckFailed as failure:
        if as_json:
            print(json.dumps({"ok": False, "reason": str(failure)}))
        raise
    print(json.dumps({"ok": True, **vars(result)}) if as_json else f"ok: {result}")


@app.command("fit")
def fit_command(
    data: Annotated[str, typer.Argument(help="A table with a header, and an observation in each row.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    output: Annotated[str | None, typer.Option("--output", "-o", help="The .json or .onnx file to write.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option(help="The columns to predict from; by default all with numbers.")
    ] = None,
    pieces: Annotated[int | None, typer.Option(help="By default, chosen by validation.")] = None,
    shape: Annotated[str, typer.Option(help="convex, concave or difference.")] = "convex",
    smooth: Annotated[bool, typer.Option("--smooth", help="Fit log-sum-exp.")] = False,
    increasing: Annotated[list[str] | None, typer.Option(help="Inputs in which the model must not fall.")] = None,
    decreasing: Annotated[list[str] | None, typer.Option(help="Inputs in which the model must not rise.")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Fit an envelope to a table of data."""
    from reluc_models.files import refuse_overwrite
    from reluc_models.formats.observations import positions, read_observations

    if output:
        refuse_overwrite(output, data)
    X, y, names, target = read_observations(data, target, inputs)
    monotone = dict.fromkeys(positions(names, increasing), 1) | dict.fromkeys(positions(names, decreasing), -1)
    f = reluc.fit(X, y, pieces, shape, smooth, seed, monotone=monotone).named(names, [target])
    if output and output.lower().endswith(".onnx"):
        reluc.export(f, output, "fast" if smooth else "relu")
    elif output:
        f.save(output)
    text = f"{'model':<16}{target} from {', '.join(names)}\n{f.record}"
    print(json.dumps({"inputs": names, "target": target, **vars(f.record)}) if as_json else printable(text))


@app.command("plot")
def plot_command(
    sources: Annotated[list[str], typer.Argument(help="One or more files or formulas, drawn side by side.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The .png, .svg or .pdf file to write.")],
    kind: Annotated[
        str | None, typer.Option(help="line, cells, contours, error, surface, rate, tree or widths.")
    ] = None,
    domain: Annotated[str | None, typer.Option(help="The box to show: LO:HI, or LO:HI,LO:HI,...")] = None,
    target: Annotated[str | None, typer.Option(help="A file or formula to compare with.")] = None,
    inputs: Annotated[list[str] | None, typer.Option(help="The one or two inputs that vary.")] = None,
    at: Annotated[str | None, typer.Option(help="The point through which to slice, as X0,X1,...")] = None,
    format: Format = None,
) -> None:
    """Draw envelopes, or their networks."""
    from reluc_models.files import refuse_overwrite
    from reluc_models.formats.observations import positions

    refuse_overwrite(output, *sources, target)
    envelopes = [reluc.read(source, format) for source in sources]
    try:
        point = at and [float(value) for value in at.split(",")]
    except ValueError:
        raise Error(f"--at must be numbers with commas between them; got {show(at)}") from None
    axes = positions(envelopes[0].input_names, inputs) or None
    reluc.plot(envelopes, output, kind, parse_domain(domain), target and reluc.read(target), axes, point)


def main() -> None:
    try:
        try:
            app(prog_name="reluc")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
    except (Error, MemoryError, OSError) as cause:
        message = str(cause) if isinstance(cause, Error) else one_line(cause) or "out of memory"
        print(f"error: {printable(message).replace(chr(10), ' ')}", file=sys.stderr)
        sys.exit(1 if isinstance(cause, CheckFailed) else 2)
