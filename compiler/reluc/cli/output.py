"""What the commands print."""

import json
import sys
from collections.abc import Mapping


def printable(text: str) -> str:
    """Text in which a name from a user's file cannot act on the terminal: control characters are spelled out."""
    return "".join(character if _is_harmless(character) else repr(character).strip("'") for character in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character == "\n"


def answer(text: object, data: Mapping[str, object], as_json: bool) -> None:
    """Print a command's result, for a person or as JSON."""
    print(json.dumps(data) if as_json else printable(str(text)))


def say(kind: str, message: object) -> None:
    """Print an error or a warning, on one line."""
    line = str(message).replace("\n", " ")
    print(f"{kind}: {printable(line)}", file=sys.stderr)
