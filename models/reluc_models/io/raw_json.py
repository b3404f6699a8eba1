"""Loading a JSON file, for the formats that are built on it."""

import json
from collections import Counter
from typing import Any, TypeAlias

from reluc_models.io.files import read_text
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike

# Whatever a file holds. A reader uses it as if it had the right form, and turns what Python then raises into an Error.
RawJson: TypeAlias = Any


def load_json(path: PathLike, fold_case: bool = False) -> RawJson:
    """A JSON file's content. With `fold_case`, the keys are stripped and in lower case."""
    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=_folded_object if fold_case else _object)
    except RecursionError:
        raise Error("the JSON is nested too deeply; list the nodes, and refer to them by position") from None
    except ValueError as cause:
        raise Error(f"not valid JSON: {cause}") from None


def _object(pairs: list[tuple[str, RawJson]]) -> dict[str, RawJson]:
    """A key that is given twice is refused, as one of its values would be lost."""
    result = dict(pairs)
    if len(result) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = min(key for key, count in counts.items() if count > 1)
        raise Error(f"the key {show(repeated)} is given twice in one object")
    return result


def _folded_object(pairs: list[tuple[str, RawJson]]) -> dict[str, RawJson]:
    return _object([(key.strip().lower(), value) for key, value in pairs])
