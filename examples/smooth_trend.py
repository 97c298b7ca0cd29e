"""A term written outside the package: a random walk along a column, with an exact update."""

import numpy as np
import pymc as pm

import bayesgs as gs


class Trend(gs.Term):
    """A smooth curve through the whole numbers from 0 to `last` in a column."""

    def __init__(self, column, last, scale=0.5):
        super().__init__(name="trend")
        self.column, self.last, self.scale = column, last, scale

    def design(self, records):
        return 1.0 * (records[self.column].to_numpy()[:, None] > np.arange(self.last))

    def contribution(self, records):
        variance = pm.InverseGamma("step_variance", 3, 2 * self.scale**2)
        steps = pm.Normal("steps", 0, variance**0.5, shape=self.last)
        return self.design(records) @ steps

    def update(self, records, state, target, rng):  # optional: without it, NUTS samples the term
        design = self.design(records)
        weighted = design.T * target.precision
        covariance = np.linalg.inv(weighted @ design + np.eye(self.last) / state["step_variance"])
        mean = covariance @ weighted @ target.residual
        steps = rng.multivariate_normal(mean, covariance, method="cholesky")
        variance = (2 * self.scale**2 + steps @ steps / 2) / rng.gamma(3 + self.last / 2)
        return {"steps": steps, "step_variance": variance}
