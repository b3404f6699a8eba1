"""What the commands print."""

import json
import sys
from collections.abc import Mapping

from reluc_models.names import printable


def answer(text: object, data: Mapping[str, object], as_json: bool) -> None:
    """Print a command's result, for a person or as JSON."""
    print(json.dumps(data) if as_json else printable(str(text)))


def say(kind: str, message: object) -> None:
    """Print an error or a warning, on one line."""
    line = str(message).replace("\n", " ")
    print(f"{kind}: {printable(line)}", file=sys.stderr)
