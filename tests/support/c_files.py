"""Building exported C as a user would, and calling it."""

import ctypes
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

STRICT = "-Wall -Wextra -Werror -Wpedantic -Wconversion -Wshadow -Wdouble-promotion -Wmissing-prototypes -std=c99"
CLANG = os.environ.get("RELUC_CLANG") or shutil.which("clang")
COMPILERS = [compiler for compiler in (shutil.which("gcc"), CLANG) if compiler]

needs_compiler = pytest.mark.skipif(not COMPILERS, reason="there is no C compiler")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def object_of(path, compiler, *flags):
    """The object file, compiled with every warning as an error."""
    run(compiler, *STRICT.split(), *flags, "-c", path, "-o", path.with_suffix(".o"))
    return path.with_suffix(".o")


def undefined_symbols(path):
    return {line.split()[-1] for line in run("nm", "-u", path).splitlines()}


class Compiled:
    """An exported file's functions, for (n, inputs) points. Their types and sizes come from its header."""

    def __init__(self, path, *flags, compiler=None):
        header = path.with_suffix(".h").read_text()
        self.name, real = re.search(r"^void (\w+)\(const (\w+) \*x, \w+ \*y\);", header, re.M).groups()
        self.inputs, self.outputs = map(int, re.findall(r"^#define \w+PUTS (\d+)$", header, re.M))
        self.dtype = np.float32 if real == "float" else np.float64
        self.winner_type = np.int64 if "int64_t *winner" in header else np.int32
        library = path.with_name(f"{len(os.listdir(path.parent))}.so")  # A name that was loaded is never read again.
        run(compiler or COMPILERS[0], *STRICT.split(), "-O2", *flags, "-shared", "-fPIC", path, "-o", library)
        self.library = ctypes.CDLL(str(library))

    def _each(self, suffix, X, shape, dtype):
        X = np.ascontiguousarray(X, self.dtype).reshape(-1, self.inputs)
        results = np.full((len(X), *shape), 77, dtype)
        for x, result in zip(X, results):
            self.library[self.name + suffix](x.ctypes, result.ctypes)
        return results

    def __call__(self, X):
        return self._each("", X, [self.outputs], self.dtype)

    def winner(self, X):
        return self._each("_winner", X, [self.outputs], self.winner_type)

    def gradient(self, X):
        return self._each("_gradient", X, [self.outputs, self.inputs], self.dtype)
