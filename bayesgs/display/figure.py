"""What all pictures share."""

import io
import math
import textwrap
from typing import Any

from matplotlib import figure as matplotlib_figure
from matplotlib.text import Text

from bayesgs.errors import ModelError

INK, ACCENT, GREY = "#1f4e79", "#d9730d", "0.65"
MOST_PANELS = 120
_LONGEST_LABEL = 40


class Figure(matplotlib_figure.Figure):
    """A figure that shows in a notebook without pyplot, and never reads a label as mathematics."""

    def draw(self, renderer: Any) -> None:
        for text in self.findobj(Text):
            text.set_parse_math(False)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100, metadata={"Software": None})
        return image.getvalue()


def panels(
    count: int, across: int, width: float, height: float, margin: float = 0.0, **options: Any
) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes, each of about this size in inches."""
    if count > MOST_PANELS:
        raise ModelError(f"There are {count} panels, over the limit of {MOST_PANELS}.")
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure((margin + width * across, 0.4 + height * down), layout="constrained")
    grid = figure.subplots(down, across, squeeze=False, **options).ravel()
    for axes in grid[count:]:
        axes.set_visible(False)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid[:count])


def title(axes: Any, text: Any) -> None:
    axes.set_title(textwrap.fill(str(text), _LONGEST_LABEL), fontsize="medium")


def short(label: Any) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def intervals(axes: Any, table: Any, **style: Any) -> None:
    """Draw a table's mean, lower and upper, with its first row on top."""
    places = range(len(table))
    axes.hlines(places, table["lower"], table["upper"], INK, **style)
    axes.plot(table["mean"], places, "o", color=INK, markersize=4)
    axes.set_yticks(places, [short(label) for label in table.index])
    axes.set_ylim(len(table) - 0.5, -0.5)
