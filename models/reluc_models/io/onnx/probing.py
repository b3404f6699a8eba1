"""Linear operators with many rules, such as Resize. Their weights are found by running them."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import sparse

from reluc_models.expr import algebra
from reluc_models.io.onnx import windows
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.folding import MOST_STEPS, work_out
from reluc_models.io.onnx.one_node import Operation, with_floats_as
from reluc_models.io.onnx.running import CannotRun
from reluc_models.io.onnx.symbolic import SymbolicTensor, TooLarge, add, require_size
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.types import Array

MOST_SLOW_STEPS = 1 << 16  # For ONNX's own implementations, which loop in Python.


def linear(op: str, attributes: Attributes, x: SymbolicTensor, *others: Array | None) -> SymbolicTensor:
    """An operator that is linear in its first input. It is run once for each element."""
    run = _as_function(Operation(op, attributes), x.shape, others, runs=x.index.size)
    shape = run(np.zeros(x.shape)).shape
    matrix = _matrix(run(unit.reshape(x.shape)).ravel() for unit in _units(x.index.size))
    return SymbolicTensor.of(algebra.linear(matrix, x.flat()), shape)


def separable(op: str, attributes: Attributes, x: SymbolicTensor, *others: Array | None) -> SymbolicTensor:
    """An operator that applies a matrix along each axis, and may add a constant. It is run once for each slice.

    Take an input that is 1 on slice i of an axis and 0 elsewhere. Any line of the output along that axis is then
    column i of the axis's matrix, times a gain that comes from the other axes.
    """
    run = _as_function(Operation(op, attributes), x.shape, others, runs=sum(x.shape))
    offset = finite(run(np.zeros(x.shape)), "the value that it fills in")
    gains = run(np.ones(x.shape)) - offset
    # The lines go through this place, so that they are not 0.
    place = tuple(int(i) for i in np.unravel_index(abs(gains).argmax(), gains.shape))
    gain = gains[place] or 1.0

    changed = 0
    result = x
    for axis, size in enumerate(x.shape):
        line: tuple[int | slice, ...] = (*place[:axis], slice(None), *place[axis + 1 :])
        slices = (np.moveaxis(np.broadcast_to(unit, _axis_last(x.shape, axis)), -1, axis) for unit in _units(size))
        matrix = _matrix(run(ones)[line] - offset[line] for ones in slices)
        if matrix.shape[0] != size or (matrix != gain * sparse.eye_array(size)).nnz:
            result = _along(axis, matrix / gain if changed else matrix, result)  # The gain counts only once.
            changed += 1
    return add(result, offset) if offset.any() else result


def conv_transpose(
    attributes: Attributes, x: SymbolicTensor, weights: Array, bias: Array | None = None
) -> SymbolicTensor:
    """It is a convolution with unusual windows. `weights` has shape (channel, filter in its group, *kernel)."""
    channels, _, *kernel = weights.shape
    window = math.prod(kernel)
    require_size((window, window), "a set of windows")
    # Number the input's positions from 1, and give each place in the window a filter that copies them.
    numbers = np.arange(1, math.prod(x.shape[2:]) + 1, dtype=np.float32).reshape(1, 1, *x.shape[2:])
    copying = np.eye(window, dtype=np.float32).reshape(1, window, *kernel)
    ungrouped = Attributes({**attributes.values, "group": 1}, attributes.opset)
    (copied,) = work_out(Operation("ConvTranspose", ungrouped), [numbers, copying])
    places = np.moveaxis(copied[0], 0, -1).astype(np.int64) - 1

    groups = attributes.integer("group", 1)
    filters = weights.reshape(groups, channels // groups, -1, window).swapaxes(1, 2)
    return windows.convolve(x, places, filters.reshape(-1, channels // groups, window), bias, groups)


def _as_function(
    operation: Operation, shape: tuple[int, ...], others: Sequence[Array | None], runs: int
) -> Callable[[Array], Array]:
    """The operation as a function of its first input, if so many runs of it are affordable."""
    example = [np.zeros(shape), *others]
    (output,) = operation.output_shapes([with_floats_as(np.float32, array) for array in example]) or [()]
    require_size(output)
    steps = runs * max(math.prod(shape), math.prod(output))
    if steps > MOST_STEPS:
        raise TooLarge.of("the table of its weights", MOST_STEPS)
    try:
        run = operation.in_widest_type(example)
    except CannotRun:
        if steps > MOST_SLOW_STEPS:
            raise
        run = operation.run
    return lambda x: run([x, *others])[0].astype(np.float64)


def _units(size: int) -> Iterable[Array]:
    """The rows of the identity matrix."""
    return (np.eye(1, size, i)[0] for i in range(size))


def _axis_last(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *shape[axis + 1 :], shape[axis])


def _matrix(columns: Iterable[Array]) -> sparse.csr_array:
    kept = []
    entries = 0
    for column in columns:
        kept.append(sparse.csr_array(finite(column, "a weight")[None]))
        entries += kept[-1].nnz
        require_size([entries], "a linear map")
    return sparse.vstack(kept).T.tocsr()


def _along(axis: int, matrix: sparse.csr_array, x: SymbolicTensor) -> SymbolicTensor:
    """The matrix times each line of x along an axis."""
    lines = SymbolicTensor(x.node, np.moveaxis(x.index, axis, -1))
    count = math.prod(lines.shape[:-1])
    require_size((count, matrix.nnz), "a linear map")
    blocks = sparse.kron(sparse.eye_array(count), matrix, format="csr")
    result = SymbolicTensor.of(algebra.linear(blocks, lines.flat()), (*lines.shape[:-1], matrix.shape[0]))
    return SymbolicTensor(result.node, np.moveaxis(result.index, -1, axis))
