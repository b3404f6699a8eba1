"""The two ways through the compiler: `compile`, to a checked network, and `export`, to a checked file.

docs/internals.md follows one envelope through every stage.
"""

from dataclasses import replace
from typing import SupportsIndex, get_args

from reluc.backends.builder import Graph
from reluc.backends.c.writing import write_c
from reluc.backends.dense import dense_form
from reluc.backends.fast import fast_form
from reluc.backends.relu import relu_form
from reluc.backends.writing import write_checked
from reluc.checks.bounds import depth_bound, unit_bound
from reluc.checks.contents import Contents
from reluc.checks.networks import require_accurate, require_within_bounds
from reluc.lower.layers import assemble
from reluc.lower.pair import pair, pair_by_halving
from reluc.lower.schedule import schedule
from reluc.lower.search import fewest_units
from reluc.network import Network
from reluc.options import Form, Target, chosen_form
from reluc.report import Report, describe
from reluc.source import Source, require_envelope
from reluc_models.envelope import Envelope
from reluc_models.ir.analysis import levels
from reluc_models.ir.few_steps import in_few_steps
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_models.metadata import precision_name
from reluc_models.thinning.ranges import ErrorLike
from reluc_runtime.base.arguments import positive, whole
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike, PrecisionLike
from reluc_runtime.staged.ops import Want

MOST_SPARE = 4096  # No chain is ever this long, and `depth=10**30` has to fit in an int64.


def compile(
    f: Envelope,
    domain: Domain = None,
    optimize: bool = True,
    prune: bool = False,
    depth: SupportsIndex | None = None,
    *,
    error: ErrorLike | None = None,
    pieces: SupportsIndex | None = None,
) -> Network:
    """The ReLU network that equals an envelope.

    Args:
        f: The envelope.
        domain: Where the network must be right: (lo, hi), each a number or d of them, or "simplex". It saves units.
            By default that is everywhere, or the envelope's own domain if it has one.
        optimize: False gives the textbook network, which has 3(2^L - 1) units for m pieces and L = ceil(log2 m).
        prune: Whether to drop the pieces that never win on the domain.
        depth: The most hidden layers to use. More layers save units. With few inputs, fewer can be had for more units.
        error, pieces: Prune further, as `f.prune` does: to this error, or to so many pieces. The network then equals
            the pruned envelope, and its `error_bound` says how far that is from `f`.

    >>> f = reluc.parse("max(x, y, 1 - x, -y)")
    >>> reluc.compile(f), reluc.compile(f, domain=(-1, 1))
    (<Network: 7 units, depth 2>, <Network: 5 units, depth 2>)
    """
    depth = _checked_depth(require_envelope(f), optimize, depth)
    source = Source.of(f, domain, prune, error, pieces)
    box = source.domain
    with working("compiling"):
        simple = simplify(source.program) if optimize else source.program
        program, spare = _within_depth(simple, box, depth)
        is_shallow = program is not simple  # Only the shallow form rewrites the program.
        if is_shallow:
            source = _shallow_source(source, simple)
        most_units = unit_bound(program, optimize, spare)
        most_layers = depth_bound(source.program) if depth is None else depth

        def lower(spare: int | None) -> Network:
            trees = pair(program, box, optimize, spare)
            layers = assemble(schedule(trees, optimize), box, optimize)
            return Network(source, program, trees, layers, most_units, most_layers, optimize, is_shallow)

        net = fewest_units(lower, spare)
        require_within_bounds(net)
        if is_shallow:
            require_accurate(net)
    return net


def _checked_depth(f: Envelope, optimize: bool, depth: SupportsIndex | None) -> int | None:
    """Refuse what no network can meet."""
    if f.program.tau.any():
        raise Error(
            'a log-sum-exp is curved, so no ReLU network equals it. Export it with form="fast", or compile the '
            "envelope from before smoothing, or a reluc.approximate of this one"
        )
    if depth is not None and not optimize:
        raise Error("the textbook network has a fixed depth; give either optimize=False or depth")
    return None if depth is None else whole(depth, "depth", 0)


def _within_depth(program: Program, box: Box, depth: int | None) -> tuple[Program, int]:
    """The program, made shallower if it has to be; and the spare layers that its chains may take."""
    if depth is None:
        return program, 0
    spare = depth - int(levels(program).max())
    if spare >= 0:
        return program, min(spare, MOST_SPARE)
    from reluc.lower.shallow import make_shallow  # It loads scipy's convex hulls, which takes a while.

    return make_shallow(program, box, depth), 0


