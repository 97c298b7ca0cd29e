"""Stored draws as an `xarray.DataTree`, under the names of the PyMC declaration."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgs.store import FIXED, Store

_SAMPLE_DIMS = ("chain", "draw")


def to_datatree(store: Store, seed: int) -> xr.DataTree:
    """Return the groups `posterior` and `observed_data`, and `posterior_thinned` if one is needed.

    `posterior` has every draw. Variables that were thinned to fit the memory budget cannot share
    its draw dimension, so then `posterior_thinned` holds all variables at the draws that were kept.
    """
    assembly, stride = store.assembly, store.latent_stride
    complete = _scalars(store, stride) | _values(store, stride)
    scalars = {name: draws[:, ::stride] for name, draws in store.scalars.arrays.items()}
    rng, latent_names = np.random.default_rng([seed, 1]), []
    for effect, shelf in zip(assembly.effects, store.latents, strict=True):
        values = complete[f"{effect.name}_value"][1]
        for name, (dims, draws) in effect.variables(values, shelf.arrays, scalars, rng).items():
            complete[name] = (*_SAMPLE_DIMS, *([dims] if isinstance(dims, str) else dims)), draws
            latent_names.append(name)

    dims, y = assembly.residual.observed(assembly.y)
    coords = {dim: list(labels) for dim, labels in assembly.coords.items() if dim not in dims}
    groups = {"posterior": _dataset(store, complete, coords, stride)}
    if stride > 1:
        unthinned = _scalars(store, 1) | (_values(store, 1) if store.values.stride == 1 else {})
        # PyMC's helpers draw an absent variable from its prior, which would pass for a result. If
        # it is present but empty, they use the stored values that follow from it, or else stop.
        nothing = (*_SAMPLE_DIMS, "see_posterior_thinned"), np.empty((store.chains, store.draws, 0))
        unthinned |= dict.fromkeys(latent_names, nothing)
        groups = {
            "posterior": _dataset(store, unthinned, coords, 1),
            "posterior_thinned": groups["posterior"],
        }
    observed = {assembly.observed: (dims, y)}
    groups["observed_data"] = xr.Dataset(observed, {dim: assembly.coords[dim] for dim in dims})
    return xr.DataTree.from_dict(groups)


def _scalars(store: Store, stride: int) -> dict[str, Any]:
    assembly = store.assembly
    scalars = {name: draws[:, ::stride] for name, draws in store.scalars.arrays.items()}
    variables: dict[str, Any] = {}
    for correlation in assembly.correlations:
        partials = scalars.pop(correlation.variable)
        variables[correlation.variable] = (*_SAMPLE_DIMS, correlation.partial_dim), partials
        matrices = correlation.matrices(partials)
        variables[correlation.name] = (*_SAMPLE_DIMS, *correlation.dims), matrices
    # A family's members stand alone only if they are PyMC's own variables.
    free = {p.variable for p in assembly.parameters if not p.is_fixed}
    free |= {part.fixed.intercept for part in assembly.parts}
    for name, (dims, shape, members) in assembly.names.stacks(scalars).items():
        stack = np.stack([scalars[m] if m in free else scalars.pop(m) for m in members], axis=-1)
        variables[name] = (*_SAMPLE_DIMS, *dims), stack.reshape(*stack.shape[:2], *shape)
    return {name: (_SAMPLE_DIMS, draws) for name, draws in scalars.items()} | variables


def _values(store: Store, stride: int) -> dict[str, Any]:
    stored = {
        name: x[:, :: stride // store.values.stride] for name, x in store.values.arrays.items()
    }
    fixed = store.assembly.split_fixed(stored[FIXED])
    variables: dict[str, Any] = {
        name: ((*_SAMPLE_DIMS, f"{name}_column"), fixed[name])
        for name in store.assembly.fixed_labels
    }
    for effect in store.assembly.effects:
        variables[f"{effect.name}_value"] = (*_SAMPLE_DIMS, *effect.dims), stored[effect.name]
    for name, dims in store.assembly.kept_dims.items():
        if dims:
            variables[name] = (*_SAMPLE_DIMS, *dims), stored[name]
    return variables


def _dataset(
    store: Store, variables: dict[str, Any], coords: dict[str, Any], stride: int
) -> xr.Dataset:
    samples = {"chain": np.arange(store.chains), "draw": np.arange(0, store.draws, stride)}
    attrs = {"inference_library": "bayesgs", "sample_dims": list(_SAMPLE_DIMS)}
    return xr.Dataset(variables, {**samples, **coords}, attrs)
