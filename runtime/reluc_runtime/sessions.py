"""Running an ONNX file, ours or anyone's, as a function of points."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from reluc_runtime.base.actions import ActionList
from reluc_runtime.base.arguments import as_points, as_result
from reluc_runtime.base.box import Box, intersection
from reluc_runtime.base.choices import Chooser, picked
from reluc_runtime.base.errors import Error, choose, one_line
from reluc_runtime.base.fence import Fence
from reluc_runtime.base.labels import by_name
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, Choices, MaybeNone, PathLike, Points
from reluc_runtime.base.unpacking import read_bytes
from reluc_runtime.devices import Device, open_session, raise_outside_cause
from reluc_runtime.feeds import can_feed, feeds_of
from reluc_runtime.file_metadata import METADATA_KEY, FileMetadata, parse_metadata
from reluc_runtime.reach import Reach

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


# The values in the widest tensor of one run. They should stay in a CPU's cache, keep a GPU busy, and fit in the
# 128 MiB that WebGPU promises for a buffer.
BATCH_VALUES = {"cpu": 1 << 21, "cuda": 1 << 26, "webgpu": 1 << 24}
GUESSED_WIDEST = 4096  # That tensor's values for one point, in a file that does not say.


class Model:
    """An ONNX model as a function of points. `load` makes one. It pickles, and takes its file's content along.

    A point is all the graph's inputs joined in order, each one flattened.

    Args:
        content: The bytes of the file.
        folder: Where its external data is, if it has any.
        device: As for `load`.

    Attributes:
        inputs: The length d of a point.
        dtype: The type of the graph's input, to which points are cast.
        domain: Where the file holds. Its `lo` and `hi` are infinite where it is open.
        named_inputs: The names of the inputs, or None.
        named_outputs: The names of the outputs, or None.
        actions: In a policy, a list of each piece's action, so that `actions[model.winner(X)]` gives each point's.
            Otherwise None.
        metadata: All that reluc recorded in the file; empty for anyone else's.
        session: The `onnxruntime.InferenceSession`.

    >>> report = reluc.export(reluc.parse("max(x, y)"), "f.onnx", dtype="float32")
    >>> model = reluc.load("f.onnx")
    >>> model.named_inputs, model.dtype
    (['x', 'y'], dtype('float32'))
    """

    inputs: int
    dtype: np.dtype
    domain: Box
    named_inputs: list[str] | MaybeNone
    named_outputs: list[str] | MaybeNone
    actions: ActionList | MaybeNone
    metadata: FileMetadata
    session: "InferenceSession"

    def __init__(self, content: bytes, folder: Path, device: Device = "cpu") -> None:
        device = choose("device", device, get_args(Device))
        self._arguments = (content, folder, device)
        try:
            self.session = open_session(content, folder, device)
            self.metadata = parse_metadata(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY))
            self._describe_graph()
            self._describe_function(device)
        except Error:
            raise
        except Exception as cause:  # onnxruntime's exceptions share no other base.
            raise_outside_cause(cause)
            raise Error(f"not a whole, valid ONNX model: {one_line(cause)}") from None

    def _describe_graph(self) -> None:
        """How points go into the graph, and what comes out."""
        inputs = self.session.get_inputs()
        outputs = self.session.get_outputs()
        if not inputs or not all(can_feed(tensor) for tensor in inputs):
            raise Error("the model's inputs must be floating-point tensors in which only the first axis may vary")

        first_axis = inputs[0].shape[0]
        self._fixed_batch: int | None  # How many points each run must have, if the graph insists.
        if not isinstance(first_axis, int):
            self._fixed_batch = None
            self._feeds = feeds_of(inputs, batched=True)
        elif has_batch_axis([tensor.shape for tensor in (*inputs, *outputs)]):
            self._fixed_batch = first_axis
            self._feeds = feeds_of(inputs, batched=True)
        else:
            self._fixed_batch = 1
            self._feeds = feeds_of(inputs, batched=False)
        self.inputs = self._feeds[-1].columns.stop
        self.dtype = self._feeds[0].dtype
        # The usual graph takes one matrix, of any number of points.
        self._takes_matrix = self._fixed_batch is None and len(inputs) == 1 and len(inputs[0].shape) == 2
        self._outputs = [tensor.name for tensor in outputs]

    def _describe_function(self, device: Device) -> None:
        """What the metadata adds."""
        self.domain = Box.from_json(self.metadata.get("domain"), self.inputs)
        self.named_inputs = self.metadata.get("input_names")
        self.named_outputs = self.metadata.get("output_names")
        actions = self.metadata.get("actions")
        self.actions = None if actions is None else ActionList(actions)
        reach = self.metadata.get("reach")
        self._reach = None if reach is None else Reach.from_json(reach, self.inputs)
        self._fences: dict[np.dtype, Fence] = {}  # For each type of points that has come.
        widest = max(self.metadata.get("widest", GUESSED_WIDEST), self.inputs)
        self._batch_size = self._fixed_batch or max(BATCH_VALUES[device] // widest, 1)
        self._value_outputs = ["y"] if self.metadata else self._outputs  # Our own file's other outputs are not values.

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes, Path, Device]]:
        return Model, self._arguments

    @property
    def content(self) -> bytes:
        """The bytes of the file."""
        return self._arguments[0]

    @property
    def folder(self) -> Path:
        """Where its external data is, if it has any."""
        return self._arguments[1]

    @functools.cached_property
    def size(self) -> int:
        """The number of outputs."""
        # A graph need not state its output's shape, so it is run at one point of its domain.
        point = np.full(self.inputs, 1 / self.inputs) if self.domain.strict else self.domain.nearest
        return int(np.size(self(point)))

    def __call__(self, X: Points, output: Choices | None = None) -> Array:
        """The values at the points `X`, of shape (n, inputs): (n,) for one output, and else (n, outputs).

        A single point, of shape (inputs,), gives the same without the n. A point with a NaN gives NaN. One outside
        the domain is refused, and so is one so far out that rounding may have spoilt its value. The columns of a
        data frame, an Arrow table or a dict are matched to the inputs by name.

        `output` chooses one output for each point, as for an envelope. The file still computes them all.

        >>> report = reluc.export(reluc.parse("max(x, y)"), "f.onnx")
        >>> reluc.load("f.onnx")([[1, 2], [5, 3]])
        array([2., 5.])
        """
        return self._run(X, self._value_outputs, np.nan, output)

    def run_unchecked(self, points: Array) -> Array:
        """The bare file, from (n, inputs) `points` to (n, outputs). Nothing is refused, so values may be wrong.

        >>> report = reluc.export(reluc.parse("min(x, y)"), "f.onnx")
        >>> reluc.load("f.onnx").run_unchecked(np.array([[0.3, 1e20]])) == 0
        array([[ True]])
        """
        rows = batches(len(points), self._batch_size)
        with np.errstate(over="ignore"):  # What is too large for the graph's type becomes infinite.
            return np.concatenate([self._run_graph(points[batch], self._value_outputs) for batch in rows])

    def winner(self, X: Points, output: Choices | None = None) -> Array:
        """The number of the piece that gives each value of `model(X)`, in the same shape; -1 at a point with a NaN.

        It needs a `fast` file that was exported with `winner=True`. `output` is as for `model(X)`.

        >>> report = reluc.export(reluc.parse("max(x, y)"), "f.onnx", form="fast", winner=True)
        >>> reluc.load("f.onnx").winner([[1, 2], [5, 3]]).tolist()
        [1, 0]
        """
        self._require_output("winner")
        return self._run(X, ["winner"], -1, output)

    def gradient(self, X: Points, output: Choices | None = None) -> Array:
        """The gradient of each value of `model(X)`, along a last axis of length `inputs`.

        It needs a `fast` file that was exported with `gradient=True`. `output` is as for `model(X)`.

        >>> report = reluc.export(reluc.parse("max(x, 3*y)"), "f.onnx", form="fast", gradient=True)
        >>> reluc.load("f.onnx").gradient([1, 2])
        array([0., 3.])
        """
        self._require_output("gradient")
        return self._run(X, ["gradient"], np.nan, output)

    def _require_output(self, name: str) -> None:
        if name not in self._outputs:
            raise Error(f'the model has no {name} output; export it with form="fast" and {name}=True')

    def _run(self, X: Points, outputs: list[str], if_nan: float, output: Choices | None) -> Array:
        """Some of the graph's outputs at any number of points, in bounded memory."""
        if type(X) is np.ndarray and not X.dtype.names:  # It has no labels, and looking for them takes time.
            points, single = as_points(X, self.inputs)
        else:
            points, single = as_points(by_name(X, self.named_inputs, self.inputs), self.inputs)
        if output is None and len(points) <= self._batch_size:
            return as_result(self._run_batch(points, 0, outputs, if_nan), single)
        chosen = None if output is None else self._chooser.positions(output, len(points), X)
        return as_result(self._run_batches(points, outputs, if_nan, chosen), single)

    @functools.cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.named_outputs, len(self.named_outputs or ()) or self.size)

    def _run_batches(self, points: Array, outputs: list[str], if_nan: float, chosen: Array | None) -> Array:
        """(n, outputs, ...) results; or (n, 1, ...), if one is `chosen` for each point."""

        def run(rows: slice) -> Array:
            values = self._run_batch(points[rows], rows.start, outputs, if_nan)
            return values if chosen is None else picked(values, chosen[rows])[:, None]

        first, *others = batches(len(points) or 1, self._batch_size)  # The first tells the result's shape and type.
        values = run(first)
        result = np.empty((len(points), *values.shape[1:]), values.dtype)
        result[first] = values
        for rows in others:
            result[rows] = run(rows)
        return result

    def _run_batch(self, batch: Array, first: int, outputs: list[str], if_nan: float) -> Array:
        """One batch, with the checks that a bare file lacks. `first` is the number of its first point."""
        fence = self._fences.get(batch.dtype) or self._new_fence(batch.dtype)
        if fence.holds(batch):
            if self.domain.strict:
                self.domain.require_sum(batch, first)
            return self._run_graph(batch, outputs)

        if not self.domain.everywhere:
            self.domain.require(batch, first)
        with np.errstate(over="ignore"):  # What is too large for the type becomes infinite, and is refused below.
            values = self._run_graph(batch, outputs)
        values[np.isnan(batch).any(axis=1)] = if_nan  # Some operators drop a NaN, and an unused input never shows one.
        if self._reach is not None and outputs is self._value_outputs:
            self._reach.require(batch, values, first)
        return values

    def _new_fence(self, dtype: np.dtype) -> Fence:
        """One test in place of four. Points within it are in the domain, within reach, not NaN, and safe to cast."""
        largest = min(float(np.finfo(feed.dtype).max) for feed in self._feeds)
        boxes = [self.domain.accepted(dtype), Box.of(None, self.inputs).around(largest)]
        if self._reach is not None:
            boxes.append(self._reach.box)
        safe = intersection(boxes)
        self._fences[dtype] = Fence(safe.lo, safe.hi, dtype)
        return self._fences[dtype]

    def _run_graph(self, batch: Array, outputs: list[str]) -> Array:
        """One run of the session. A batch that is too short for the graph, or empty, is filled out with zeros."""
        count = len(batch)
        needed = self._fixed_batch or count or 1
        if needed > count:
            return self._run_graph(np.pad(batch, ((0, needed - count), (0, 0))), outputs)[:count]
        if self._takes_matrix:
            tensors = {self._feeds[0].name: np.ascontiguousarray(batch, self.dtype)}
        else:
            tensors = {feed.name: feed.part_of(batch) for feed in self._feeds}
        try:
            results = self.session.run(outputs, tensors)
            if self.metadata:  # Our own outputs have the right shape. Anyone else's are joined, as the inputs are.
                return results[0]
            return np.concatenate([result.reshape(count, -1) for result in results], axis=1)
        except Exception as cause:
            raise_outside_cause(cause)
            raise Error(f"onnxruntime could not run the model: {one_line(cause)}") from None


def load(path: PathLike, device: Device = "cpu") -> Model:
    """Open an ONNX file, ours or anyone's, to run on ONNX Runtime.

    Args:
        path: The file.
        device: "cpu", "cuda" or "webgpu". Only shape arithmetic, control flow and an output's last cast to int64 may
            stay on the CPU. If any other node cannot run there, that is an error.

    >>> report = reluc.export(reluc.parse("max(x, y)"), "f.onnx")
    >>> float(reluc.load("f.onnx")([1, 2]))
    2.0
    """
    try:
        content = read_bytes(path)
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror or cause}") from None
    return Model(content, Path(path).resolve().parent, device)


def has_batch_axis(shapes: Sequence[Sequence[object]]) -> bool:
    """Whether a model's inputs and outputs, of fixed shapes, are rows of one batch and not parts of one point.

    >>> has_batch_axis([(8, 3), (8, 1)]), has_batch_axis([(8, 3), (1,)])
    (True, False)
    """
    return all(len(shape) > 1 and shape[0] == shapes[0][0] for shape in shapes)
