"""The result of cross-validation, as tidy tables."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.diagnostics.summaries import normal_reach
from bayesgs.errors import ModelError, preview
from bayesgs.evaluation.metrics import Scores, concordance, mean_and_error, score

_CELL = ["trait", "env"]
_TIE = 1e-9
_FOLD = ["repeat", "fold"]


class CrossValidation:
    """Every method's predictions of the same hidden records.

    Attributes
    ----------
    predictions : pandas.DataFrame
        model, repeat, fold, row (the data's own index), line, env, trait, observed, predicted, and
        the prediction's additive part `genetic` and its non-genetic part `fixed`.
    fits : pandas.DataFrame
        For each model, repeat, fold and trait: h2 in the training records, seconds, draws per
        chain, whether the predictions became `precise`, and any `error`.
    accuracy : str
        The column to judge by: "pearson", or "pearson_genetic" if a model has non-genetic effects
        besides the environments', which could pass for accuracy.
    """

    def __init__(
        self,
        predictions: pd.DataFrame,
        fits: pd.DataFrame,
        record: np.ndarray,
        cell: np.ndarray,
        sizes: np.ndarray,
        has_covariates: bool,
    ) -> None:
        """`record` and `cell` number each prediction's record, and its trait and environment.

        `sizes` counts the records in each cell.
        """
        self.predictions, self.fits = predictions, fits
        order = np.lexsort((cell, pd.factorize(predictions["model"])[0]))
        self._table = predictions.assign(record=record, size=sizes[cell]).iloc[order]
        self.accuracy = "pearson_genetic" if has_covariates else "pearson"

    @property
    def failures(self) -> pd.DataFrame:
        """The folds that could not be fitted, and why."""
        failed = self.fits.loc[self.fits["error"] != "", ["model", *_FOLD, "error"]]
        return failed.drop_duplicates(ignore_index=True)

    def folds(self) -> pd.DataFrame:
        """Return the metrics within each model, trait, environment and fold."""
        keys = ["model", *_CELL, *_FOLD]
        table, group = self._table, _groups(self._table, keys)
        scores = _score(table, "pearson", group)
        columns = {name: getattr(scores, name) for name in ("pearson", "slope", "rmse", "maape")}
        if self.accuracy != "pearson":
            columns = {self.accuracy: _score(table, self.accuracy, group).pearson} | columns
        if "brier" in table:
            by_fold = table[["observed", "predicted", "brier"]].groupby(group)
            columns["auc"] = by_fold.apply(
                lambda x: concordance(x["observed"], x["predicted"])
            ).to_numpy()
            columns["brier"] = by_fold["brier"].mean().to_numpy()
        columns["records"] = scores.records
        columns["unpredicted"] = np.bincount(group, table["predicted"].isna())
        labels = table.iloc[np.unique(group, return_index=True)[1]][keys].reset_index(drop=True)
        folds = labels.assign(**columns).astype({"records": int, "unpredicted": int})
        return folds.merge(self.fits[["model", *_FOLD, "trait", "h2", "seconds"]], how="left")

    def summary(self) -> pd.DataFrame:
        """Return the means over folds, for each model, trait and environment.

        `pearson_se` allows for repeats reusing the same lines. `slope` is of observed on predicted,
        so 1 is unbiased. `seconds` is per fold, and `unpredicted` is a count of records.
        """
        keys, rows = ["model", *_CELL], []
        for labels, cell in self._table.groupby(keys, sort=False, dropna=False):
            row, group = dict(zip(keys, labels, strict=True)), _groups(cell, _FOLD)
            for metric in dict.fromkeys([self.accuracy, "pearson"]):
                scores = _score(cell, metric, group)
                row[metric], row[f"{metric}_se"] = _mean(cell, scores.pearson, scores.influence)
            rows.append(row)
        folds = self.folds().groupby(keys, sort=False, dropna=False)
        rest = folds[
            [
                *["auc", "brier"] * ("brier" in self._table),
                "slope",
                "rmse",
                "maape",
                "h2",
                "seconds",
            ]
        ].mean()
        rest["unpredicted"] = folds["unpredicted"].sum()
        return pd.DataFrame(rows).join(rest.reset_index(drop=True)).astype({"env": object})

    def differences(self, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Return paired differences in accuracy, on the records that both methods predict.

        The columns are model, baseline, trait, env, difference, se, lower, upper, and `wins`, the
        share of folds in which the model is ahead.

        Parameters
        ----------
        baseline
            The model to compare the others with. By default all pairs are compared.
        """
        names = list(self._table["model"].unique())
        if baseline not in (None, *names):
            raise ModelError(f"There is no model {baseline!r}. There are {preview(names, 20)}.")
        pairs = list(itertools.combinations(names, 2))
        if baseline is not None:
            pairs = [(baseline, name) for name in names if name != baseline]
        predicted = self._table[self._table["predicted"].notna()].set_index("record")
        by_model, rows = {name: predicted[predicted["model"] == name] for name in names}, []
        for base, name in pairs:
            common = by_model[name].index.intersection(by_model[base].index)
            both = by_model[name].loc[common], by_model[base].loc[common]
            # A method without fixed effects, such as IBCF, can only be compared on the records.
            metric = self.accuracy if all(x["genetic"].notna().any() for x in both) else "pearson"
            cells = _groups(both[0], _CELL)
            for number in np.unique(cells):
                own, other = (table[cells == number] for table in both)
                a, b = (_score(table, metric, _groups(own, _FOLD)) for table in (own, other))
                gaps = a.pearson - b.pearson
                usable = np.isfinite(gaps)
                influence = (a.influence - b.influence) * usable[_groups(own, _FOLD)]
                wins = np.mean(gaps[usable] > _TIE) if usable.any() else np.nan
                rows.append(
                    (name, base, *own.iloc[0][_CELL], metric, *_mean(own, gaps, influence), wins)
                )
        columns = ["model", "baseline", *_CELL, "metric", "difference", "se", "wins"]
        table = pd.DataFrame(rows, columns=columns)
        reach = normal_reach(level) * table["se"]
        table.insert(7, "lower", table["difference"] - reach)
        table.insert(8, "upper", table["difference"] + reach)
        return table

    def plot(self) -> Any:
        """Return a Matplotlib figure of the folds' accuracies, and their mean and interval."""
        from bayesgs.evaluation.plots import plot_accuracy

        return plot_accuracy(self.summary(), self.folds(), self.accuracy)

    def plot_differences(self, baseline: str | None = None) -> Any:
        """Return a figure of the differences from a baseline, by default the first model."""
        from bayesgs.evaluation.plots import plot_differences

        differences = self.differences(baseline or self._table["model"].iloc[0])
        if differences.empty:
            raise ModelError("No two methods predicted the same records, so none can be compared.")
        return plot_differences(differences)

    def __repr__(self) -> str:
        table = self.summary().dropna(axis=1, how="all")
        text = table.to_string(index=False, float_format="{:.3g}".format)
        failed = len(self.failures)
        return text + (f"\n{failed:,} folds failed: see failures." if failed else "")


def _groups(table: pd.DataFrame, keys: list[str]) -> np.ndarray:
    return table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()


def _score(table: pd.DataFrame, metric: str, group: np.ndarray) -> Scores:
    observed, predicted = table["observed"], table["predicted"]
    if metric != "pearson":
        observed, predicted = observed - table["fixed"], table["genetic"]
    return score(observed.to_numpy(), predicted.to_numpy(), group, pd.factorize(table["line"])[0])


def _mean(cell: pd.DataFrame, by_fold: np.ndarray, influence: np.ndarray) -> tuple[float, float]:
    share = len(cell) / len(by_fold) / cell["size"].iloc[0]
    return mean_and_error(by_fold, influence, pd.factorize(cell["line"])[0], share)
