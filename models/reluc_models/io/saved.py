"""Reading reluc's own JSON, as native.py writes it or as people do. docs/formats.md describes it."""

import numpy as np
from scipy import sparse

from reluc_models.budget import Budget
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, LogSumExp, Matrix, Node, the_input
from reluc_models.io.native import VERSION
from reluc_models.io.raw_json import RawJson, load_json
from reluc_models.metadata import Metadata, checked_names, precision_name
from reluc_runtime.base.arguments import finite, positive, real, whole
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, choose, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike

MOST_INPUTS = 1 << 20
MOST_UNLISTED = 1 << 22  # Members that the file does not list: a short one could stand for any number.
EXACT_INTEGERS = 1 << 53  # Float64 holds every whole number below this.

# The fields that each op may have.
FIELDS = {
    "input": {"op"},
    "affine": {"op", "args", "weights", "bias"},
    "max": {"op", "args", "sizes", "members", "numbers"},
    "min": {"op", "args", "sizes", "members", "numbers"},
    "logsumexp": {"op", "args", "sizes", "members", "tau"},
}


def read(path: PathLike) -> Envelope:
    data = load_json(path, fold_case=True)
    if not isinstance(data, dict) or _word(data.get("format")) != "reluc":
        raise Error('not a reluc envelope: expected an object with "format": "reluc"')
    try:
        return _envelope(data)
    except Error:
        raise
    except KeyError as missing:
        raise Error(f"the field {missing} is missing") from None
    except (TypeError, ValueError, IndexError, RecursionError) as cause:
        raise Error(f"not a valid envelope: {one_line(cause)}") from None


def _word(value: RawJson) -> str:
    return str(value).strip().lower()


def _envelope(data: dict[str, RawJson]) -> Envelope:
    if whole(data["version"], "version") > VERSION:
        raise Error(f"the file has format version {data['version']}; upgrade reluc to open it")
    input_names = data["inputs"] if isinstance(data["inputs"], list) else None
    inputs = whole(data["inputs"] if input_names is None else len(input_names), "inputs")
    if inputs > MOST_INPUTS:
        raise Error(f"inputs must be at most {MOST_INPUTS:,}")

    graph = _Graph(inputs)
    for description in data["nodes"]:
        graph.listed.append(graph.node(description))

    precision = data.get("dtype") and precision_name(data["dtype"])
    root = graph.listed[-1]
    error = Budget.from_json(data["error"], inputs, root.size) if data.get("error") else None
    metadata = Metadata(
        precision=precision,
        actions=tuple(map(str, data["actions"])) if data.get("actions") else None,
        domain=Box.from_json(data["domain"], inputs) if data.get("domain") else None,
        named_inputs=checked_names(input_names, inputs, "input"),
        named_outputs=checked_names(data.get("outputs"), root.size, "output"),
    )
    return Envelope(root, inputs, metadata, error)


class _Graph:
    """The nodes that have been read so far."""

    def __init__(self, inputs: int) -> None:
        self.input = the_input(inputs)
        self.listed: list[Node] = []
        self.unlisted_members = 0

    def node(self, data: RawJson) -> Node:
        """A node from its description, or from the position of an earlier one."""
        if self.is_position(data):
            return self.listed[int(data)]
        op = _checked_op(data)
        if op == "input":
            return self.input

        args = tuple(self.node(arg) for arg in data["args"]) if "args" in data else (self.input,)
        width = sum(arg.size for arg in args)
        # Joining several arguments, like taking all entries by default, costs memory for each entry.
        if op != "affine" and (len(args) > 1 or "members" not in data):
            self.unlisted_members += width
        if not args or self.unlisted_members > MOST_UNLISTED:
            raise Error(f"a node needs arguments, and all nodes together at most {MOST_UNLISTED:,} unlisted members")
        return _affine(data, args, width) if op == "affine" else _grouped(op, data, args, width)

    def is_position(self, data: RawJson) -> bool:
        is_number = type(data) in (int, float)  # To isinstance, true and false are numbers too.
        return is_number and 0 <= data < len(self.listed) and data == int(data)


def _checked_op(data: RawJson) -> str:
    """A node's op. An unknown field is refused, as it may be a misspelt one that has a default."""
    if not isinstance(data, dict):
        raise Error(f"expected a node or the position of an earlier one; got {show(data)}")
    op = choose("op", _word(data["op"]), FIELDS)
    unknown = set(data) - FIELDS[op]
    if unknown:
        raise Error(f"a node with op {op} has no field {show(min(unknown))}")
    return op


def _affine(data: dict[str, RawJson], args: tuple[Node, ...], width: int) -> Affine:
    bias = finite(data["bias"], "bias").reshape(-1)
    weights = data["weights"]
    shape = (whole(len(bias), "the length of bias"), width)
    return Affine(args, _matrix(weights, shape), bias)


def _matrix(data: RawJson, shape: tuple[int, int]) -> Matrix:
    """From a sparse matrix's entries, or a dense one's rows."""
    if isinstance(data, dict):
        rows = _indices(data["rows"], "rows", below=shape[0])
        columns = _indices(data["columns"], "columns", below=shape[1])
        return sparse.csr_array((finite(data["values"], "values"), (rows, columns)), shape)
    weights = np.atleast_2d(finite(data, "weights"))
    if weights.shape != shape:
        raise Error(f"weights must have shape {shape}, to match the bias and the arguments; got {weights.shape}")
    return weights


def _grouped(op: str, data: dict[str, RawJson], args: tuple[Node, ...], width: int) -> Node:
    """A max, a min or a log-sum-exp."""
    members = _indices(data["members"], "members", below=width) if "members" in data else np.arange(width)
    sizes = _indices(data.get("sizes", [len(members)]), "sizes", below=len(members) + 1)
    if not len(members) or sizes.sum() != len(members) or not sizes.all():
        raise Error(f"sizes must be positive and add up to the {len(members)} members")
    arg = algebra.concatenate(args)
    offsets = offsets_of(sizes)
    if op == "logsumexp":
        return LogSumExp((arg,), members, offsets, positive(data["tau"], "tau"))

    numbers = _indices(data["numbers"], "numbers", below=EXACT_INTEGERS) if "numbers" in data else None
    if numbers is not None and len(numbers) != len(members):
        raise Error(f"numbers must have an entry for each of the {len(members)} members")
    sign = algebra.MAX if op == "max" else algebra.MIN
    return algebra.extreme(sign, arg, offsets, members, numbers)


def _indices(value: RawJson, name: str, below: int) -> Array:
    array = real(value, name)
    is_whole = array == np.floor(array, dtype=np.float64)
    if array.ndim != 1 or not (is_whole & (array >= 0) & (array < below)).all():
        raise Error(f"{name} must be a list of whole numbers from 0 to {below - 1}; got {show(value)}")
    return array.astype(np.int64)
