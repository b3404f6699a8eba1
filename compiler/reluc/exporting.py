"""Writing a checked ONNX file."""

from dataclasses import replace
from typing import Any

from reluc.forms.dense import dense_form
from reluc.forms.fast import fast_form
from reluc.forms.graph import Graph
from reluc.forms.relu import relu_form
from reluc.network import Network
from reluc.pipeline import compile
from reluc.probes import probes
from reluc.report import Report, describe
from reluc.rounding import rounding_bound
from reluc.source import Source
from reluc.verify import compare
from reluc_models.envelope import Envelope
from reluc_models.io.files import PathLike
from reluc_models.metadata import precision_name
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.sessions import METADATA_VERSION, Model
from reluc_runtime.staged.ops import Want


def export(
    f: Envelope | Network,
    path: PathLike,
    form: str = "relu",
    dtype: Any = "float64",
    target: str = "cpu",
    tolerance: float = 1e-4,
    domain: Any = None,
    *,
    winner: bool = False,
    gradient: bool = False,
    **options: Any,
) -> Report:
    """Write `f` as ONNX and return its report. `options` are those of `compile`.

    The file runs against the float64 envelope before it takes its name. It is refused if its error, or the bound on
    its rounding, exceeds `tolerance` times the largest |f|. The `fast` form alone is tuned for a `target`, and can add
    `winner` and `gradient` outputs.
    """
    choose("form", form, ("relu", "dense", "fast"))
    choose("target", target, ("cpu", "gpu"))
    dtype, tolerance = precision_name(dtype), positive(tolerance, "tolerance")
    if unknown := set(options) - {"optimize", "prune", "depth"}:
        raise Error(f"export has no option {min(unknown)!r}")
    if isinstance(f, Network) and (options or domain is not None):
        raise Error(f"the network is already compiled; give {min(options, default='domain')} to compile instead")
    if form == "fast":
        if options.get("depth") is not None:
            raise Error('the fast form has no layers, so it takes no depth; use form="relu" or "dense"')
        source = f.source if isinstance(f, Network) else Source.of(f, domain, options.get("prune", False))
        graph = fast_form(source.program, source.domain, dtype, target, Want(winner, gradient))
        return _write(graph, path, source, replace(describe(source), form=form), tolerance)
    if winner or gradient:
        raise Error('winner and gradient outputs need form="fast"; a ReLU network has only its values')
    net = f if isinstance(f, Network) else compile(f, domain, **options)
    graph = relu_form(net.trees, dtype) if form == "relu" else dense_form(net, dtype)
    return _write(graph, path, net.source, replace(net.report(), form=form), tolerance, net)


def _write(
    graph: Graph, path: PathLike, source: Source, report: Report, tolerance: float, net: Network | None = None
) -> Report:
    f, box, dtype = source.envelope, source.domain, graph.dtype.name
    metadata = {
        "version": METADATA_VERSION,
        "input_names": f.named_inputs,
        "output_names": f.named_outputs,
        "domain": report.domain,
        "actions": f.actions if any(output.name == "winner" for output in graph.outputs) else None,
        "error": f.error and f.error.to_json(),
        "widest": graph.widest,
    }
    seen = 0.0

    def check(model: Model) -> dict[str, Any]:
        nonlocal report, seen
        comparison = compare(model, f, probes(f.program, box, dtype))
        findings, seen = {"is off by": comparison.error}, float(comparison.error.max())
        if net:
            shifted = box.near_sides() if report.form == "dense" else None
            findings["may round by"] = bound = rounding_bound(net.trees, comparison.points, dtype, shifted)
            # Two digits, so that the last bits of one machine's arithmetic do not reach the file.
            report = replace(report, rounding_bound=float(f"{1.05 * bound.max():.2g}"))
        for finding, error in findings.items():
            if worst := comparison.worst(error, tolerance):
                remedy = 'export with dtype="float64"' if dtype == "float32" else "rescale the inputs"
                raise CheckFailed(
                    f"export refused: the {dtype} file {finding} {worst}; {remedy}, give a narrower domain, "
                    "drop huge losing pieces with prune=True, or raise the tolerance"
                )
        return {"report": report.to_json()}

    with working("checking the file"):
        size = graph.write(path, metadata, check)
    return replace(report, dtype=dtype, rounding_error=seen, file_size=size)
