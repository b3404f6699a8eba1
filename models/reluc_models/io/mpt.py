"""The C code that the Multi-Parametric Toolbox writes for an explicit controller. Only its tables are read.

A tie-breaking function (MPT_HTB, MPT_FTB, MPT_GTB) chooses among regions that overlap. It is not needed: where their
laws agree the choice does not matter, and where they do not the law is refused.
"""

import codecs
import math
import re
from typing import NamedTuple

import numpy as np

from reluc_models.io.files import open_content
from reluc_models.io.law import StoredLaw
from reluc_models.io.options import Options
from reluc_models.laws.law import Law
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike

CONTINUATION = re.compile(r"\\(?:\r\n?|\n)")
COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\r\n]*", re.DOTALL)
DEFINE = re.compile(r"#[ \t]*define[ \t]+(MPT_\w+)[ \t]+([^\r\n]*)")
TABLE = re.compile(r"\b(MPT_\w+)\s*\[[^=;{]{0,200}=\s*(\{[^;]*)")  # Words such as PROGMEM may come before the `=`.
COUNT = re.compile(r"(?ai)\(?\s*([1-9]\d{0,9})[ul]*\s*\)?")
TYPE_SUFFIX = re.compile(r"(?<=[\d.])[fFuUlL]+\b")


class Layout(NamedTuple):
    """The names that differ between the toolbox's two exports."""

    inputs: str
    outputs: str
    normals: str
    limits: str


TO_C = Layout(inputs="MPT_DOMAIN", outputs="MPT_RANGE", normals="MPT_A", limits="MPT_B")
EXPORT_TO_C = Layout(inputs="MPT_NX", outputs="MPT_NU", normals="MPT_H", limits="MPT_K")  # Also MPT2's mpt_exportc.


class Definitions:
    """The macros and the tables of a C file whose names start with MPT_."""

    def __init__(self, code: str) -> None:
        code = COMMENT.sub(" ", CONTINUATION.sub("", code))
        self._texts: dict[str, set[str]] = {}
        for name, text in [*DEFINE.findall(code), *TABLE.findall(code)]:
            self._texts.setdefault(name, set()).add(" ".join(text.split()))

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def count(self, name: str) -> int:
        text = self._text(name)
        match = COUNT.fullmatch(text)
        if not match:
            raise Error(f"{name} must be a whole number, at least 1; got {show(text)}")
        return int(match[1])

    def table(self, name: str, shape: tuple[int, ...], counted_by: str, may_be_infinite: bool = False) -> Array:
        """A flat table, in the shape that the counts call for."""
        entries, brace, _ = self._text(name).removeprefix("{").rpartition("}")
        if not brace:
            raise Error(f"{name} has no closing brace; the file may be cut short")
        words = TYPE_SUFFIX.sub("", entries).rstrip().removesuffix(",").split(",")
        try:
            numbers = np.array(words, np.float64)
        except ValueError:
            word = next(word for word in words if not _is_number(word))
            raise Error(f"{name} has {show(word.strip())} where a number should be") from None
        if len(numbers) != math.prod(shape):
            raise Error(
                f"{name} has {len(numbers):,} numbers, but going by {counted_by} it should have {math.prod(shape):,}; "
                "export the controller again"
            )
        is_valid = np.isfinite(numbers) | (may_be_infinite & (numbers == np.inf))
        if not is_valid.all():
            first = is_valid.argmin()
            raise Error(f"{name}[{first}] is {numbers[first]}, but it must be finite; export the controller again")
        return numbers.reshape(shape)

    def _text(self, name: str) -> str:
        if name not in self._texts:
            raise Error(f"it does not define {name}; expected the whole C file that MPT's toC or exportToC writes")
        text, *others = self._texts[name]
        if others:
            raise Error(f"it defines {name} in several ways, and reluc does not follow #if; delete all but one")
        return text


def read(path: PathLike, options: Options) -> StoredLaw:
    with open_content(path) as file:
        found = Definitions(_decoded(file.read()))
    layout = _layout(found)
    regions = found.count("MPT_NR")
    inputs = found.count(layout.inputs)
    outputs = found.count(layout.outputs)

    sizes = found.table("MPT_NC", (regions,), "MPT_NR")
    if (sizes != sizes.round().clip(0, np.iinfo(np.int32).max)).any():
        raise Error("MPT_NC must hold each region's count of rows; export the controller again")
    offsets = offsets_of(sizes.astype(np.int64))
    rows = int(offsets[-1])
    H = found.table(layout.normals, (rows, inputs), f"MPT_NC and {layout.inputs}")
    h = found.table(layout.limits, (rows,), "MPT_NC", may_be_infinite=True)
    slopes = found.table("MPT_F", (regions, outputs, inputs), f"MPT_NR, {layout.outputs} and {layout.inputs}")
    intercepts = found.table("MPT_G", (regions, outputs), f"MPT_NR and {layout.outputs}")

    binding = np.flatnonzero(h < np.inf)
    return StoredLaw(Law(H[binding], h[binding], binding.searchsorted(offsets), slopes, intercepts), options)


def _decoded(content: bytes) -> str:
    """The code is ASCII, and comments may be in any encoding. Editors on Windows may save it all as UTF-16."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8", errors="replace")


def _layout(found: Definitions) -> Layout:
    if "MPT_ST" in found:
        raise Error("this is MPT's search tree, which lacks the regions; export the controller without binaryTree")
    if TO_C.inputs not in found and EXPORT_TO_C.inputs in found:
        return EXPORT_TO_C
    if TO_C.inputs in found and "MPT_H" in found:  # Here that name is not the normals', but the quadratic terms'.
        raise Error("this function is piecewise quadratic, as a cost is; export the control law, with toC('primal')")
    return TO_C


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
