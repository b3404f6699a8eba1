"""What the reader and the writer of formulas must agree on."""

import json
import re

MOST_NESTING = 50_000
MOST_INPUTS = 10_000
WORD = r"[^\W\d]\w*(?:\[[0-9]+\])?"  # A name such as x or v[2].
QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'  # Any other name, as JSON writes it.
RESERVED = ("nan", "inf", "infinity", "max", "min", "abs", "relu", "clip")


def spelled(name: str) -> str:
    """A name as it stands in a formula.

    >>> print(spelled("x"), spelled("flow, m3"), spelled("max"))
    x "flow, m3" "max"
    """
    is_word = re.fullmatch(WORD, name) and name.lower() not in RESERVED
    return name if is_word else json.dumps(name, ensure_ascii=not name.isprintable())


def meant(token: str) -> str:
    """The inverse of `spelled`."""
    return str(json.loads(token)) if token.startswith('"') else token
