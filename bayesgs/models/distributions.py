"""A PyMC `.dist()` taken apart into a name and numbers, and put together again."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.mode import Mode
from pytensor.tensor.random.op import RandomVariable

UNCOMPILED = Mode(linker="py", optimizer="None")


class Parts(NamedTuple):
    """A distribution's class in PyMC, its operator's parameters, and any truncating bounds."""

    name: str
    parameters: list[Any]
    bounds: list[Any]


def take_apart(prior: Any) -> Parts | None:
    """Return None unless it is a standard distribution with constant parameters."""
    node, bounds = prior.owner, []
    if isinstance(node.op, TruncatedRV):
        node, bounds = node.op.base_rv_op.make_node(*node.inputs[:-2]), node.inputs[-2:]
    names = [name for name in pm.distributions.__all__ if _makes(name, node.op)]
    if not names or not (isinstance(node.op, RandomVariable) or node.op.extended_signature):
        return None
    parameters = node.op.dist_params(node)
    if rvs_in_graph([*parameters, *bounds]):
        return None
    values = ([x.eval(mode=UNCOMPILED).tolist() for x in own] for own in (parameters, bounds))
    return Parts(names[0], *values)


def _makes(name: str, op: Any) -> bool:
    if name == "LogitNormal":  # it has no operator of its own, but makes one each time
        return type(op).__name__ == name
    return getattr(getattr(pm.distributions, name), "rv_type", None) is type(op)


def put_together(parts: Parts) -> Any:
    if parts.name not in pm.distributions.__all__:
        raise KeyError(parts.name)
    kind = getattr(pm.distributions, parts.name)
    prior = getattr(kind, "rv_op", kind.dist)(
        *(pt.constant(np.float64(x)) for x in parts.parameters)
    )
    bounds = [bound if np.isfinite(bound) else None for bound in parts.bounds]
    return pm.Truncated.dist(prior, *bounds) if bounds else prior


def describe_distribution(prior: Any) -> str:
    """Print a distribution with its parameters worked out, which PyMC leaves as graphs."""
    if (parts := take_apart(prior)) is None:
        return str_for_dist(prior).rpartition(" ~ ")[2]
    values = [f"{x:.4g}" if np.ndim(x) == 0 else f"{np.size(x)} values" for x in parts.parameters]
    if parts.name in ("Gamma", "Exponential"):  # PyMC takes a rate, but holds its inverse
        values[-1] = f"scale={values[-1]}"
    truncated = " truncated from {:.4g} to {:.4g}".format(*parts.bounds) if parts.bounds else ""
    return f"{parts.name}({', '.join(values)}){truncated}"
