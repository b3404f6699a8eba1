"""reluc's own JSON. docs/formats.md describes it."""

import json
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.budget import Budget
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Input, LogSumExp, Matrix, Node, the_input, unlink
from reluc_models.io.files import read_text, replacing
from reluc_models.metadata import Metadata, checked_names, precision_name
from reluc_runtime.base.arguments import finite, positive, real, whole
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, choose, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike

VERSION = 1
MOST_INPUTS = 1 << 20
MOST_IMPLIED = 1 << 22  # Members that the file does not list: a short one could stand for any number.
FIELDS = {
    "input": set(),
    "affine": {"args", "weights", "bias"},
    "max": {"args", "sizes", "members", "numbers"},
    "min": {"args", "sizes", "members", "numbers"},
    "logsumexp": {"args", "sizes", "members", "tau"},
}


class Stored(NamedTuple):
    """The fields of an envelope that a file holds. `Envelope.save` calls this module, so it cannot import the class."""

    node: Node
    inputs: int
    metadata: Metadata
    error: Budget | None


def _describe(node: Node, args: list[int]) -> dict[str, Any]:
    data: dict[str, Any] = {"op": type(node).__name__.lower(), "args": args}
    if isinstance(node, Input):
        return {"op": "input"}
    if isinstance(node, Affine):
        if isinstance(node.weights, np.ndarray):
            weights = node.weights.tolist()
        else:
            weights = dict(
                zip(("values", "rows", "columns"), (part.tolist() for part in algebra.entries(node.weights)))
            )
        return data | {"weights": weights, "bias": node.bias.tolist()}
    data |= {"sizes": np.diff(node.offsets).tolist(), "members": node.members.tolist()}
    if isinstance(node, LogSumExp):
        return data | {"tau": node.tau}
    return data if node.numbers is None else data | {"numbers": node.numbers.tolist()}


def write(f: Stored, path: PathLike) -> None:
    data = {
        "format": "reluc",
        "version": VERSION,
        "inputs": f.metadata.named_inputs or f.inputs,
        "outputs": f.metadata.named_outputs,
        "dtype": f.metadata.precision,
        "actions": f.metadata.actions,
        "domain": f.metadata.domain and f.metadata.domain.to_json(),
        "error": f.error and f.error.to_json(),
        "nodes": [_describe(node, args) for node, args in unlink(f.node)],
    }
    try:
        text = json.dumps(data, allow_nan=False)
    except ValueError:
        raise Error("a weight of the envelope has overflowed float64; scale the function down") from None
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def load_json(path: PathLike, fold_case: bool = False) -> Any:
    """A JSON file's content. A key that is given twice is refused, as one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if fold_case:
            pairs = [(key.strip().lower(), value) for key, value in pairs]
        if len(result := dict(pairs)) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            raise Error(
                f"the key {show(next(a for a, b in zip(keys, keys[1:]) if a == b))} is given twice in one object"
            )
        return result

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise Error("the JSON is nested too deeply; list the nodes, and refer to them by position") from None
    except ValueError as cause:
        raise Error(f"not valid JSON: {cause}") from None


def _indices(value: Any, name: str, below: int) -> Array:
    array = real(value, name)
    if array.ndim != 1 or not ((array >= 0) & (array < below) & (array == np.floor(1.0 * array))).all():
        raise Error(f"{name} must be a list of whole numbers from 0 to {below - 1}; got {show(value)}")
    return array.astype(np.int64)


def _weights(data: Any, shape: tuple[int, int]) -> Matrix:
    if isinstance(data, dict):
        places = _indices(data["rows"], "rows", shape[0]), _indices(data["columns"], "columns", shape[1])
        return sparse.csr_array((finite(data["values"], "values"), places), shape)
    weights = np.atleast_2d(finite(data, "weights"))
    if weights.shape != shape:
        raise Error(f"weights must have shape {shape}, to match the bias and the arguments; got {weights.shape}")
    return weights


class _Builder:
    def __init__(self, inputs: int) -> None:
        self.input = the_input(inputs)
        self.nodes: list[Node] = []
        self.implied = 0

    def node(self, data: Any) -> Node:
        """A node from its description, or from the position of an earlier one."""
        if type(data) in (int, float) and 0 <= data < len(self.nodes) and data == int(data):
            return self.nodes[int(data)]
        if not isinstance(data, dict):
            raise Error(f"expected a node or the position of an earlier one; got {show(data)}")
        op = choose("op", str(data["op"]).strip().lower(), FIELDS)
        if unknown := set(data) - FIELDS[op] - {"op"}:
            raise Error(f"a node with op {op} has no field {show(min(unknown))}")
        if op == "input":
            return self.input
        args = tuple(self.node(arg) for arg in data["args"]) if "args" in data else (self.input,)
        width = sum(arg.size for arg in args)
        self.implied += width * (op != "affine" and (len(args) > 1 or "members" not in data))
        if not args or self.implied > MOST_IMPLIED:
            raise Error(f"a node needs arguments, and all nodes together at most {MOST_IMPLIED:,} unlisted members")
        if op == "affine":
            bias = finite(data["bias"], "bias").reshape(-1)
            return Affine(args, _weights(data["weights"], (whole(len(bias), "the length of bias"), width)), bias)
        members = _indices(data["members"], "members", width) if "members" in data else np.arange(width)
        sizes = _indices(data.get("sizes", [len(members)]), "sizes", len(members) + 1)
        if not len(members) or sizes.sum() != len(members) or not sizes.all():
            raise Error(f"sizes must be positive and add up to the {len(members)} members")
        arg, offsets = algebra.concatenate(args), offsets_of(sizes)
        if op == "logsumexp":
            return LogSumExp((arg,), members, offsets, positive(data["tau"], "tau"))
        numbers = _indices(data["numbers"], "numbers", 2**53) if "numbers" in data else None
        if numbers is not None and len(numbers) != len(members):
            raise Error(f"numbers must have an entry for each of the {len(members)} members")
        return algebra.extreme(1.0 if op == "max" else -1.0, arg, offsets, members, numbers)


def read(path: PathLike) -> Stored:
    data = load_json(path, fold_case=True)
    if not isinstance(data, dict) or str(data.get("format")).strip().lower() != "reluc":
        raise Error('not a reluc envelope: expected an object with "format": "reluc"')
    try:
        if whole(data["version"], "version") > VERSION:
            raise Error(f"the file has format version {data['version']}; upgrade reluc to open it")
        names = data["inputs"] if isinstance(data["inputs"], list) else None
        inputs = whole(data["inputs"] if names is None else len(names), "inputs")
        if inputs > MOST_INPUTS:
            raise Error(f"inputs must be at most {MOST_INPUTS:,}")
        builder = _Builder(inputs)
        for node in data["nodes"]:
            builder.nodes.append(builder.node(node))
        precision = data.get("dtype") and precision_name(data["dtype"])
        root = builder.nodes[-1]
        error = Budget.from_json(data["error"], inputs, root.size) if data.get("error") else None
        actions = tuple(map(str, data["actions"])) if data.get("actions") else None
        domain = Box.from_json(data["domain"], inputs) if data.get("domain") else None
        return Stored(
            root,
            inputs,
            Metadata(
                precision,
                checked_names(names, inputs, "input"),
                checked_names(data.get("outputs"), root.size, "output"),
                actions,
                domain,
            ),
            error,
        )
    except Error:
        raise
    except KeyError as missing:
        raise Error(f"the field {missing} is missing") from None
    except (TypeError, ValueError, IndexError, RecursionError) as cause:
        raise Error(f"not a valid envelope: {one_line(cause)}") from None
