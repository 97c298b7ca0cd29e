"""The `bayesgs` command."""

import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from bayesgs.cli.cv import cv
from bayesgs.cli.fit import fit
from bayesgs.cli.predict import predict
from bayesgs.cli.simulate import simulate
from bayesgs.errors import BayesGSError, BayesGSWarning, ConvergenceWarning

app = App(
    name="bayesgs",
    help="Genomic prediction: breeding values from markers and field records.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for command in (fit, predict, cv, simulate):
    app.command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A user's mistake is a message, not a traceback."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesGSWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary leads with it
        warnings.showwarning = lambda message, *_: print(f"Note: {message}", file=sys.stderr)
        try:
            return app(arguments) or 0
        except BayesGSError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
