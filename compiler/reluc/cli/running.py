"""The command run."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, BinaryIO, get_args

from typer import Argument, Option

import reluc
from reluc.cli.options import AsJson, Gradient, LawDomain, ModelOrSource, SourceOptions, Winner, parse_domain
from reluc_models.io.suffixes import TABLES, chosen_suffix
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working


def run(
    *,
    model: ModelOrSource,
    points: Annotated[str, Argument(help="A table with a point in each row. Its columns are matched by name.")],
    output: Annotated[
        str | None,
        Option("--output", "-o", help="The .csv, .tsv, .json, .parquet or .npy file to write, if not stdout."),
    ] = None,
    winner: Winner = False,
    action: Annotated[bool, Option("--action", help="Also give the winning piece's action.")] = False,
    gradient: Gradient = False,
    output_column: Annotated[
        str | None,
        Option(help="The column of the points that names an output for each row. Only that output is given."),
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda or webgpu, for an ONNX file.")] = "cpu",
    domain: LawDomain = None,
    source_options: SourceOptions,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model at points, and write the results as CSV, or as the output's suffix says."""
    from reluc.cli.scoring import Extras, score
    from reluc_models.io.detection import is_onnx
    from reluc_models.io.files import refuse_overwrite
    from reluc_models.io.tables.writing import WRITERS
    from reluc_runtime.devices import Device

    suffix = _results_suffix(output or "", as_json)
    if output:
        refuse_overwrite(output, model, points)
    extras = Extras(winner=winner, action=action, gradient=gradient, takes_text=suffix != ".npy")
    rows_go_to_terminal = not output and sys.stdout.isatty()  # There they would mix with the progress line.
    with contextlib.nullcontext() if rows_go_to_terminal else working("scoring"):
        if domain is None and is_onnx(model) and not source_options.change_the_function:
            loaded = reluc.load(model, choose("device", device, get_args(Device)))
            blocks = score(loaded, points, extras, source_options.select, output_column)
        elif device != "cpu":
            raise Error("--device needs an ONNX file; compile the source first")
        elif output_column is None:
            blocks = score(source_options.read(model, parse_domain(domain)), points, extras)
        else:
            f = source_options.read(model, parse_domain(domain), only_selected=False)
            blocks = score(f, points, extras, source_options.select, output_column)
        with _destination(output) as file:
            WRITERS[suffix](blocks, file)


def _results_suffix(output: str, as_json: bool) -> str:
    if as_json:
        return chosen_suffix(output, "the results of --json", [".json"])
    return chosen_suffix(output, "results", [*TABLES, ".json"])


@contextlib.contextmanager
def _destination(output: str | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that takes its name only once it is whole."""
    from reluc_models.io.files import replacing

    if output:
        with replacing(output) as draft, open(draft, "wb") as file:
            yield file
    else:
        yield sys.stdout.buffer
