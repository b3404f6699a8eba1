"""Least squares for log-sum-exp, by Levenberg-Marquardt on all the weights and the temperature."""

import numpy as np

from reluc_models.fitting.partition import BATCH_VALUES, SIGNS, Data, assign, held
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

WORK = 1e11  # Multiply-adds for one fit.
MOST_STEPS = 900
CLOSE_ENOUGH = 1e-10  # The mean squared error, as a share of the data's variance.


def _term(columns: Array, term: Array, tau: float) -> tuple[Array, Array, Array]:
    """At points given as columns: the values, the pieces' shares, and the values' derivative in log tau."""
    table = term @ columns
    top = table.max(axis=0)
    table -= top
    shares = np.exp(table * (1 / tau))
    total = shares.sum(axis=0)
    shares *= 1 / total
    lift = tau * np.log(total)
    return top + lift, shares, lift - np.einsum("mn,mn->n", shares, table)


def soft_residuals(model: Array, tau: float, data: Data) -> Array:
    parts = batches(len(data), BATCH_VALUES // model.shape[1])
    values = [sum(sign * _term(data.Z[rows].T, term, tau)[0] for sign, term in zip(SIGNS, model)) for rows in parts]
    return data.y - np.concatenate(values)


def _normal_equations(model: Array, tau: float, data: Data, residuals: Array) -> tuple[Array, Array]:
    gram, pull = np.zeros((model.size + 1,) * 2), np.zeros(model.size + 1)
    for rows in batches(len(data), BATCH_VALUES // model.size):
        columns = np.ascontiguousarray(data.Z[rows].T)
        jacobian = np.zeros((model.size + 1, columns.shape[1]))
        for sign, term, block in zip(SIGNS, model, jacobian[:-1].reshape(*model.shape, -1)):
            _, shares, warming = _term(columns, term, tau)
            np.multiply(shares[:, None], sign * columns, out=block)
            jacobian[-1] += sign * warming
        gram += jacobian @ jacobian.T
        pull += jacobian @ residuals[rows]
    return gram, pull


def descend_soft(model: Array, data: Data, effort: float = 1.0) -> tuple[Array, float]:
    """The model and temperature, starting from a hard model."""
    data = data.rows(slice(max(50_000, 30 * model.size)))
    steps = int(np.clip(effort * WORK / (len(data) * model.size**2), 10, effort * MOST_STEPS))
    tau = max(5 * float(assign(model, data)[0].std()), 1e-9)
    damping, model = 1e-3, model.copy()
    model[0, :, -1] += soft_residuals(model, tau, data).mean()
    residuals, history = soft_residuals(model, tau, data), []
    for step in range(steps):
        reached(step / steps)
        history.append(loss := float(np.mean(residuals**2)))
        if loss < CLOSE_ENOUGH or (step > 10 and loss > 0.998 * history[-10]):
            break
        gram, pull = _normal_equations(model, tau, data, residuals)
        ridge, prior = data.prior(model, loss)
        pull[:-1] += prior.ravel()
        gram += np.diag(np.append(np.broadcast_to(ridge, model.shape), 0.0))
        free = np.append(~held(model, pull[:-1].reshape(model.shape), data), True)
        gram, scale = gram[free][:, free], np.trace(gram) / len(gram)
        while damping < 1e6:
            change = np.zeros(len(free))
            change[free] = np.linalg.solve(gram + damping * scale * np.eye(len(gram)), pull[free])
            trial = (
                (model + change[:-1].reshape(model.shape)).clip(*data.bounds(len(model))),
                tau * np.exp(change[-1].clip(-1, 1)),
            )
            if np.mean((errors := soft_residuals(*trial, data)) ** 2) < loss:
                (model, tau), residuals, damping = trial, errors, max(damping / 3, 1e-15)
                break
            damping *= 2.5
        else:
            break
    return model, float(tau)
