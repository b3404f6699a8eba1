"""SDDP.jl's cuts: one output for each node that has any. A cut's intercept is its height at its `state`."""

import warnings
from typing import Any

from reluc_models.builders import affine, extreme_affine
from reluc_models.envelope import Envelope, elementwise, stack
from reluc_models.io.native import load_json
from reluc_models.io.options import Options
from reluc_models.names import natural_order
from reluc_runtime.base.arguments import finite, whole
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array, PathLike

MOST_ENTRIES = 1 << 27
HINT_CUTS = 200


def _arrays(cuts: list[dict[str, Any]], names: list[str]) -> tuple[Array, Array, Array]:
    """The slopes, the intercepts at 0, and the states."""
    slopes, states = (
        finite([[(cut.get(key) or {}).get(name, 0.0) for name in names] for cut in cuts], key)
        for key in ("coefficients", "state")
    )
    for cut in cuts:
        if cut.get("state") and not cut["coefficients"].keys() <= cut["state"].keys():
            raise Error(f"a cut's state lacks {show(min(cut['coefficients'].keys() - cut['state'].keys()))}")
    return (
        slopes,
        finite([cut["intercept"] for cut in cuts], "intercept").reshape(len(cuts)) - (slopes * states).sum(axis=1),
        states,
    )


class _Reader:
    def __init__(self, names: list[str], options: Options) -> None:
        self.names, self.options = names, options
        self.agreeing = self.opposed = 0

    def envelope(self, cuts: list[dict[str, Any]]) -> Envelope:
        A, b, states = _arrays(cuts, self.names)
        # A cut is usually the winner at its own state, which hints at the model's sense.
        table = self.options.sign * (states[:HINT_CUTS] @ A[:HINT_CUTS].T + b[:HINT_CUTS])
        if states.any():
            self.agreeing += int((table.diagonal() >= table.max(axis=1)).sum())
            self.opposed += int((table.diagonal() <= table.min(axis=1)).sum())
        return extreme_affine(self.options.sign, A, b)

    def node(self, node: dict[str, Any]) -> Envelope:
        """The cuts' envelope; for multi-cut, the worst risk-weighted sum of each realization's own."""
        parts, options = [self.envelope(node["single_cuts"])] if node.get("single_cuts") else [], self.options
        if node.get("multi_cuts"):
            weights = finite(node.get("risk_set_cuts") or [], "risk_set_cuts")
            by_realization: dict[int, list[Any]] = {}
            for cut in node["multi_cuts"]:
                by_realization.setdefault(whole(cut["realization"], "realization"), []).append(cut)
            if weights.ndim != 2 or max(by_realization) > weights.shape[1]:
                raise Error("its multi-cuts need risk_set_cuts with a weight for every realization")
            if len(by_realization) < weights.shape[1] and options.bound is None:
                raise Error("one of its realizations has no cuts, so its value is the model's bound; pass bound=")
            values = [
                options.bounded(self.envelope(by_realization[w]))
                if w in by_realization
                else affine([[0.0] * len(self.names)], [options.bound or 0.0])
                for w in range(1, weights.shape[1] + 1)
            ]
            parts += list(weights @ stack(values))
        return options.bounded(parts[0] if len(parts) == 1 else elementwise(options.sign, parts))


def read(path: PathLike, options: Options) -> Envelope:
    nodes = load_json(path)
    try:
        cuts = {str(node["node"]): [*node.get("single_cuts", []), *node.get("multi_cuts", [])] for node in nodes}
        every = [cut for found in cuts.values() for cut in found]
        if any(not isinstance(cut, dict) or not isinstance(cut.get("coefficients"), dict) for cut in every):
            raise Error("these cuts are not SDDP.jl's, whose coefficients go by name; DualSDDP.jl's are not supported")
        names = natural_order({name for cut in every for name in cut["coefficients"]})
        if not names:
            raise Error("no node has any cuts on a state; the model may not have been trained")
        if len(cuts) < len(nodes) or len(every) * len(names) > MOST_ENTRIES:
            raise Error(f"a node is listed twice, or the cuts are past the limit of {MOST_ENTRIES:,} coefficients")
        options.require_combine()
        reader, outputs = _Reader(names, options), {}
        # A node without cuts is worth 0 if it is the last, and is unknown if it is untrained. The file cannot say.
        for node in (node for node in nodes if cuts[str(node["node"])]):
            try:
                outputs[str(node["node"])] = reader.node(node)
            except Error as cause:
                raise Error(f"node {show(node['node'])}: {cause}") from None
    except Error:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as cause:
        raise Error(f"not a list of SDDP.jl's nodes and cuts: {type(cause).__name__} {one_line(cause)}") from None
    if reader.opposed > 2 * reader.agreeing + 4:
        warnings.warn(
            f'most cuts lose at their own state with combine="{options.combine}"; check the model\'s sense',
            stacklevel=3,
        )
    return stack({name: outputs[name] for name in natural_order(outputs)}).named(names)
