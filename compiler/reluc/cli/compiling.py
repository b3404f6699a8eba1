"""The commands compile, inspect and check."""

import os
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, Option

import reluc
from reluc.cli.options import (
    AsJson,
    Gradient,
    LawDomain,
    ModelOrSource,
    NetworkOptions,
    Source,
    SourceOptions,
    Winner,
    parse_domain,
)
from reluc.cli.output import answer
from reluc.options import Form, Target, chosen_form
from reluc_models.io.suffixes import require_property_name, without_gzip
from reluc_runtime.base.errors import CheckFailed, Error, choose
from reluc_runtime.base.progress import working

if TYPE_CHECKING:
    from reluc.network import Network
    from reluc.report import Report
    from reluc_models.envelope import Envelope
    from reluc_runtime.base.box import Domain

MOST_DEFAULT_DENSE_WEIGHTS = 1 << 25


@dataclass(frozen=True)
class FileOptions:
    """What kind of file to write."""

    form: Annotated[
        str | None,
        Option(help="relu (the default) for any runtime, dense for verifiers, fast to serve, c for a .c file."),
    ] = None
    dtype: Annotated[str, Option(help="float64 or float32.")] = "float64"
    target: Annotated[str, Option(help="cpu or gpu, for the fast form.")] = "cpu"
    winner: Winner = False
    gradient: Gradient = False

    def export(self, f: "Envelope | Network", path: str, tolerance: float, network: NetworkOptions) -> "Report":
        from reluc_models.metadata import precision_name

        return reluc.export(
            f,
            path,
            domain=parse_domain(network.domain),
            form=chosen_form(path, self.form),
            target=choose("target", self.target, get_args(Target)),
            dtype=precision_name(self.dtype),
            tolerance=tolerance,
            winner=self.winner,
            gradient=self.gradient,
            optimize=network.optimize,
            prune=network.prune,
            depth=network.depth,
            error=network.error,
            pieces=network.pieces,
        )


def compile(
    *,
    source: Source,
    output: Annotated[str, Option("--output", "-o", help="The file to write: ONNX, or C if it ends in .c.")],
    file_options: FileOptions,
    network_options: NetworkOptions,
    tolerance: Annotated[float, Option(help="The error allowed, as a share of how much f varies.")] = 1e-4,
    vnnlib: Annotated[str | None, Option("--property", help="A VNN-LIB property to fold into the network.")] = None,
    property_output: Annotated[str | None, Option(help="The property to write; by default OUTPUT as .vnnlib.")] = None,
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Compile an envelope to a checked ONNX or C file, and report its size."""
    from reluc_models.io.files import refuse_overwrite, replacing

    refuse_overwrite(output, source, vnnlib)
    if chosen_form(output, file_options.form) == "c" and vnnlib is not None:
        raise Error("--property makes a network for a verifier, which reads ONNX; end the output's name in .onnx")
    if property_output and vnnlib is None:
        raise Error("--property-output needs --property, the property to fold into the network")
    if property_output:
        require_property_name(property_output)
    with working("compiling"):
        f = network_options.read(source, source_options)
        if vnnlib is None:
            report = file_options.export(f, output, tolerance, network_options)
        else:
            if network_options.domain is not None:
                raise Error("--property takes the domain from the property's input box; leave --domain out")
            if network_options.error is not None or network_options.pieces is not None:
                raise Error("a property proved of a pruned network need not hold; leave --error and --pieces out")
            property_output = property_output or os.path.splitext(without_gzip(output))[0] + ".vnnlib"
            refuse_overwrite(property_output, source, vnnlib, output)
            folded = reluc.read_property(vnnlib, f)
            net = network_options.compile(folded.envelope, folded.domain)
            file_options = replace(file_options, form=file_options.form or _form_for_verifier(net))
            with replacing(property_output) as draft:  # If the export fails, the old property stays too.
                draft.write_text(folded.text())
                report = file_options.export(net, output, tolerance, NetworkOptions())
    answer(report, report.to_json(), as_json)


def _form_for_verifier(net: "Network") -> Form:
    """A verifier reads the dense form if it can read any, so that is the default unless it is huge."""
    from reluc.network import dense_weights

    return "dense" if dense_weights(net) <= MOST_DEFAULT_DENSE_WEIGHTS else "relu"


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
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Compare an ONNX file with its source: by its digests, or else on a sample. Exits with 1 if they differ."""
    try:
        with working("checking"):
            f = source_options.read(source, parse_domain(domain), lambda inputs: _domain_of(model, inputs))
            result = reluc.check(f, model, tolerance)
    except CheckFailed as failure:
        if as_json:
            answer("", {"ok": False, "reason": str(failure)}, as_json)
        raise
    fields = asdict(result) if as_json else {}  # Reading the figures takes a sample, even of an unchanged file.
    answer(f"ok: {result}", {"ok": True, **fields}, as_json)


def _domain_of(model: str, inputs: int) -> "Domain":
    """Where an ONNX file holds. A file with another count of inputs is left for the check to refuse."""
    loaded = reluc.load(model)
    return loaded.domain if loaded.inputs == inputs else None
