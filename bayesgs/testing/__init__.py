"""The checks that hold the samplers to their declarations, for your own terms too."""

from bayesgs.testing.agreement import check_model, check_term
from bayesgs.testing.calibration import Calibration, calibrate

__all__ = ["Calibration", "calibrate", "check_model", "check_term"]
