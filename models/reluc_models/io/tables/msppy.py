"""msppy's cuts: a row `alpha + a @ x >= rhs` (or <=) is the piece `rhs - a @ x`."""

from reluc_models.builders import extreme_affine
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.tables.opening import open_table
from reluc_models.names import find
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike


def is_msppy(path: PathLike) -> bool:
    """Whether a table has msppy's header, `,<the states>,rhs`."""
    table = open_table(path)
    return table.has_index and find(table.names or [], "rhs") is not None


def read(path: PathLike, options: Options) -> Envelope:
    table = open_table(path)
    names = table.names or []
    rhs = find(names, "rhs")
    states = [column for column in range(table.width) if column != rhs and not table.is_note(column)]
    if rhs is None or not states:
        raise Error("msppy's cuts have a header that names the states and rhs")
    options.require_combine()
    values, _ = table.read([*states, rhs])
    f = extreme_affine(options.sign, -values[:, :-1], values[:, -1])
    return options.bounded(f.named([names[column] for column in states]))
