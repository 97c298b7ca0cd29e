"""The options that ask a fit for decisions: which lines, and which regions."""

from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from bayesgs.errors import ModelError


@Parameter(name="*")
@dataclass(kw_only=True)
class Choices:
    """Selection and mapping.

    Parameters
    ----------
    top
        Give each line's probability of being among so many best.
    beat
        A check line, to give each line's probability of beating. May be repeated.
    index
        Rank on a weighted sum of traits, as in yield=1,height=-0.2.
    window
        The length of genomic windows, in the map's units. By default 20 markers.
    """

    top: int | None = None
    beat: list[str] | None = None
    index: str | None = None
    window: float | None = None

    @property
    def _weights(self) -> dict[str, float] | None:
        if self.index is None:
            return None
        try:
            pairs = (part.rsplit("=", 1) for part in self.index.split(","))
            return {trait.strip(): float(weight) for trait, weight in pairs}
        except ValueError:
            raise ModelError(
                f"--index is written as yield=1,height=-0.2; got {self.index!r}."
            ) from None

    def check(self, built: Any, checkpoint: Any) -> None:
        """Find a mistake in these on a few draws, before a long fit would be lost to it."""
        import warnings

        model = getattr(built, "model", built)
        asked = any(option is not None for option in vars(self).values())
        if (asked or checkpoint) and not hasattr(model, "to_pymc"):
            raise ModelError(
                "--top, --beat, --index, --window and --checkpoint need a single model."
            )
        if checkpoint and model is not built:
            raise ModelError("REML has no draws for --checkpoint to keep.")
        if asked:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tables(model.fit(2, 0, 1, 0, progress=False))

    def tables(self, fit: Any) -> dict[str, Any]:
        import pandas as pd

        tables, terms = {}, fit.window_terms or [None] * (self.window is not None)
        if self.top is not None or self.beat or self.index:
            tables["ranking.csv"] = fit.ranking(self.top, self.beat, weights=self._weights)
        if terms:
            windows = {name: fit.windows(name, size=self.window) for name in terms}
            tables["windows.csv"] = pd.concat(windows, names=["term"])
        return tables
