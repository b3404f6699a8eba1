"""Writing reluc's own JSON, which docs/formats.md describes.

`Envelope.save` leads here, so it cannot import `Envelope`. The reader can, and is in saved.py.
"""

import json
from typing import NamedTuple

import numpy as np

from reluc_models.budget import Budget
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Groups, Input, LogSumExp, Matrix, Node, unlink
from reluc_models.io.files import replacing
from reluc_models.metadata import Metadata
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike

VERSION = 1


class Stored(NamedTuple):
    """The fields of an envelope that a file holds."""

    node: Node
    inputs: int
    metadata: Metadata
    error: Budget | None


def write(f: Stored, path: PathLike) -> None:
    metadata = f.metadata
    data = {
        "format": "reluc",
        "version": VERSION,
        "inputs": metadata.named_inputs or f.inputs,
        "outputs": metadata.named_outputs,
        "dtype": metadata.precision,
        "actions": metadata.actions,
        "domain": metadata.domain.to_json() if metadata.domain else None,
        "error": f.error.to_json() if f.error else None,
        "nodes": [_node_fields(node, args) for node, args in unlink(f.node)],
    }
    try:
        text = json.dumps(data, allow_nan=False)
    except ValueError:
        raise Error("a weight of the envelope has overflowed float64; scale the function down") from None
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def _node_fields(node: Node, args: list[int]) -> dict[str, object]:
    """A node whose arguments are at the positions `args` in the list of nodes."""
    if isinstance(node, Input):
        return {"op": "input"}
    if isinstance(node, Affine):
        return {"op": "affine", "args": args, "weights": _weights_field(node.weights), "bias": node.bias.tolist()}
    if isinstance(node, LogSumExp):
        return {"op": "logsumexp", "args": args, **_group_fields(node), "tau": node.tau}
    fields = {"op": "max", "args": args, **_group_fields(node)}
    if node.numbers is not None:
        fields["numbers"] = node.numbers.tolist()
    return fields


def _group_fields(node: Groups) -> dict[str, object]:
    return {"sizes": np.diff(node.offsets).tolist(), "members": node.members.tolist()}


def _weights_field(weights: Matrix) -> object:
    """A dense matrix's rows, or a sparse one's entries."""
    if isinstance(weights, np.ndarray):
        return weights.tolist()
    values, rows, columns = algebra.entries(weights)
    return {"values": values.tolist(), "rows": rows.tolist(), "columns": columns.tolist()}
