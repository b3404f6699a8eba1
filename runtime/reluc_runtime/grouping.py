"""Sums and maxima over groups of a tensor's entries, in a way that survives export to ONNX.

Torch's own way is to scatter. But its tracing ONNX exporter writes a scatter in which a group's last entry replaces the
others. So while tracing, the entries of each group are gathered instead.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch

from reluc_runtime.base.ragged import by_key, ceil_log2, offsets_of, padded


def add_groups(start: torch.Tensor, entries: torch.Tensor, group: torch.Tensor, axis: int) -> torch.Tensor:
    """`start`, which has a place on the axis for each group, with each entry added to its group's place."""
    if torch.jit.is_tracing():
        return start + _gathered(entries, group, start.shape[axis], axis, 0.0, torch.sum)
    if torch.compiler.is_compiling():  # The other exporter drops `start` from an index_add with one entry to a group.
        return start.scatter_add(axis, group.unsqueeze(1 - axis).expand_as(entries), entries)
    return start.index_add(axis, group, entries)


def group_maxima(entries: torch.Tensor, group: torch.Tensor, count: int) -> torch.Tensor:
    """From (points, entries) to (points, groups). No group is empty."""
    if not torch.jit.is_tracing():
        zeros = entries.new_zeros(entries.shape[0], count)
        return zeros.scatter_reduce(1, group.expand_as(entries), entries, "amax", include_self=False)
    return _gathered(entries, group, count, 1, -np.inf, torch.amax)


def _gathered(
    entries: torch.Tensor,
    group: torch.Tensor,
    count: int,
    axis: int,
    filler: float,
    reduce: Callable[..., torch.Tensor],
) -> torch.Tensor:
    """Groups of about one size make a table, filled out with a value that changes nothing, and each row is reduced."""
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):  # The groups are constants.
        owner = group.cpu().numpy()
        sizes = np.bincount(owner, minlength=int(count))
        offsets = offsets_of(sizes)
        in_order = np.append(np.argsort(owner, kind="stable"), len(owner))
        with_filler = torch.nn.functional.pad(entries.transpose(axis, 1), (0, 1), value=filler)

        parts = []
        tables = by_key(ceil_log2(sizes.clip(1)))
        for _, chosen in tables:
            members, is_real = padded(offsets, chosen, sizes[chosen].max(initial=1))
            table = in_order[np.where(is_real, members, -1).T]
            parts.append(reduce(with_filler[:, torch.tensor(table, device=group.device)], 2))
        places = np.argsort(np.concatenate([chosen for _, chosen in tables]))
        return torch.cat(parts, dim=1)[:, torch.tensor(places, device=group.device)].transpose(axis, 1)
