"""SDDP.jl's cuts: one output for each node that has any.

The file is a list of `{node, single_cuts, multi_cuts, risk_set_cuts}`. A cut is `{intercept, coefficients, state}`,
and stands for `intercept + coefficients @ (x - state)`. Its coefficients and its state go by name.
"""

import warnings

from reluc_models.builders import affine, extreme_affine
from reluc_models.envelope import Envelope, elementwise, stack
from reluc_models.io.options import Options
from reluc_models.io.raw_json import RawJson, load_json
from reluc_models.names import natural_order
from reluc_runtime.base.arguments import finite, whole
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array, PathLike

MOST_ENTRIES = 1 << 27


def read(path: PathLike, options: Options) -> Envelope:
    nodes = load_json(path)
    try:
        names = _state_names(nodes)
        options.require_combine()
        builder = _Builder(names, options)
        outputs = builder.outputs(nodes)
    except Error:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as cause:
        raise Error(f"not a list of SDDP.jl's nodes and cuts: {type(cause).__name__} {one_line(cause)}") from None
    if builder.votes.are_against():
        warnings.warn(
            f'most cuts lose at their own state with combine="{options.combine}"; check the model\'s sense',
            stacklevel=3,  # The caller of reluc.read.
        )
    return stack({name: outputs[name] for name in natural_order(outputs)}).named(names)


def _cuts_of(node: RawJson) -> list[RawJson]:
    return [*node.get("single_cuts", []), *node.get("multi_cuts", [])]


def _state_names(nodes: RawJson) -> list[str]:
    """The names that any cut has a coefficient for. Refuses a file that is another solver's, or too large."""
    cuts_by_node = {str(node["node"]): _cuts_of(node) for node in nodes}
    cuts = [cut for own in cuts_by_node.values() for cut in own]
    if not all(isinstance(cut, dict) and isinstance(cut.get("coefficients"), dict) for cut in cuts):
        raise Error("these cuts are not SDDP.jl's, whose coefficients go by name; DualSDDP.jl's are not supported")
    names = natural_order({name for cut in cuts for name in cut["coefficients"]})
    if not names:
        raise Error("no node has any cuts on a state; the model may not have been trained")
    if len(cuts_by_node) < len(nodes) or len(cuts) * len(names) > MOST_ENTRIES:
        raise Error(f"a node is listed twice, or the cuts are past the limit of {MOST_ENTRIES:,} coefficients")
    return names


class _Votes:
    """A hint at the model's sense, which the file does not store: a cut is usually the winner at its own state."""

    MOST_CUTS = 200  # Of each envelope, as the cost is the square of their number.

    def __init__(self, sign: float) -> None:
        self.sign = sign
        self.winning = 0
        self.losing = 0

    def count(self, slopes: Array, intercepts: Array, states: Array) -> None:
        if not states.any():  # Old files have none.
            return
        few = slice(self.MOST_CUTS)
        heights = self.sign * (states[few] @ slopes[few].T + intercepts[few])  # Of cut j at state i.
        own = heights.diagonal()
        self.winning += int((own >= heights.max(axis=1)).sum())
        self.losing += int((own <= heights.min(axis=1)).sum())

    def are_against(self) -> bool:
        """Only by a clear margin, so that a handful of cuts raises no alarm."""
        return self.losing > 2 * self.winning + 4


class _Builder:
    """Turns nodes into envelopes of the states `names`."""

    def __init__(self, names: list[str], options: Options) -> None:
        self.names = names
        self.options = options
        self.votes = _Votes(options.sign)

    def outputs(self, nodes: RawJson) -> dict[str, Envelope]:
        outputs = {}
        for node in nodes:
            # A node without cuts is worth 0 if it is the last, and is unknown if it is untrained. The file cannot say.
            if not _cuts_of(node):
                continue
            try:
                outputs[str(node["node"])] = self.cost_to_go(node)
            except Error as cause:
                raise Error(f"node {show(node['node'])}: {cause}") from None
        return outputs

    def cost_to_go(self, node: RawJson) -> Envelope:
        """The worst of the single cuts, the risk-weighted sums of the multi-cuts, and the bound."""
        parts: list[Envelope] = []
        if node.get("single_cuts"):
            parts.append(self.envelope(node["single_cuts"]))
        if node.get("multi_cuts"):
            parts.extend(self.weighted_sums(node))
        worst = parts[0] if len(parts) == 1 else elementwise(self.options.sign, parts)
        return self.options.bounded(worst)

    def weighted_sums(self, node: RawJson) -> Envelope:
        """An output for each row p of the risk set: the sum of p[w] times the envelope of realization w's cuts."""
        weights = finite(node.get("risk_set_cuts") or [], "risk_set_cuts")
        cuts: dict[int, list[RawJson]] = {}  # By realization, which counts from 1.
        for cut in node["multi_cuts"]:
            cuts.setdefault(whole(cut["realization"], "realization"), []).append(cut)
        if weights.ndim != 2 or max(cuts) > weights.shape[1]:
            raise Error("its multi-cuts need risk_set_cuts with a weight for every realization")
        realizations = weights.shape[1]
        if len(cuts) < realizations and self.options.bound is None:
            raise Error("one of its realizations has no cuts, so its value is the model's bound; pass bound=")
        values = [self.realization_value(cuts.get(w, [])) for w in range(1, realizations + 1)]
        return stack(values) @ weights.T

    def realization_value(self, cuts: list[RawJson]) -> Envelope:
        if cuts:
            return self.options.bounded(self.envelope(cuts))
        no_slopes = [0.0 for _ in self.names]
        return affine([no_slopes], [self.options.bound or 0.0])

    def envelope(self, cuts: list[RawJson]) -> Envelope:
        slopes = self.matrix(cuts, "coefficients")
        states = self.matrix(cuts, "state")
        _require_whole_states(cuts)
        heights = finite([cut["intercept"] for cut in cuts], "intercept").reshape(len(cuts))  # At their states.
        intercepts = heights - (slopes * states).sum(axis=1)
        self.votes.count(slopes, intercepts, states)
        return extreme_affine(self.options.sign, slopes, intercepts)

    def matrix(self, cuts: list[RawJson], field: str) -> Array:
        """One field of the cuts, of shape (cuts, states). What is absent is 0."""
        rows = []
        for cut in cuts:
            by_name = cut.get(field) or {}
            rows.append([by_name.get(name, 0.0) for name in self.names])
        return finite(rows, field)


def _require_whole_states(cuts: list[RawJson]) -> None:
    """A cut may have no state, and is then taken at 0. Part of one would give a wrong intercept."""
    for cut in cuts:
        if cut.get("state") and not cut["coefficients"].keys() <= cut["state"].keys():
            absent = cut["coefficients"].keys() - cut["state"].keys()
            raise Error(f"a cut's state lacks {show(min(absent))}")
