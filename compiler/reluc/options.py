"""The words that `export` takes. They stand apart so that the command line can know them without loading numpy."""

from pathlib import Path
from typing import Literal, get_args

from reluc_models.io.suffixes import PathLike, chosen_suffix
from reluc_runtime.base.errors import Error, choose

Form = Literal["relu", "dense", "fast", "c"]
Target = Literal["cpu", "gpu"]


def chosen_form(path: PathLike, form: str | None) -> Form:
    """The form to write. It must agree with the file's name, which chooses it if the user did not.

    >>> chosen_form("law.c", None), chosen_form("law.onnx", None), chosen_form("law.onnx", "fast")
    ('c', 'relu', 'fast')
    """
    chosen: Form | None = None if form is None else choose("form", form, get_args(Form))
    if chosen != "c" and chosen_suffix(path, "an exported network", [".onnx", ".c"]) == ".onnx":
        return chosen or "relu"
    if chosen not in (None, "c"):
        raise Error(
            f"cannot write {path}: the {chosen} form is ONNX; end the name in .onnx, or leave the form out for C"
        )
    if Path(path).suffix != ".c":  # A compiler takes .C for C++, and does not unpack .c.gz.
        raise Error(f"cannot write {path}: the c form is C source; end the name in .c")
    return "c"
