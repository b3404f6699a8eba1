"""From an envelope to a checked network."""

from dataclasses import replace
from typing import Any

import numpy as np

from reluc.backends.builder import Graph
from reluc.backends.dense import dense_form
from reluc.backends.fast import fast_form
from reluc.backends.relu import relu_form
from reluc.checks.bounds import depth_bound, unit_bound
from reluc.checks.compare import compare
from reluc.checks.probes import probes
from reluc.checks.rounding import rounding_bound
from reluc.lower.layers import lower
from reluc.lower.schedule import lifetimes
from reluc.lower.trees import Trees, plant
from reluc.network import Network
from reluc.report import Report, describe
from reluc.source import Source
from reluc_models.envelope import Envelope
from reluc_models.io.files import PathLike
from reluc_models.ir.simplify import simplify
from reluc_models.metadata import precision_name
from reluc_runtime.base.arguments import positive, whole
from reluc_runtime.base.errors import CheckFailed, Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.sessions import METADATA_VERSION, Model
from reluc_runtime.staged.ops import Want

MOST_SPARE = 4096
SHALLOW_TOLERANCE = 1e-6


def compile(
    f: Envelope, domain: Any = None, optimize: bool = True, prune: bool = False, depth: int | None = None
) -> Network:
    """The ReLU network that equals `f`: everywhere, or only on `domain`, which saves units.

    `prune` drops the pieces that never win. `depth` is the most hidden layers to use: more than the tree's save units,
    and with few inputs fewer can be had for more units. `optimize=False` gives the textbook network, with
    3(2^L - 1) units for m pieces and L = ceil(log2 m).
    """
    source, textbook = Source.of(f, domain, prune), not optimize
    if f.program.tau.any():
        raise Error(
            'a log-sum-exp is curved, so no ReLU network equals it. Export it with form="fast", or compile the '
            "envelope from before smoothing, or a reluc.approximate of this one"
        )
    with working("compiling"):
        program, box = source.program if textbook else simplify(source.program), source.domain
        deepest, spare, shallow = depth_bound(source.program), 0, False
        if depth is not None:
            from reluc.lower.shallow import depth_of, flattened

            if textbook:
                raise Error("the textbook network has a fixed depth; give either optimize=False or depth")
            deepest, spare = depth, whole(depth, "depth", 0) - depth_of(program)
            if shallow := spare < 0:
                program = flattened(program, box, depth)

        def build(trees: Trees) -> Network:
            life = lifetimes(trees, textbook)
            return Network(
                source, trees, lower(trees, life, box, textbook), unit_bound(program, trees, life, textbook), deepest
            )

        trees = plant(program, box, pad=textbook, spare=None if textbook else int(np.clip(spare, 0, MOST_SPARE)))
        net = build(trees)
        if 0 < trees.chained <= 2 * f.inputs * trees.depth:  # Chains keep x longer, which may cost more than they save.
            shorter = [build(plant(program, box, spare=less)) for less in (None, 0, 1) if less is None or less < spare]
            net = min([*shorter, net], key=lambda candidate: candidate.units)
        if net.units > net.unit_bound or net.depth > net.depth_bound:
            raise CheckFailed(
                f"{net} is past its bounds of {net.unit_bound} and {net.depth_bound}; this is a bug in reluc"
            )
        if shallow:  # Its faces come from a hull in floating point, and its terms cancel.
            comparison = compare(net, f, probes(program, box, "float64"))
            if worst := comparison.worst(comparison.error, SHALLOW_TOLERANCE):
                raise CheckFailed(
                    f"at depth {depth}, rounding puts the network off by {worst}; prune it on a domain, or go deeper"
                )
    return net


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
