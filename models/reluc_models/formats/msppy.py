"""msppy's cuts: a row `alpha + a @ x >= rhs` (or <=) is the piece `rhs - a @ x`."""

from reluc_models.builders import affine
from reluc_models.envelope import Envelope
from reluc_models.files import PathLike
from reluc_models.formats.options import Options
from reluc_models.formats.table import Table
from reluc_runtime.errors import Error


def _ends_with_rhs(table: Table) -> bool:
    return bool(table.names) and table.width > 1 and str(table.names and table.names[-1]).lower() == "rhs"


def is_msppy(path: PathLike) -> bool:
    table = Table(path)
    return table.indexed and _ends_with_rhs(table)


def read(path: PathLike, options: Options) -> Envelope:
    table = Table(path)
    if not (table.names and _ends_with_rhs(table)):
        raise Error("msppy's cuts have a header that names the states and then rhs")
    options.require_combine()
    values, _ = table.read(range(table.width))
    pieces = affine(-values[:, :-1], values[:, -1]).named(table.names[:-1])
    return options.bounded(pieces.max() if options.sign > 0 else pieces.min())
