"""Tables with a row for each trait, or for each environment."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.labels import as_labels, match_column
from bayesgs.errors import DataError, preview, tell

TRAIT = "trait"
"""The factor that a list of responses makes."""
_NO_PLACE = re.compile(
    r"(grand.?|overall.?)?(mean|average|avg|total)|sum|median|min|max|sem|std|stdev|var|cv|rank|"
    r"sd|se|blu[ep]s?|rep|replicate|block|plot|row|col|column|entry|(column \d+)",
    re.IGNORECASE,
)


def by_trait(rows: pd.DataFrame, traits: pd.Index) -> pd.DataFrame:
    """Return rows with a column of traits: their own, or else each row repeated for every trait."""
    column = match_column(rows.columns, TRAIT)
    if column is None:
        repeated = rows.iloc[np.repeat(np.arange(len(rows)), len(traits))]
        return repeated.assign(**{TRAIT: np.tile(traits.to_numpy(object), len(rows))})
    codes, given = pd.factorize(as_labels(rows[column]), use_na_sentinel=False)
    found = np.array([match_column(traits, label) for label in given], object)
    if pd.isna(found).any():
        raise DataError(
            f"Column {column!r} has {preview(given[pd.isna(found)])}, but the traits are "
            f"{preview(traits, 20)}."
        )
    return rows.drop(columns=column).assign(**{TRAIT: found[codes]})


def columns_by_environment(columns: Any, trait: str) -> dict[Any, str]:
    """Return the environment of each column such as yield_north, yield (north) or north.yield."""
    name, mark = re.escape(str(trait)), r"[\s_.:(\[-]+"
    pattern = re.compile(rf"{name}(?:{mark}|(?=\d))(.+?)[)\]]?|(.+?){mark}{name}", re.IGNORECASE)
    found = {column: pattern.fullmatch(str(column)) for column in columns}
    places = {column: match[1] or match[2] for column, match in found.items() if match}
    return {column: env for column, env in places.items() if not _NO_PLACE.fullmatch(env)}


def _refuse_hidden_trait(trait: str, environments: list[str]) -> None:
    for stem, _, rest in (re.sub(r"[\s.]", "_", env).partition("_") for env in environments):
        if rest in environments and stem not in environments:
            raise DataError(
                f"The headings of {trait!r} give the environments {rest!r} and '{stem}_{rest}'. If "
                f"'{trait}_{stem}' is another trait, list it in wide= too; else rename one."
            )


def lengthen(table: pd.DataFrame, line: str, traits: Sequence[str]) -> pd.DataFrame:
    """Return a row for each row and environment, from a column for each environment."""
    if taken := [name for name in ("env", *traits) if match_column(table.columns, name)]:
        raise DataError(f"It has a column {taken[0]!r}, so it is not wide. Leave out wide=.")
    others, spread = table.columns.drop(line), {}
    for trait in sorted(traits, key=len, reverse=True):
        spread[trait] = columns_by_environment(others, trait)
        if not spread[trait] and len(traits) == 1:
            numeric = table[others].apply(pd.to_numeric, errors="coerce").notna().any()
            numbers = others[numeric.to_numpy(bool)]
            spread[trait] = {name: name for name in numbers if not _NO_PLACE.fullmatch(name)}
            tell(f"Took the columns {preview(spread[trait], 20)} for environments of {trait!r}.")
        if not spread[trait]:
            raise DataError(f"No heading is like '{trait}_north'. They are {preview(table, 20)}.")
        _refuse_hidden_trait(trait, [*spread[trait].values()])
        others = others.drop(list(spread[trait]))
    parts = []
    for env in dict.fromkeys(env for trait in traits for env in spread[trait].values()):
        own = {t: table[k] for t in traits for k, place in spread[t].items() if place == env}
        parts.append(table[[line, *others]].assign(env=env, **own))
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
