"""Hand the declaration to PyMC."""

import arviz_base
import numpy as np
import pymc as pm

from bayesgs.assembly import Assembly
from bayesgs.judging import judge
from bayesgs.sampling import Run, Settings
from bayesgs.store import Batch, Store

_TARGET_ACCEPT = 0.98
"""With PyMC's 0.8, NUTS diverges in a half-t SD's tail, and gives its effects too little spread."""


def sample_with_pymc(assembly: Assembly, settings: Settings) -> Run:
    """Run plain `pm.sample` on the declaration, and store its draws as the fast path's are."""
    idata = arviz_base.convert_to_datatree(
        pm.sample(
            draws=settings.draws or 1000,
            tune=1000 if settings.tune is None else settings.tune,
            chains=settings.chains,
            cores=settings.cores,
            random_seed=settings.seed,
            target_accept=_TARGET_ACCEPT,
            progressbar=settings.progress,
            compute_convergence_checks=False,
            model=assembly.declare(),
        )
    )
    store = Store(assembly, *settings.storage)
    for chain in range(settings.chains):
        drawn = {
            str(name): draws.values[chain] for name, draws in idata["posterior"].data_vars.items()
        }
        drawn |= (scalars := assembly.read_scalars(drawn))
        fixed = [name for p in assembly.parts for name in (p.fixed.intercept, *p.fixed.labels)]
        batch = Batch(
            assembly,
            scalars,
            np.column_stack([drawn[name] for name in fixed]),
            {effect.name: drawn[f"{effect.name}_value"] for effect in assembly.effects},
            [effect.latent(drawn) for effect in assembly.effects],
        )
        if chain == 0:
            store.make_room(len(drawn[fixed[0]]), batch)
        store.add(chain, 0, batch)
    if "diverging" in (stats := idata["sample_stats"].to_dataset()):
        store.divergences = stats["diverging"].values.reshape(settings.chains, -1).sum(axis=1)
    return Run(store, judge(store), settings, idata=idata)
