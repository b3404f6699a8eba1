"""Print reluc's figures beside their targets, each side timed in this run.

Usage: python benchmarks/run.py [NAME ...], to run only the benchmarks with those names.
"""

import importlib
import inspect
import os
import sys
import tempfile
from pathlib import Path

import timing

MODULES = [
    "compiling",
    "evaluating",
    "looping",
    "files",
    "on_gpu",
    "verifying",
    "rewriting",
    "modelling",
    "shrinking",
    "embedding",
    "doors",
]

if __name__ == "__main__":
    sys.path += [str(Path(__file__).resolve().parent.parent / folder) for folder in ("examples", "tests")]
    benchmarks = {
        name.removeprefix("bench_"): function
        for module in map(importlib.import_module, MODULES)
        for name, function in vars(module).items()
        if name.startswith("bench_") and inspect.isfunction(function)
    }
    if unknown := set(sys.argv[1:]) - set(benchmarks):
        sys.exit(f"no benchmark is named {min(unknown)}; the names are {', '.join(benchmarks)}")
    timing.row("what", "measured", "target")
    timing.row("---", "---", "---")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
