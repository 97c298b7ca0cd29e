"""Stored draws as an `xarray.DataTree`, under the names of the PyMC declaration."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgs.models.marker_term import MarkerEffect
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

    groups = {"posterior": _dataset(store, complete, stride)}
    if stride > 1:
        unthinned = _scalars(store, 1) | (_values(store, 1) if store.values.stride == 1 else {})
        # PyMC's helpers draw an absent variable from its prior, which would pass for a result. If
        # it is present but empty, they use the stored values that follow from it, or else stop.
        nothing = (*_SAMPLE_DIMS, "see_posterior_thinned"), np.empty((store.chains, store.draws, 0))
        unthinned |= dict.fromkeys(latent_names, nothing)
        # PyMC 5 also draws it again if its dimension has no labels.
        labels = groups["posterior"].drop_dims("draw").coords
        groups = {
            "posterior": _dataset(store, unthinned, 1).assign_coords(labels),
            "posterior_thinned": groups["posterior"],
        }
    return xr.DataTree.from_dict(groups | {"observed_data": _observed(store)})


def stored_groups(store: Store) -> dict[str, xr.Dataset]:
    """Return the scalars, values and marker effects, without a copy of any large array."""
    by_stride = {1: _scalars(store, 1)}
    by_stride.setdefault(store.values.stride, {}).update(_values(store, store.values.stride))
    for effect, shelf in zip(store.assembly.effects, store.latents, strict=True):
        if isinstance(effect, MarkerEffect):
            draws = (*_SAMPLE_DIMS, effect.marker_dim), shelf.arrays["effects"]
            by_stride.setdefault(shelf.stride, {})[f"{effect.name}_effect"] = draws
    return {
        "posterior" + f"_every_{stride}" * (stride > 1): _dataset(store, variables, stride)
        for stride, variables in by_stride.items()
    } | {"observed_data": _observed(store)}


def _observed(store: Store) -> xr.Dataset:
    assembly = store.assembly
    dims, y = assembly.residual.observed(assembly.y)
    return xr.Dataset({assembly.observed: (dims, y)}, {dim: assembly.coords[dim] for dim in dims})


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
    step = stride // store.values.stride
    stored = {name: x[:, ::step] if step > 1 else x for name, x in store.values.arrays.items()}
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


def _dataset(store: Store, variables: dict[str, Any], stride: int) -> xr.Dataset:
    used = {dim for dims, _ in variables.values() for dim in dims}
    coords = {dim: list(labels) for dim, labels in store.assembly.coords.items() if dim in used}
    samples = {"chain": np.arange(store.chains), "draw": np.arange(0, store.draws, stride)}
    attrs = {"inference_library": "bayesgs", "sample_dims": list(_SAMPLE_DIMS)}
    return xr.Dataset(variables, {**samples, **coords}, attrs)
