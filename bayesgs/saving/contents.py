"""What is saved of a model and of its draws, and how both are put back."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.errors import DataError, ModelError
from bayesgs.models.declared import DeclaredEffect
from bayesgs.models.kernel import KernelEffect
from bayesgs.store import Shelf, Store

if TYPE_CHECKING:
    from bayesgs.model import Model

_SUMS = ("fixed_sums", "divergences", "value_moments", "breeding_moments", "tallies")


def used_data(model: "Model") -> pd.DataFrame:
    """Return only the columns that the model reads, so that sharing a fit shares no others."""
    assembly, data = model._assembly, model._data
    if any(term.is_declared for term in model.terms):
        return data
    used: set[Any] = set(assembly.family.columns)
    for part in assembly.parts:
        used |= {part.trial.response, part.trial.weight, *part.trial.factors, *part.fixed.columns}
    for effect in assembly.effects:
        used |= {*effect.placement.columns, effect.placement.slope}
    return data.loc[:, [name in used for name in data.columns]]


def _decomposed(assembly: Assembly) -> dict[str, tuple[Any, Any]]:
    """Return each kernel's relationship, with the effect or the table that rotates it."""
    found: dict[str, tuple[Any, Any]] = {
        effect.name: (effect.relationship, effect)
        for effect in assembly.effects
        if isinstance(effect, KernelEffect)
    }
    for table in assembly.tables:
        if (first := table.related[0]).relationship is not None:
            found[first.name] = first.relationship, table
    return found


def bases(assembly: Assembly) -> dict[str, Any]:
    """Return the bases that components are drawn in, which another machine would not repeat."""
    return {
        name: [own.factor, own.reached, own.pivots, *owner.spectrum]
        for name, (own, owner) in _decomposed(assembly).items()
    }


def restore_bases(assembly: Assembly, saved: dict[str, Any]) -> None:
    for name, (own, owner) in _decomposed(assembly).items():
        own.factor, own.reached, own.pivots, *spectrum = saved[name]
        owner.spectrum = tuple(spectrum)
        vars(owner).pop("root", None)
    for effect in assembly.effects:
        if effect.relationship is not None:
            effect.components = effect.relationship.factor.shape[1]  # type: ignore[attr-defined]
            assembly.coords |= effect.coords()


def _shelves(store: Store) -> dict[str, Shelf]:
    names = [f"latents of {effect.name}" for effect in store.assembly.effects]
    own = dict(zip(names, store.latents, strict=True))
    return {"scalars": store.scalars, "values": store.values, "judged": store.judged, **own}


def draws(store: Store) -> dict[str, Any]:
    shelves = {name: [shelf.stride, shelf.arrays] for name, shelf in _shelves(store).items()}
    sums = {name: _sums(getattr(store, name)) for name in _SUMS}
    return {"count": store.draws, "shelves": shelves, "sums": sums}


def _sums(thing: Any) -> Any:
    if isinstance(thing, list):
        return [_sums(each) for each in thing]
    if isinstance(thing, np.ndarray | int):
        return thing
    fields = thing if isinstance(thing, dict) else vars(thing)
    return {name: _sums(value) for name, value in fields.items()}


def restore_draws(store: Store, saved: dict[str, Any]) -> None:
    store.draws = saved["count"]
    for name, shelf in _shelves(store).items():
        shelf.stride, shelf.arrays = saved["shelves"][name]
    store.latent_stride = max(
        store.values.stride, *(x.stride for x in [store.values, *store.latents])
    )
    for name in _SUMS:
        setattr(store, name, _filled(getattr(store, name), saved["sums"][name]))
    for effect in store.assembly.effects:
        if store.values.arrays[effect.name].shape[2:] != effect.shape:
            raise DataError(f"The saved draws of {effect.name!r} do not fit the model.")
        if isinstance(effect, DeclaredEffect):
            _check_handed_back(store, effect)


def _filled(empty: Any, saved: Any) -> Any:
    if isinstance(empty, list):
        return [_filled(*pair) for pair in zip(empty, saved, strict=True)]
    if isinstance(empty, np.ndarray | int | None):
        return saved
    fields = empty if isinstance(empty, dict) else vars(empty)
    fields.update({name: _filled(value, saved[name]) for name, value in fields.items()})
    return empty


def _check_handed_back(store: Store, effect: DeclaredEffect) -> None:
    kept, declaration = store.scalars.arrays | store.values.arrays, effect.declaration
    names = [effect.named(rv.name) for rv in declaration.model.free_RVs]
    try:
        read = declaration.given_variables([declaration.contribution])
        values = read(*(np.asarray(kept[name][0, 0], float) for name in names))[0]
    except (KeyError, TypeError, ValueError, IndexError):
        values = np.nan
    saved = kept[effect.name][0, 0]
    if not np.allclose(values, saved, 1e-4, 1e-4 * np.abs(saved).max()):
        raise ModelError(
            f"The term {effect.name!r} that was handed back does not give the saved values. Give "
            "the one that was fitted."
        )
