"""Tables whose columns have types: Parquet files, and numpy's .npy arrays."""

import contextlib
import functools
import operator
import re
import tokenize
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reluc_models.io.files import reading
from reluc_models.io.tables.layout import INDEX_NAMES, NUMBER, UNITS, distinct
from reluc_models.io.tables.table import Cells, Table
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, PathLike

BLOCK_VALUES = 1 << 20
HEAD_ROWS = 200
MOST_WHOLE_VALUES = 1 << 28  # Of a table that is read whole. A small Parquet file can stand for any number.
MOST_COLUMNS = 1 << 20
MOST_HEADER_BYTES = 1 << 20
PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class _TypedTable(Table):
    """A format's reader gives Arrow arrays, and this checks them."""

    rows: int

    @abstractmethod
    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        """These columns, up to so many rows at a time."""

    def _look_at_head(self, width: int) -> None:
        if not self.rows or not width:
            raise Error("the table has no rows of numbers")
        head = next(self._batches(range(width), HEAD_ROWS))
        self.is_numeric = [_has_number(cells) for cells in head]

    def _cells(self, numbers: Sequence[int], text: Sequence[int], finite: bool) -> Iterator[Cells]:
        wanted = [*numbers, *text]
        done = 0
        with reading(self.path):
            for batch in self._batches(wanted, max(1, BLOCK_VALUES // len(wanted))):
                for column, cells in zip(wanted, batch):
                    self._refuse_nulls(column, cells, done)
                floats = [self._floats(column, cells, done, finite) for column, cells in zip(numbers, batch)]
                labels = [self._labels(column, cells, done) for column, cells in zip(text, batch[len(numbers) :])]
                yield Cells(np.column_stack(floats), labels, functools.partial(operator.add, done + 1))
                done += len(batch[0])
                reached(done / self.rows)

    def read(self, numbers: Sequence[int], text: Sequence[int] = ()) -> tuple[Array, list[Array]]:
        if self.rows * len(numbers) > MOST_WHOLE_VALUES:
            raise Error(f"{self.path}: the table is past the limit of {MOST_WHOLE_VALUES:,} numbers")
        return super().read(numbers, text)

    def _refuse_nulls(self, column: int, cells: pa.Array, done: int) -> None:
        if cells.null_count:
            row = pc.index(cells.is_null(), True).as_py()
            raise self._fault(done + row, column, "the value is missing (null); fill it in, or drop the row")

    def _floats(self, column: int, cells: pa.Array, done: int, finite: bool) -> Array:
        if not _is_number(cells.type):
            problem = f"{show(str(cells[0]))} is not a number: the column's type is {cells.type}; cast it to float"
            raise self._fault(done, column, problem)
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string()).cast(pa.float64())  # The direct cast does not give the nearest float.
        values = cells.to_numpy().astype(np.float64, copy=False)
        if finite and not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            raise self._fault(done + row, column, f"{values[row]} is not a finite number")
        return values

    def _labels(self, column: int, cells: pa.Array, done: int) -> Array:
        try:
            labels = pc.utf8_trim_whitespace(cells.cast(pa.string())).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            raise self._fault(done, column, f"a label must be text or a number; got {cells.type}") from None
        is_missing = labels == ("nan" if pa.types.is_floating(cells.type) else "")
        if is_missing.any():
            raise self._fault(done + int(is_missing.argmax()), column, "the label is empty")
        return labels

    def _fault(self, row: int, column: int, problem: str) -> Error:
        name = show(self.names[column]) if self.names else column + 1
        return Error(f"row {row + 1}, column {name}: {problem}")


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _has_number(cells: pa.Array) -> bool:
    """Numbers that are stored as text count too. So their column is refused, and not passed over."""
    if _is_number(cells.type):
        return True
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return False
    return any(NUMBER.fullmatch(cell.strip(UNITS)) for cell in cells.drop_null().to_pylist())


@contextlib.contextmanager
def _as_damage(kind: str) -> Iterator[None]:
    """Arrow and numpy raise any of these for a damaged file."""
    try:
        yield
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        TypeError,
        OverflowError,
        SyntaxError,
        tokenize.TokenError,
    ) as cause:
        raise Error(f"not a readable {kind}: {one_line(cause)}") from None


class ParquetTable(_TypedTable):
    """`stored` is where the unpacked file lies."""

    def __init__(self, path: PathLike, stored: Path) -> None:
        self.path = path
        self._stored = stored
        with self._opened() as file:
            self.rows = file.metadata.num_rows
            fields = file.schema_arrow.names
        self._fields = [name for name in fields if name not in INDEX_NAMES and not PANDAS_INDEX.fullmatch(name)]
        self.has_index = len(self._fields) < len(fields)
        self.names = distinct([name.strip() for name in self._fields])
        self._look_at_head(len(self._fields))

    @contextlib.contextmanager
    def _opened(self) -> Iterator["pa.parquet.ParquetFile"]:
        from pyarrow import parquet  # A table of text has no need of it.

        # Arrow would take a name for a URL. Without a buffer, it would hold a whole row group in memory.
        with _as_damage("Parquet file"), open(self._stored, "rb") as file:
            yield parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)

    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        fields = [self._fields[column] for column in columns]
        with self._opened() as file:
            for batch in file.iter_batches(rows, columns=fields, use_threads=False):
                yield [_decoded(batch[field]) for field in fields]


def _decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


class NpyTable(_TypedTable):
    """A matrix; a vector, as one column; or a structured array, whose fields name the columns."""

    def __init__(self, path: PathLike, stored: Path) -> None:
        self.path = path
        self._stored = stored
        array = self._mapped()
        fields = array.dtype.names
        if array.ndim not in ((1,) if fields else (1, 2)) or array.shape[1:] > (MOST_COLUMNS,):
            raise Error(f"a table has the shape (rows, columns), with at most {MOST_COLUMNS:,}; got {array.shape}")
        self.rows = len(array)
        self.has_index = False
        self.names = distinct([name.strip() for name in fields]) if fields else None
        self._look_at_head(len(_columns(array)))

    def _mapped(self) -> Array:
        with _as_damage(".npy array of numbers"):
            return np.load(self._stored, mmap_mode="r", allow_pickle=False, max_header_size=MOST_HEADER_BYTES)

    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        for some in batches(self.rows, rows):
            every_column = _columns(np.asarray(self._mapped()[some]))  # Mapped anew, to let go of the pages before.
            with _as_damage(".npy array of numbers"):
                batch = [_to_arrow(every_column[column]) for column in columns]
            yield batch


def _columns(array: Array) -> list[Array]:
    if array.dtype.names:
        return [array[name] for name in array.dtype.names]
    return [array] if array.ndim == 1 else list(array.T)


def _to_arrow(values: Array) -> pa.Array:
    """Arrow has no long doubles and no complex numbers, and takes only this machine's byte order."""
    if values.dtype.kind == "c":
        raise ValueError("its numbers are complex")
    return pa.array(values.astype(np.float64 if values.dtype.kind == "f" else values.dtype.newbyteorder("=")))
