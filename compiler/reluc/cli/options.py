"""The options that several commands share. Those that belong together are a *group*: the fields of one dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Annotated, TypeAlias, get_args

from typer import Argument, Option

import reluc
from reluc.options import Target, chosen_form
from reluc_models.io.words import Combine, Format
from reluc_models.names import positions
from reluc_runtime.base.errors import Error, choose, show

if TYPE_CHECKING:
    from reluc.network import Network
    from reluc.report import Report
    from reluc_models.envelope import Envelope
    from reluc_runtime.base.box import Box, Domain

NeededOn: TypeAlias = Callable[[int], "Domain"]

Source = Annotated[str, Argument(help="A file of pieces, cuts, a policy, a law or a network; or a formula.")]
ModelOrSource = Annotated[str, Argument(help="An ONNX file, or anything that compile reads.")]
Winner = Annotated[bool, Option("--winner", help="Also give the winning piece, and a policy's action.")]
Gradient = Annotated[bool, Option("--gradient", help="Also give the gradient.")]
LawDomain = Annotated[
    str | None, Option("--domain", help="For a law, the box to read it on: LO:HI, or LO:HI,LO:HI,...")
]
DropSoftmax = Annotated[bool, Option("--drop-softmax", help="Drop an ONNX model's final Softmax or LogSoftmax.")]
Vnnlib = Annotated[str | None, Option("--property", help="A VNN-LIB property to fold into the network.")]
PropertyOutput = Annotated[str | None, Option(help="The one-clause property; by default the ONNX output as .vnnlib.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class SourceOptions:
    """How to read a source."""

    format: Annotated[str | None, Option(help="The source's format, if its content should not decide.")] = None
    combine: Annotated[str | None, Option(help="max for a minimising model's cuts, min for a maximising one's.")] = None
    bound: Annotated[float | None, Option(help="One more, constant, piece: the model's bound on the cost-to-go.")] = (
        None
    )
    select: Annotated[list[str] | None, Option(help="The outputs to keep, by name. Repeat it, or use commas.")] = None
    feasibility: Annotated[
        bool, Option("--feasibility", help="Add to a law an output that is positive outside it.")
    ] = False
    law_tolerance: Annotated[
        float | None, Option(help="The largest jump in a law to take for rounding, as a share of its terms.")
    ] = None
    drop_softmax: DropSoftmax = False

    @property
    def change_the_function(self) -> bool:
        """Whether they ask for more than some of the source's outputs, which an ONNX file could give as it is."""
        return replace(self, format=None, select=None) != SourceOptions()

    @property
    def suit_rewriting(self) -> bool:
        """Whether they can be met without reading an ONNX model as an envelope."""
        return replace(self, format=None, drop_softmax=False) == SourceOptions() and self.format in (None, "onnx")

    def read(
        self, source: str, domain: "Domain" = None, needed_on: NeededOn | None = None, only_selected: bool = True
    ) -> "Envelope":
        """The source's selected outputs.

        Only a law takes a `domain`. Without one, a law is read on the box that `needed_on` gives for its count of
        inputs. Unless `only_selected`, any other source keeps all its outputs, and so their names y0, y1 and so on.
        """
        from reluc_models.io.law import StoredLaw
        from reluc_models.io.reading import open_source, part_of

        format = choose("format", self.format, get_args(Format)) if self.format else None
        combine = choose("combine", self.combine, get_args(Combine)) if self.combine else None
        content = open_source(
            source, format, combine, self.bound, self.feasibility, self.law_tolerance, self.drop_softmax
        )
        is_law = isinstance(content, StoredLaw)
        if is_law and domain is None and needed_on:
            domain = _with_width(needed_on(content.inputs), content.inputs)
        outputs = positions(content.output_names, self.select) if self.select and (is_law or only_selected) else None
        return part_of(content, source, domain, outputs)


def _with_width(domain: "Domain", inputs: int) -> "Box":
    """The domain with any input that it fixes left free, since no region has an inside in a flat box."""
    import numpy as np

    from reluc_runtime.base.box import Box

    box = Box.of(domain, inputs)
    is_fixed = box.lo == box.hi
    return Box(np.where(is_fixed, -np.inf, box.lo), np.where(is_fixed, np.inf, box.hi), box.simplex)


@dataclass(frozen=True)
class NetworkOptions:
    """How to compile an envelope."""

    domain: Annotated[
        str | None, Option(help="Where it must hold: LO:HI for all inputs, LO:HI,LO:HI,... or simplex.")
    ] = None
    optimize: Annotated[bool, Option(help="--no-optimize gives the textbook network.")] = True
    prune: Annotated[bool, Option("--prune", help="Drop the pieces that never win.")] = False
    depth: Annotated[int | None, Option(help="The most hidden layers to use.")] = None
    error: Annotated[
        str | None, Option(help="Prune to this certified error: a number, or a share of the range such as 0.1%.")
    ] = None
    pieces: Annotated[int | None, Option(help="Prune to at most so many pieces.")] = None

    @property
    def are_given(self) -> bool:
        return self != NetworkOptions()

    def read(self, source: str, source_options: SourceOptions) -> "Envelope":
        """The source, as far as a network on this domain needs it."""
        return source_options.read(source, needed_on=lambda _: parse_domain(self.domain))

    def compile(self, f: "Envelope", domain: "Domain") -> "Network":
        return reluc.compile(f, domain, self.optimize, self.prune, self.depth, error=self.error, pieces=self.pieces)


@dataclass(frozen=True)
class FileOptions:
    """What kind of file to write."""

    form: Annotated[
        str | None,
        Option(help="relu (the default) for any runtime, dense for verifiers, fast to serve, c for a .c file."),
    ] = None
    dtype: Annotated[
        str | None, Option(help="float64 (the default) or float32. With --property, an ONNX model keeps its own.")
    ] = None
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
            dtype=precision_name("float64" if self.dtype is None else self.dtype),
            tolerance=tolerance,
            winner=self.winner,
            gradient=self.gradient,
            optimize=network.optimize,
            prune=network.prune,
            depth=network.depth,
            error=network.error,
            pieces=network.pieces,
        )


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it: where a parameter is a group, the group's fields take its place.

    So `check(source, source_options: SourceOptions)` becomes `check(source, format, combine, bound, ...)`.
    """
    groups = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        group = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def expanded(**arguments: object) -> None:
        for name, group in groups.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group)}
            arguments[name] = group(**values)
        command(**arguments)

    by_keyword = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(expanded)["__signature__"] = inspect.Signature(by_keyword)
    return expanded


def parse_domain(text: str | None) -> "Domain":
    """A --domain as the Python API takes it. An empty side is open.

    >>> parse_domain("-1:1,0:")
    ((-1.0, 0.0), (1.0, inf))
    """
    if text is None:
        return None
    if text == "simplex":
        return "simplex"
    parts = text.split(",")
    ranges = [part.split(":") for part in parts] if ":" in text else [parts]  # LO,HI is taken for LO:HI.
    try:
        lows = tuple(float(lo or "-inf") for lo, _ in ranges)
        highs = tuple(float(hi or "inf") for _, hi in ranges)
    except ValueError:
        raise Error(f"--domain must be LO:HI, LO:HI,LO:HI,... or simplex; got {show(text)}") from None
    return lows, highs
