"""What a model's priors imply, before any fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.diagnostics.summaries import bounds
from bayesgs.samplers.chains import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class PriorPredictive:
    """Draws from the priors of a model's scalars.

    Attributes
    ----------
    draws
        A column for each scalar. `h2` is on a plot basis, from the variances that the terms are
        expected to have. `<name>_qtl` is the number of markers with an effect.
    """

    draws: pd.DataFrame

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the median, lower and upper. A heavy-tailed prior may have no mean."""
        columns = {"median": self.draws.median(), **bounds(self.draws.to_numpy(float), level)}
        return pd.DataFrame(columns).rename_axis("parameter")

    def plot(self) -> "Figure":
        """Draw the prior of each heritability and each number of QTL, or else of the variances."""
        from bayesgs.display.distributions import plot_priors

        return plot_priors(self.draws)

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.4g}".format, index_names=False)


def prior_predictive(assembly: Assembly, count: int, rng: np.random.Generator) -> PriorPredictive:
    drawn: Draws = {}
    for parameter in assembly.parameters:
        drawn[parameter.name] = parameter.draw_prior(drawn, count, rng)
    for correlation in assembly.correlations:
        shapes = correlation.shapes_at(drawn)
        drawn[correlation.variable] = rng.beta(shapes, shapes, (count, len(correlation.shapes)))
    for effect in assembly.effects:
        drawn |= effect.draw_prior(drawn, count, rng)
    sections = {part.h2: part.section for part in assembly.parts if part.section.breeding}
    scalars = {name: section.expected_heritability(drawn) for name, section in sections.items()}
    scalars |= {name: draws for name, draws in drawn.items() if draws.ndim == 1}
    return PriorPredictive(pd.DataFrame({assembly.names.label(k): x for k, x in scalars.items()}))