def _shallow_source(source: Source, program: Program) -> Source:
    """The source of a network that was made shallow from `program`, which may have been pruned on the way."""
    from reluc.lower.shallow import prunes_first

    return replace(source, holds_everywhere=False) if prunes_first(program) else source


def export(
    f: Envelope | Network,
    path: PathLike,
    form: Form | None = None,
    dtype: PrecisionLike = "float64",
    target: Target = "cpu",
    tolerance: float = 1e-4,
    domain: Domain = None,
    *,
    winner: bool = False,
    gradient: bool = False,
    optimize: bool = True,
    prune: bool = False,
    depth: SupportsIndex | None = None,
    error: ErrorLike | None = None,
    pieces: SupportsIndex | None = None,
) -> Report:
    """Write an ONNX file, or C source with its header. Returns the report.

    An ONNX file maps `x`, of shape (N, inputs), to `y`, of shape (N, outputs). For C, `law.c` defines `law(x, y)`,
    which takes one point.

    The file runs against the float64 envelope before it takes its name. If it fails, any old file stays as it was.
    Running C takes a C compiler, and the report says if there was none.

    Args:
        f: An envelope, or a network that is already compiled.
        path: The file to write.
        form: "relu" for any runtime, "dense" for verifiers, "fast" to serve, or "c" to embed. By default it is "c"
            if the path ends in .c, and otherwise "relu".
        dtype: The file's type: "float64" or "float32".
        target: What the `fast` form is tuned for: "cpu" or "gpu".
        tolerance: What the ReLUs may add to the type's own rounding, as a share of how much each output varies.
            docs/rounding.md says how that is measured.
        winner: Whether a `fast` or `c` file also gives the winning piece of each output.
        gradient: Whether a `fast` or `c` file also gives the gradient, of shape (outputs, inputs) at each point.
        domain, optimize, prune, depth, error, pieces: As for `compile`.

    >>> reluc.export(reluc.parse("max(x, y, 0)"), "f.onnx", dtype="float32").depth
    2
    """
    form = chosen_form(path, form)
    target = choose("target", target, get_args(Target))
    precision = precision_name(dtype)
    tolerance = positive(tolerance, "tolerance")
    if isinstance(f, Network):
        _refuse_given(depth=depth is not None, optimize=not optimize, prune=prune, domain=domain is not None)
        _refuse_given(error=error is not None, pieces=pieces is not None)

    if form == "c" and target == "gpu":
        raise Error('the c form runs on a CPU; leave target out, or use form="fast"')
    if form in ("fast", "c"):
        if depth is not None:
            raise Error(f'the {form} form has no layers, so it takes no depth; use form="relu" or "dense"')
        source = f.source if isinstance(f, Network) else Source.of(f, domain, prune, error, pieces)
        want = Want(winner, gradient)
        program = in_few_steps(simplify(source.program), keeps_winners=not want.only_values)
        if form == "c":
            return write_c(program, path, source, precision, want, tolerance)
        graph = fast_form(program, source, precision, target, want)
        return write_checked(graph, path, source, _of_file(describe(source), form, graph), tolerance, Contents(program))

    if winner or gradient:
        raise Error('winner and gradient outputs need form="fast" or "c"; a ReLU network has only its values')
    net = f if isinstance(f, Network) else compile(f, domain, optimize, prune, depth, error=error, pieces=pieces)
    source = net.source
    report = net.report()
    if form == "relu":
        trees = pair_by_halving(net.program, net.domain) if net.optimize else net.trees
        contents = Contents(trees.program, trees, net.is_shallow)
        del net  # This file needs neither its layers nor its trees, which are much of a large export's memory.
        graph = relu_form(trees, precision, source.guard)
    else:
        contents = Contents(net.trees.program, net.trees, net.is_shallow, layers=net)
        graph = dense_form(net, precision)
    return write_checked(graph, path, source, _of_file(report, form, graph), tolerance, contents)


def _of_file(report: Report, form: Form, graph: Graph) -> Report:
    """The report, with the file's form and what the file does outside its domain."""
    report = replace(report, form=form)
    if report.domain is None:
        return report
    if form == "dense":  # Its layers carry x relative to the sides, and a verifier could not read a guard.
        return replace(report, outside="wrong")
    return replace(report, outside="nan" if graph.is_guarded else "right")


def _refuse_given(**is_given: bool) -> None:
    for option, given in is_given.items():
        if given:
            raise Error(f"the network is already compiled; give {option} to compile instead")
