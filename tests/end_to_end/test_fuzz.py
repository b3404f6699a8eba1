"""Damaged files give an envelope or a reluc.Error. RELUC_FUZZ sets the number of tries for each sample."""

import contextlib
import os
import random
import re

import numpy as np
import pytest

import reluc
from support.samples import SAMPLES, SMALL_PROPERTY, STORED

CONTENTS = {path.name: path.read_bytes() for folder in (SAMPLES, STORED) for path in folder.iterdir()}
CONTENTS["pieces.csv"] = b'Cuts;;\nx;Group;b\n1,5;"a";0\n-1;b;2e1\n\n0;a;3\n'
CONTENTS["plain.txt"] = b"# x y b\n1 2 3\n4 5 6\n"
CONTENTS["formula.txt"] = b"max(x + 2*y - 1, min(3*x, 4), -abs(y)/2, clip(x, 0, 1e3))"
CONTENTS["property.vnnlib"] = SMALL_PROPERTY.encode()
WORDS = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"1e308",
    b"nan",
    b"9" * 30,
    b"9" * 5000,
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'""',
    b"1/0",
]
WORDS += [bytes([c]) for c in b'\n\r\t ,;"#()[]<>.-*\0\xff'] + ["\u0661\u00b2".encode(), b"\\ud800"]


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        tokens = re.findall(rb"[\w.]+|.", content, re.DOTALL) or [b""]
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        tokens[at] = rng.choice(
            [rng.choice(WORDS), tokens[other], tokens[at] + rng.choice(WORDS), rng.randbytes(len(tokens[at]))]
        )
        cut = rng.choice([0] * 6 + [rng.randrange(20), len(tokens)])
        content = b"".join(tokens[: at + 1] + tokens[at + 1 + cut :])
    return content


def open_and_use(path):
    with contextlib.suppress(reluc.Error):
        if path.suffix == ".onnx":
            with contextlib.suppress(reluc.Error):
                str(reluc.inspect(path))
            with contextlib.suppress(reluc.Error):
                model = reluc.load(path)
                model(np.zeros(min(model.inputs, 99)))
        if path.suffix == ".vnnlib":
            f = reluc.read_property(path, abs(reluc.inputs(2))).envelope
        else:
            f = reluc.read(path, combine="max" if path.name in ("two_stages.cuts.json", "stage_3.csv") else None)
        if f.inputs < 1000:
            assert f(np.ones((2, f.inputs))).shape == reluc.compile(f)(np.ones((2, f.inputs))).shape


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(CONTENTS))
def test_damaged_files(name, tmp_path):
    rng = random.Random(name)
    for _ in range(int(os.environ.get("RELUC_FUZZ", 120))):
        (tmp_path / name).write_bytes(content := damaged(CONTENTS[name], rng))
        try:
            open_and_use(tmp_path / name)
        except Exception as crash:
            raise AssertionError(f"{crash!r} on {content[:300]!r}") from crash
