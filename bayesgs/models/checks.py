"""Mixes of terms that make no model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayesgs.data.labels import levels_of
from bayesgs.errors import ModelError, preview
from bayesgs.models.context import Context
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm, Effect
from bayesgs.models.term import Term

RESERVED = ("residual", "intercept", "h2", "record", "plot", "chain", "draw")
_ENDINGS = """sd variance variance_ratio coefficient pi df lambda eta effect z scale included
partial correlation row_correlation column_correlation class local""".split()  # noqa: SIM905


def check_means(
    context: Context,
    env: str,
    plain: Sequence[Effect],
    crossed: Sequence[CrossedEffect],
    place: slice,
) -> None:
    """Refuse environments, or the like, that have no term for their means."""
    records = context.trial.records
    if len(environments := levels_of(records[env].to_numpy())) == 1:
        return
    level = environments.get_indexer(records[env])
    if any(env in effect.factors for effect in plain):
        return
    incidence = context.ordinary.incidence(level, np.ones(len(level)), len(environments))
    if np.allclose(np.sum(incidence.confounding**2, axis=0), incidence.information, 1e-7, 0):
        return
    mend = f"Add Fixed({env!r}) or Random({env!r}), or fit one environment at a time."
    for effect in [*plain, *crossed]:
        own = effect.level[place] if effect in crossed else effect.level
        pairs, recorded = len(np.unique(own * len(environments) + level)), np.unique(own)
        if effect.placement.slope is not None or not pairs == len(environments) == len(recorded):
            continue
        if effect.relationship is None:
            return
        factor = effect.relationship.factor[recorded]
        if np.linalg.matrix_rank(factor - factor.mean(axis=0), rtol=1e-5) == len(recorded) - 1:
            return
        mend = f"The matrix of Random({env!r}) is singular: add Random({env!r}, name='own_mean')."
    raise ModelError(
        f"The records come from {len(environments)} environments ({preview(environments)}), "
        f"but no term gives each its own mean. {mend}"
    )


def check_own_variables(
    effects: Sequence[BoundTerm], terms: Sequence[Term], others: Sequence[str]
) -> None:
    """Refuse a declared variable whose name the model has, or may come to have."""
    taken = {*RESERVED, *others}
    taken |= {f"{effect.name}_value" for effect in effects}
    stems = ["residual", *(term.name for term in terms if not term.is_declared)]
    taken |= {f"{stem}_{ending}" for stem in stems for ending in _ENDINGS}
    for effect in effects:
        if clashes := taken & set(effect.kept_dims()):
            raise ModelError(
                f"{effect.name!r} declares {preview(sorted(clashes))}, a name that the model "
                "already has. Rename the variable."
            )
        taken |= set(effect.kept_dims())


def check_names(terms: Sequence[Term]) -> None:
    flat = [term for term in terms if not term.is_random and term.priors[0] is None]
    others = (term.name for term in terms if term not in flat)
    names = Counter([*{term.name for term in flat}, *others, "residual"])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ModelError(
            f"The name {preview(repeated)} is used twice (the residual has its own). "
            "Give one of the terms another with name=."
        )
