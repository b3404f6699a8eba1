"""Writing a checked ONNX file."""

import json
from dataclasses import replace
from typing import Any

from reluc.forms.dense import dense_form
from reluc.forms.relu import relu_form
from reluc.inspection import stored_bytes
from reluc.network import Network
from reluc.pipeline import compile
from reluc.probes import probes
from reluc.report import Report
from reluc.rounding import rounding_bound
from reluc.verify import compare
from reluc_models.envelope import Envelope, precision_name
from reluc_models.files import PathLike
from reluc_runtime.arrays import positive
from reluc_runtime.errors import CheckFailed, Error, choose
from reluc_runtime.sessions import METADATA_VERSION, Model


def export(
    f: Envelope | Network,
    path: PathLike,
    form: str = "relu",
    dtype: Any = "float64",
    tolerance: float = 1e-4,
    domain: Any = None,
    **options: Any,
) -> Report:
    """Write `f` as ONNX and return its report. `options` are those of `compile`.

    The file runs against the float64 envelope before it takes its name. It is refused if its error, or the bound on
    its rounding, exceeds `tolerance` times the largest |f|.
    """
    choose("form", form, ("relu", "dense"))
    dtype, tolerance = precision_name(dtype), positive(tolerance, "tolerance")
    if isinstance(f, Network) and (options or domain is not None):
        raise Error(f"the network is already compiled; give {min(options, default='domain')} to compile instead")
    net = f if isinstance(f, Network) else compile(f, domain, **options)
    f = net.envelope
    graph = relu_form(net.trees, dtype) if form == "relu" else dense_form(net, dtype)
    report = replace(net.report(), form=form, dtype=dtype)
    metadata = {
        "version": METADATA_VERSION,
        "input_names": f.named_inputs,
        "output_names": f.named_outputs,
        "domain": report.domain,
        "widest": graph.widest,
    }
    with graph.staged(path, metadata) as (model, folder):
        point_sets = probes(f.program, net.domain, dtype)
        comparison = compare(Model(model.SerializeToString(), folder), f, point_sets)
        bound = rounding_bound(net.trees, comparison.points, dtype, net.domain if form == "dense" else None)
        remedy = 'export with dtype="float64"' if dtype == "float32" else "rescale the inputs"
        for finding, error in (("is off by", comparison.error), ("may round by", bound)):
            if worst := comparison.worst(error, tolerance):
                raise CheckFailed(
                    f"export refused: the {dtype} file {finding} {worst}; {remedy}, give a narrower domain, "
                    "drop huge losing pieces with prune=True, or raise the tolerance"
                )
        # Two digits, so that the last bits of one machine's arithmetic do not reach the file.
        report = replace(report, rounding_bound=float(f"{1.05 * bound.max():.2g}"))
        model.metadata_props[0].value = json.dumps(metadata | {"report": report.to_json()})
        size = stored_bytes(model)
    return replace(report, rounding_error=float(comparison.error.max()), file_size=size)
