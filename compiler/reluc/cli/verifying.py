"""What `compile` and `check` do with --property."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

import reluc
from reluc.checks.files import Check
from reluc.cli.options import FileOptions, NetworkOptions, SourceOptions
from reluc.network import dense_weights
from reluc.report import Report
from reluc.rewriting.report import TIES_NOTE, RewriteReport
from reluc_models.envelope import Envelope
from reluc_models.io.detection import is_onnx
from reluc_models.io.files import reading
from reluc_models.io.onnx.file import data_inputs, open_model
from reluc_models.io.onnx.size import estimate, layered_weights
from reluc_models.metadata import precision_name
from reluc_models.properties import folded, require_one_clause, unsafe_set_of, writing_one_clause
from reluc_models.unsafe import UnsafeSet
from reluc_runtime.base.errors import CheckFailed, Error
from reluc_runtime.base.types import PathLike, Precision

MOST_DEFAULT_DENSE_WEIGHTS = 1 << 25  # For a source that cannot be rewritten.

# A model is rewritten in place if its dense form would pass either limit.
MOST_GROWTH = 4
MOST_WEIGHTS = 1 << 21
FEW_WEIGHTS = 1 << 14  # So few that growth does not matter.

TYPE_NAMES: dict[int, Precision] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}


@dataclass(frozen=True)
class Written:
    report: Report | RewriteReport
    adds_ties: bool  # Whether the property has strict comparisons.
    not_dense: str | None = None  # Why the file is not in the dense form, if the user left the form open.

    def __str__(self) -> str:
        lines = [str(self.report)]
        if self.not_dense:
            lines.insert(0, f"{'not dense':<16}{self.not_dense}")
        if self.adds_ties and isinstance(self.report, Report):  # The report of a rewriting says so itself.
            lines.append(f"{'ties':<16}{TIES_NOTE}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return self.report.to_json() | {"not_dense": self.not_dense, "adds_ties": self.adds_ties}


@dataclass(frozen=True)
class PropertyJob:
    """One `compile --property`."""

    source: str
    vnnlib: str
    output: str
    property_output: PathLike
    tolerance: float
    source_options: SourceOptions
    network_options: NetworkOptions
    file_options: FileOptions

    def run(self) -> Written:
        """Verifiers read the dense form best, so that is written if it can be. If not, a model is rewritten."""
        if self.network_options.domain is not None:
            raise Error("--property takes the domain from the property's input box; leave --domain out")
        if self.network_options.error is not None or self.network_options.pieces is not None:
            raise Error("a property proved of a pruned network need not hold; leave --error and --pieces out")
        if self.source_options.format not in (None, "onnx") or not is_onnx(self.source):
            return self.export(self.dtype or "float64")

        with reading(self.source):
            model = open_model(self.source)
        own_type = TYPE_NAMES.get(data_inputs(model)[0].type.tensor_type.elem_type)
        dtype = self.dtype or own_type or "float32"
        if self.needs_an_envelope or self.dtype not in (None, own_type):
            return self.export(dtype)
        try:
            most_weights = _most_dense_weights(model, Path(self.source).resolve().parent)
            return self.export(dtype, most_weights)
        except Error as cause:  # If the fault is the property's or the disk's, rewriting meets it too.
            reason = str(cause).removeprefix(f"{self.source}: ").split("; ")[0]
        report = reluc.rewrite(
            self.source,
            self.output,
            self.vnnlib,
            property_output=self.property_output,
            drop_softmax=self.source_options.drop_softmax,
        )
        return Written(report, report.adds_ties, f"{reason}; so the model is rewritten in place")

    @property
    def dtype(self) -> Precision | None:
        return None if self.file_options.dtype is None else precision_name(self.file_options.dtype)

    @property
    def needs_an_envelope(self) -> bool:
        """Whether an option was given that rewriting would ignore."""
        return (
            self.network_options.are_given
            or replace(self.file_options, dtype=None) != FileOptions()
            or not self.source_options.suit_rewriting
        )

    def export(self, dtype: Precision, most_weights: int | None = None) -> Written:
        f, unsafe = _read_both(self.source, self.vnnlib, self.source_options, dtype)
        if most_weights:  # The first layer has a unit for each comparison, and the next has half as many.
            _require_at_most(len(unsafe.comparisons) ** 2 // 2, most_weights)
        decision = folded(unsafe, f)
        net = self.network_options.compile(decision.envelope, decision.domain)
        weights = dense_weights(net)
        if most_weights:
            _require_at_most(weights, most_weights)

        form = self.file_options.form or "dense"
        not_dense = None
        if not self.file_options.form and weights > MOST_DEFAULT_DENSE_WEIGHTS:
            form = "relu"
            not_dense = f"that would take {weights:,} weights; few verifiers read this form, and --form dense insists"
        options = replace(self.file_options, form=form, dtype=dtype)
        with writing_one_clause(self.property_output, unsafe):
            report = options.export(net, self.output, self.tolerance, NetworkOptions())
        return Written(report, unsafe.adds_ties, not_dense)


def _most_dense_weights(model: onnx.ModelProto, folder: Path) -> int:
    """How many the dense form may have. If the model's shapes already show more, it is refused unread."""
    size = estimate(model, folder)
    most = min(max(MOST_GROWTH * size.stored, FEW_WEIGHTS), MOST_WEIGHTS)
    _require_at_most(max(size.written, layered_weights(model, folder)), most)
    return most


def _require_at_most(weights: int, most: int) -> None:
    if weights > most:
        raise Error(f"that form would take about {weights:,} weights")


def _read_both(source: str, vnnlib: str, options: SourceOptions, dtype: str) -> tuple[Envelope, UnsafeSet]:
    if options.select and options.drop_softmax:
        raise Error("with --property, --drop-softmax needs all of the model's outputs; leave --select out")
    f = options.read(source)
    unsafe = unsafe_set_of(vnnlib, f)
    return f, unsafe.widened(np.dtype(dtype))


def check_exported(
    source: str, model: str, properties: tuple[str, PathLike], tolerance: float | None, options: SourceOptions
) -> Check:
    """`properties` are the source's, and the one-clause property that goes with the model."""
    vnnlib, one_clause = properties
    loaded = reluc.load(model)
    f, unsafe = _read_both(source, vnnlib, options, loaded.dtype.name)
    require_one_clause(one_clause, unsafe)
    if loaded.inputs == f.inputs and not loaded.domain.contains(unsafe.box):
        raise CheckFailed("the model was compiled for another input box than the property's")
    return reluc.check(folded(unsafe, f).envelope, model, tolerance)
