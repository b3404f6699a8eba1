"""Digests, by which a file can be known to have been exported from a source, and not changed since.

They guard against mistakes. They are no signature: whoever edits a file can work out new ones.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
from scipy import sparse

from reluc_models.envelope import Envelope
from reluc_models.expr.nodes import Affine, Groups, LogSumExp, Matrix, Max, Node, unlink
from reluc_runtime.base.types import Array
from reluc_runtime.file_metadata import Digests

BLANK = "0" * 64  # Stands for a file's digest while that is worked out, as the digest is part of the file.


def source_digest(f: Envelope) -> str:
    """Of the envelope's graph, names, actions and domain. Saving it, or a change of machine, does not change this."""
    domain = f.domain.to_json() if f.domain else None
    digest = hashlib.sha256(json.dumps([f.inputs, f.named_inputs, f.named_outputs, f.actions, domain]).encode())
    for node, args in unlink(f.node):
        arrays = _arrays(node)
        digest.update(repr((type(node).__name__, args, [array.shape for array in arrays])).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array + 0.0, "<f8").data)  # Adding 0 makes a -0.0 into 0.0.
    return digest.hexdigest()


def _arrays(node: Node) -> list[Array]:
    if isinstance(node, Affine):
        return [node.bias, *_weights(node.weights)]
    arrays = [node.members, node.offsets] if isinstance(node, Groups) else []
    if isinstance(node, Max) and node.numbers is not None:
        arrays.append(node.numbers)
    if isinstance(node, LogSumExp):
        arrays.append(np.array([node.tau]))
    return arrays


def _weights(weights: Matrix) -> list[Array]:
    if isinstance(weights, np.ndarray):
        return [weights]
    ordered = sparse.csr_array(weights, copy=True)
    ordered.sum_duplicates()
    ordered.eliminate_zeros()
    return [ordered.data, ordered.indices, ordered.indptr]


def content_digest(*parts: bytes | memoryview) -> str:
    """Of a file that is these parts in turn."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def data_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_unchanged(content: bytes, folder: Path, recorded: Digests) -> bool:
    """Whether every byte of a file, and of its data file, is as its export wrote it."""
    start = content.rfind(recorded["file"].encode())
    whole = memoryview(content)
    if content_digest(whole[:start], BLANK.encode(), whole[start + len(BLANK) :]) != recorded["file"]:
        return False
    try:
        return all(data_digest(folder / Path(name).name) == digest for name, digest in recorded["data"].items())
    except OSError:
        return False
