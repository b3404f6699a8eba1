"""Pickles name each class by its module. Those written by reluc 0.1.0 name two modules that have since moved."""

import sys

from reluc_models.expr import nodes
from reluc_runtime.base import box


def accept_old_module_names() -> None:
    sys.modules["reluc_models.graph"] = nodes
    sys.modules["reluc_runtime.box"] = box
