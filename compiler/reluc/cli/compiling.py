"""The commands compile, inspect and check."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import reluc
from reluc.cli.options import (
    AsJson,
    FileOptions,
    LawDomain,
    ModelOrSource,
    NetworkOptions,
    PropertyOutput,
    Source,
    SourceOptions,
    Vnnlib,
    parse_domain,
)
from reluc.cli.output import answer
from reluc.options import chosen_form
from reluc_models.io.suffixes import require_property_with
from reluc_runtime.base.errors import CheckFailed, Error
from reluc_runtime.base.progress import working

if TYPE_CHECKING:
    from reluc.checks.files import Check
    from reluc.cli.verifying import Written
    from reluc.report import Report
    from reluc.rewriting.rechecking import Recheck
    from reluc_runtime.base.box import Domain


def compile(
    *,
    source: Source,
    output: Annotated[str, Option("--output", "-o", help="The file to write: ONNX, or C if it ends in .c.")],
    file_options: FileOptions,
    network_options: NetworkOptions,
    tolerance: Annotated[float, Option(help="The error allowed, as a share of how much f varies.")] = 1e-4,
    vnnlib: Vnnlib = None,
    property_output: PropertyOutput = None,
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Compile an envelope to a checked ONNX or C file, and report its size."""
    from reluc_models.io.files import refuse_overwrite

    refuse_overwrite(output, source, vnnlib)
    if chosen_form(output, file_options.form) == "c" and vnnlib is not None:
        raise Error("--property makes a network for a verifier, which reads ONNX; end the output's name in .onnx")
    require_property_with(property_output, vnnlib)
    report: Report | Written
    with working("compiling"):
        if vnnlib is None:
            f = network_options.read(source, source_options)
            report = file_options.export(f, output, tolerance, network_options)
        else:
            from reluc.cli.verifying import PropertyJob
            from reluc_models.properties import property_to_write

            beside = property_to_write(output, property_output, source, vnnlib)
            job = PropertyJob(source, vnnlib, output, beside, tolerance, source_options, network_options, file_options)
            report = job.run()
    answer(report, report.to_json(), as_json)


def inspect(
    *,
    source: ModelOrSource,
    network_options: NetworkOptions,
    tradeoff: Annotated[bool, Option("--tradeoff", help="List the pieces and units that each --error leaves.")] = False,
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Report pieces, units, depth and size: counted in an ONNX file, or those that compiling would give."""
    from reluc_models.io.detection import is_onnx

    if tradeoff:
        if replace(network_options, domain=None, prune=False).are_given:
            raise Error("--tradeoff tries errors of its own; leave --error, --pieces, --depth and --no-optimize out")
        table = reluc.tradeoff(network_options.read(source, source_options), parse_domain(network_options.domain))
        answer(table, table.to_json(), as_json)
        return
    needs_compiling = network_options.are_given or source_options.change_the_function or source_options.select
    with working("inspecting"):
        if not needs_compiling and is_onnx(source):
            report = reluc.inspect(source)
        else:
            f = network_options.read(source, source_options)
            report = network_options.compile(f, parse_domain(network_options.domain)).report()
    answer(report, report.to_json(), as_json)


def check(
    *,
    source: Source,
    model: Annotated[str, Argument(help="The ONNX file to check.")],
    tolerance: Annotated[
        float | None,
        Option(help="The error allowed, as a share of each output's variation. Giving it forces a sample."),
    ] = None,
    domain: LawDomain = None,
    vnnlib: Annotated[str | None, Option("--property", help="The VNN-LIB property that is folded into MODEL.")] = None,
    property_output: PropertyOutput = None,
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Compare an ONNX file with its source: by its digests, or else on a sample. Exits with 1 if they differ."""
    from reluc_models.properties import property_beside

    require_property_with(property_output, vnnlib)
    if vnnlib is not None and domain is not None:
        raise Error("--property takes the domain from the property's input box; leave --domain out")
    properties = None if vnnlib is None else (vnnlib, property_beside(model, property_output))
    result: Check | Recheck
    try:
        with working("checking"):
            if domain is None and source_options.suit_rewriting and _is_rewritten(source, model, bool(properties)):
                from reluc.rewriting.rechecking import recheck

                result = recheck(source, model, tolerance, source_options.drop_softmax, properties)
            elif properties:
                from reluc.cli.verifying import check_exported

                result = check_exported(source, model, properties, tolerance, source_options)
            else:
                f = source_options.read(source, parse_domain(domain), lambda inputs: _domain_of(model, inputs))
                result = reluc.check(f, model, tolerance)
    except CheckFailed as failure:
        if as_json:
            answer("", {"ok": False, "reason": str(failure)}, as_json)
        raise
    fields = asdict(result) if as_json else {}  # Reading the figures takes a sample, even of an unchanged file.
    answer(f"ok: {result}", {"ok": True, **fields}, as_json)


def _is_rewritten(source: str, model: str, has_property: bool) -> bool:
    """Whether to check the file as a rewriting of the source. With a property, all that was not exported is one."""
    from reluc.rewriting.files import is_marked_as_rewritten
    from reluc_models.io.detection import is_onnx
    from reluc_models.io.files import reading
    from reluc_models.io.onnx.file import open_model, recorded

    if not is_onnx(source):
        return False
    with reading(model):
        opened = open_model(model)
        return is_marked_as_rewritten(opened) or (has_property and not recorded(opened))


def _domain_of(model: str, inputs: int) -> "Domain":
    """Where an ONNX file holds. A file with another count of inputs is left for the check to refuse."""
    loaded = reluc.load(model)
    return loaded.domain if loaded.inputs == inputs else None
