"""The examples in the source's docstrings. They may use `reluc` and `np`, and write files."""

import doctest
import importlib

import numpy as np
import pytest

import reluc
from support.sources import MODULES


@pytest.mark.parametrize("name", [name for name, path in MODULES.items() if ">>>" in path.read_text()])
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    # The errors claim to be from `reluc`, so doctest would not look for them in their own module.
    errors = {error.__name__: error.__doc__ for error in (reluc.Error, reluc.CheckFailed) if name.endswith(".errors")}
    monkeypatch.setattr(module, "__test__", errors, raising=False)
    result = doctest.testmod(module, extraglobs={"reluc": reluc, "np": np}, optionflags=doctest.ELLIPSIS)
    assert result.attempted and not result.failed
