"""Turn command-line options into records."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayesgs.data.labels import as_labels, find_column, levels_of, match_column
from bayesgs.data.maps import map_column
from bayesgs.data.readers.phenotypes import read_phenotypes
from bayesgs.errors import DataError, ModelError, preview


def responses(records: pd.DataFrame, traits: Sequence[str], as_list: bool) -> str | list[str]:
    """Return the traits, which may come one by one or separated by commas."""
    names = [
        name.strip()
        for given in traits
        for name in ([given] if match_column(records.columns, given) else given.split(","))
    ]
    return names if as_list or len(names) > 1 else names[0]


def select(records: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Keep the rows that have, in each column named, one of the values given for it."""
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise ModelError(f"--where takes COLUMN=VALUE, such as env=1; got {condition!r}.")
        wanted.setdefault(find_column(records.columns, name, "--where"), []).append(value.strip())
    for column, values in wanted.items():
        labels = pd.Series(as_labels(records[column]), records.index)
        present = levels_of(labels.to_numpy())
        if absent := [value for value in values if value not in present]:
            raise DataError(
                f"No row has {column}={absent[0]}. The values are {preview(present, 20)}."
            )
        records = records[labels.isin(values)]
    return records


def in_order(records: pd.DataFrame, trait: str, classes: str) -> pd.DataFrame:
    column, order = (
        find_column(records.columns, trait, "the response"),
        [x.strip() for x in classes.split(",")],
    )
    labels = as_labels(records[column])
    if len(strays := levels_of(labels).difference(order)) or len(set(order)) < len(order):
        raise DataError(
            f"--classes must name each class of {column!r} once; it lacks [{preview(strays)}]."
        )
    return records.assign(**{column: pd.Categorical(labels, order, ordered=True)})


def groups(path: Path | None, encoding: str | None) -> pd.Series | None:
    if path is None:
        return None
    table = read_phenotypes(path, missing=[], encoding=encoding)
    marker, group = map_column(table.columns, "marker"), match_column(table.columns, "group")
    if len(table.columns) == 2 and (marker or group):
        marker, group = sorted(table.columns, key=lambda x: (x == group) - (x == marker))
    if marker is None or group is None:
        raise DataError(
            f"--groups needs the headings marker and group; {path} has {preview(table.columns)}."
        )
    return read_phenotypes(path, line=marker, missing=[], encoding=encoding).set_index(marker)[
        group
    ]
