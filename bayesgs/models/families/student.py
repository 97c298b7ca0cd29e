"""Student-t residuals, which give an outlying plot little weight."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from bayesgs.models.families.family import Family
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.trial import Trial
from bayesgs.samplers import responses
from bayesgs.samplers.chains import Draws, Pair

_DF = "residual_df"


class Student(Family):
    """`residual_variance` is still their variance: the squared scale times ν/(ν − 2)."""

    name = "student"

    def __init__(self, trial: Trial, df: Prior) -> None:
        super().__init__(trial)
        df = pm.Pareto.dist(1, 2) if df is None else df  # 1/ν is uniform from 0 to ½
        self.parameters = [Parameter(_DF, df, _DF, "variance", unit=1.0, start=6, floor=2)]
        self.description = "Student-t"

    def declare(
        self, name: str, mean: Any, sd: Any, scalars: Mapping[str, Any], width: Any
    ) -> None:
        scale = sd * (1 - 2 / scalars[_DF]) ** 0.5
        pm.StudentT(name, scalars[_DF], mu=mean, sigma=scale, observed=self.observed, dims="record")

    def redraw(self, unit: float, slots: Mapping[str, int]) -> Callable[[Pair], responses.Redraw]:
        given = self.observed / unit, self.trial.weights, (slots["residual_variance"], slots[_DF])
        return partial(responses.Student, *given, self.parameters[0].from_theta)

    def error(self, scalars: Draws) -> Any:
        df = scalars[_DF][:, None]
        return stats.t(df, scale=np.sqrt(1 - 2 / df))
