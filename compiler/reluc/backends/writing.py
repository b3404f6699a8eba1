"""Giving an ONNX graph its metadata, its check and its name on disk."""

from dataclasses import replace
from typing import Any

from reluc.backends.builder import Graph
from reluc.checks.compare import compare
from reluc.checks.probes import probes
from reluc.checks.rounding import rounding_bound
from reluc.network import Network
from reluc.report import Report
from reluc.source import Source
from reluc_runtime.base.errors import CheckFailed
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike
from reluc_runtime.sessions import METADATA_VERSION, Model


def write_checked(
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
