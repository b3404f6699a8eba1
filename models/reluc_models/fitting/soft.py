"""Least squares for log-sum-exp, by Levenberg-Marquardt.

The unknowns are all the weights, flattened, and last the log of the temperature tau.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.fitting.data import BATCH_VALUES, SIGNS, Data
from reluc_models.fitting.partition import partition
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

WORK = 1e11  # Multiply-adds for one fit.
LEAST_STEPS = 10
MOST_STEPS = 900
CLOSE_ENOUGH = 1e-10  # The mean squared error, as a share of the data's variance.
PATIENCE = 10  # So many steps must bring the loss down to PROGRESS times what it was.
PROGRESS = 0.998

# The damping is a multiple of the Gram matrix's mean diagonal entry.
FIRST_DAMPING = 1e-3
LEAST_DAMPING = 1e-15
MOST_DAMPING = 1e6


class SoftModel(NamedTuple):
    weights: Array
    tau: float


class _SoftMax(NamedTuple):
    """One term at n points."""

    values: Array
    shares: Array  # (pieces, n): the derivative of the values in each piece's value.
    warming: Array  # The derivative of the values in log tau.


class _Equations(NamedTuple):
    """`gram @ change = pull`, over the unknowns that are `free`."""

    gram: Array
    pull: Array
    free: Array
    unit: float  # Of the damping.

    def solve(self, damping: float) -> Array:
        """The change in all the unknowns. More damping makes it shorter, and turns it towards the pull."""
        change = np.zeros(len(self.free))
        change[self.free] = np.linalg.solve(self.gram + damping * self.unit * np.eye(len(self.gram)), self.pull)
        return change


def soft_residuals(model: SoftModel, data: Data) -> Array:
    """The targets less the model's values."""
    pieces = model.weights.shape[1]
    values = np.zeros(len(data))
    for rows in batches(len(data), BATCH_VALUES // pieces):
        for sign, term in zip(SIGNS, model.weights):
            values[rows] += sign * _soft_max(term, model.tau, data.design[rows].T).values
    return data.y - values


def descend_soft(weights: Array, data: Data, effort: float = 1.0) -> SoftModel:
    """A smooth model, starting from the weights of a max. `effort` is the share of the usual work to spend."""
    data = data.first(max(50_000, 30 * weights.size))
    step_work = len(data) * weights.size**2
    steps = int(np.clip(effort * WORK / step_work, LEAST_STEPS, effort * MOST_STEPS))
    model = _softened(weights, data)
    residuals = soft_residuals(model, data)
    damping = FIRST_DAMPING
    losses = []
    for step in range(steps):
        reached(step / steps)
        loss = float(np.mean(residuals**2))
        losses.append(loss)
        has_stalled = step > PATIENCE and loss > PROGRESS * losses[-PATIENCE]
        if loss < CLOSE_ENOUGH or has_stalled:
            break

        equations = _linearised(model, data, residuals, loss)
        while True:  # Damp the step until it lowers the loss.
            if damping >= MOST_DAMPING:
                return model
            trial = _moved(model, equations.solve(damping), data)
            residuals = soft_residuals(trial, data)
            if np.mean(residuals**2) < loss:
                break
            damping *= 2.5
        model = trial
        damping = max(damping / 3, LEAST_DAMPING)
    return model


def _softened(weights: Array, data: Data) -> SoftModel:
    """The max, at a temperature of a few times its error, and shifted to undo the lift that this brings."""
    tau = max(5 * float(partition(weights, data).residuals.std()), 1e-9)
    shifted = weights.copy()
    shifted[0, :, -1] += soft_residuals(SoftModel(weights, tau), data).mean()
    return SoftModel(shifted, tau)


def _moved(model: SoftModel, change: Array, data: Data) -> SoftModel:
    """The model after a step, in which tau changes by a factor of e at most."""
    weights = model.weights + change[:-1].reshape(model.weights.shape)
    tau = model.tau * np.exp(change[-1].clip(-1, 1))
    return SoftModel(data.clipped(weights), float(tau))


def _linearised(model: SoftModel, data: Data, residuals: Array, loss: float) -> _Equations:
    """The Gauss-Newton equations, with the prior, and without the weights that are held at a bound."""
    weights = model.weights
    unknowns = weights.size + 1
    gram = np.zeros((unknowns, unknowns))
    pull = np.zeros(unknowns)
    for rows in batches(len(data), BATCH_VALUES // weights.size):
        jacobian = _jacobian(model, np.ascontiguousarray(data.design[rows].T))
        gram += jacobian @ jacobian.T
        pull += jacobian @ residuals[rows]

    # The temperature has no prior and no bounds.
    ridge, prior_pulls = data.prior(weights, loss)
    pull[:-1] += prior_pulls.ravel()
    gram += np.diag(np.append(np.broadcast_to(ridge, weights.shape), 0.0))
    free = np.append(data.can_move(weights, pull[:-1].reshape(weights.shape)), True)
    return _Equations(gram[free][:, free], pull[free], free, unit=np.trace(gram) / unknowns)


def _jacobian(model: SoftModel, columns: Array) -> Array:
    """The derivative of the model in each unknown (a row), at each point (a column, of x and 1)."""
    jacobian = np.zeros((model.weights.size + 1, columns.shape[1]))
    blocks = jacobian[:-1].reshape(*model.weights.shape, -1)
    for sign, term, block in zip(SIGNS, model.weights, blocks):
        soft = _soft_max(term, model.tau, columns)
        np.multiply(soft.shares[:, None], sign * columns, out=block)
        jacobian[-1] += sign * soft.warming
    return jacobian


def _soft_max(term: Array, tau: float, columns: Array) -> _SoftMax:
    """`tau * log(sum(exp(pieces / tau)))`, at points given as columns of x and 1."""
    heights = term @ columns
    top = heights.max(axis=0)
    heights -= top  # So that exp cannot overflow.
    shares = np.exp(heights * (1 / tau))
    total = shares.sum(axis=0)
    shares *= 1 / total
    lift = tau * np.log(total)
    return _SoftMax(top + lift, shares, warming=lift - np.einsum("mn,mn->n", shares, heights))
