"""The quick form of diagnostics/calibration.py."""

import pytest

import bayesgs as gs
import calibration


@pytest.mark.parametrize("kind", calibration.TERMS)
def test_ranks_are_uniform(kind):
    table = calibration.study(kind, 50, draws=200, chains=2).summary(studies=len(calibration.TERMS))
    assert {"h2", "last breeding_value"} <= set(table.index)
    assert table["inside"].all(), table


def test_a_wrong_model_is_outside_the_bands():
    model = calibration.term_model("GBLUP")

    def overconfident(data):
        return gs.Model(data, "y", model.terms, residual=gs.Residual(variance=0.1))

    result = gs.testing.calibrate(model, 40, fitted=overconfident, draws=200, chains=2)
    assert not result.summary().loc["h2", "inside"]


def test_priors_that_depend_on_the_responses_are_refused():
    model = calibration.term_model("GBLUP")
    with pytest.raises(gs.ModelError, match="depend on the responses"):
        gs.testing.calibrate(gs.Model(model._data, "y", model.terms), 2)
