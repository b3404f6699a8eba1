"""The commands compile, inspect and check."""

import os
from typing import Annotated, Any

from typer import Argument, Option

import reluc
from reluc.cli import options as o
from reluc_models.io.files import refuse_overwrite, replacing
from reluc_runtime.base.errors import CheckFailed, Error
from reluc_runtime.base.progress import working

MOST_DEFAULT_DENSE_WEIGHTS = 1 << 25  # A property is for a verifier, which reads the dense form if it can read any.


def compile(
    source: o.Source,
    output: Annotated[str, Option("--output", "-o", help="The ONNX file to write.")],
    form: Annotated[
        str | None, Option(help="relu (the default) for any runtime, dense for verifiers, fast to serve.")
    ] = None,
    dtype: Annotated[str, Option(help="float64 or float32.")] = "float64",
    target: Annotated[str, Option(help="cpu or gpu, for the fast form.")] = "cpu",
    winner: o.Winner = False,
    gradient: o.Gradient = False,
    domain: o.Domain = None,
    optimize: o.Optimize = True,
    prune: o.Prune = False,
    depth: o.Depth = None,
    tolerance: Annotated[float, Option(help="The error allowed, as a share of the largest |f|.")] = 1e-4,
    vnnlib: Annotated[str | None, Option("--property", help="A VNN-LIB property to fold into the network.")] = None,
    property_output: Annotated[str | None, Option(help="The property to write; by default OUTPUT as .vnnlib.")] = None,
    format: o.Format = None,
    combine: o.Combine = None,
    bound: o.Bound = None,
    select: o.Select = None,
    feasibility: o.Feasibility = False,
    as_json: o.AsJson = False,
) -> None:
    """Compile an envelope to a checked ONNX file, and report its size and depth."""
    settings = {"dtype": dtype, "target": target, "tolerance": tolerance, "winner": winner, "gradient": gradient}
    choices: dict[str, Any] = {"optimize": optimize, "prune": prune, "depth": depth}
    refuse_overwrite(output, source, vnnlib)
    with working("compiling"):
        f = o.read(source, format, combine, bound, select, feasibility)
        if vnnlib is None:
            report = reluc.export(f, output, form or "relu", domain=o.parse_domain(domain), **settings, **choices)
        else:
            from reluc.backends.dense import dense_weights

            if domain is not None:
                raise Error("--property takes the domain from the property's input box; leave --domain out")
            property_output = property_output or os.path.splitext(output)[0] + ".vnnlib"
            refuse_overwrite(property_output, source, vnnlib, output)
            decision = reluc.read_property(vnnlib, f)
            net = reluc.compile(decision.envelope, decision.domain, **choices)
            form = form or ("dense" if dense_weights(net) <= MOST_DEFAULT_DENSE_WEIGHTS else "relu")
            with replacing(property_output) as draft:
                draft.write_text(decision.text())
                report = reluc.export(net, output, form, **settings)
    o.answer(report, report.to_json(), as_json)


def inspect(
    source: o.ModelOrSource,
    domain: o.Domain = None,
    optimize: o.Optimize = True,
    prune: o.Prune = False,
    depth: o.Depth = None,
    format: o.Format = None,
    combine: o.Combine = None,
    bound: o.Bound = None,
    select: o.Select = None,
    feasibility: o.Feasibility = False,
    as_json: o.AsJson = False,
) -> None:
    """Report pieces, units, depth and size: counted in an ONNX file, or those that compiling would give."""
    from reluc_models.io.detection import is_onnx

    with working("inspecting"):
        as_it_is = optimize and not (domain or prune or combine or select or feasibility) and depth is bound is None
        if as_it_is and is_onnx(source):
            report = reluc.inspect(source)
        else:
            f = o.read(source, format, combine, bound, select, feasibility)
            report = reluc.compile(f, o.parse_domain(domain), optimize, prune, depth).report()
    o.answer(report, report.to_json(), as_json)


def check(
    source: o.Source,
    model: Annotated[str, Argument(help="The ONNX file to check.")],
    tolerance: Annotated[
        float | None,
        Option(help="The error allowed, as a share of the largest |f|. By default 1e-4, and less at a witness."),
    ] = None,
    format: o.Format = None,
    combine: o.Combine = None,
    bound: o.Bound = None,
    select: o.Select = None,
    feasibility: o.Feasibility = False,
    as_json: o.AsJson = False,
) -> None:
    """Run an ONNX file against its source. Exits with 1 if they differ."""
    try:
        with working("checking"):
            result = reluc.check(o.read(source, format, combine, bound, select, feasibility), model, tolerance)
    except CheckFailed as failure:
        if as_json:
            o.answer("", {"ok": False, "reason": str(failure)}, as_json)
        raise
    o.answer(f"ok: {result}", {"ok": True, **vars(result)}, as_json)
