"""Scores, tables and plots that both model cards have."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from broker.arrays import Floats
from training.release import TOLERATED_LOSS, Comparison


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, with floats as percentages."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{100 * value:.1f}"
        return str(value).replace("|", "\\|")

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in (header, ["---"] * len(header), *rows))


def comparison_section(comparisons: Sequence[Comparison], method: str) -> str:
    rows = ((each.test, each.new, each.current, "worse" if each.is_worse else "") for each in comparisons)
    return (
        f"## Against the model that it would replace\n\n{method} A loss of more than "
        f"{100 * TOLERATED_LOSS:.0f} points, and than the test's standard error, rejects the new model.\n\n"
        + table(["Test", "New, %", "Current, %", ""], rows)
    )


def confusion(truth: NDArray[np.int64], guess: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """Counts by true class (rows) and assigned class (columns)."""
    return np.bincount(truth * size + guess, minlength=size * size).reshape(size, size)


def recall_and_precision(counts: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Of each class in a confusion matrix; NaN where nothing counts."""
    with np.errstate(invalid="ignore"):
        return counts.diagonal() / counts.sum(axis=1), counts.diagonal() / counts.sum(axis=0)


def confusion_table(counts: NDArray[np.int64], classes: Sequence[str]) -> str:
    recall, precision = recall_and_precision(counts)
    rows = [[name, *row, hit] for name, row, hit in zip(classes, counts, recall, strict=True) if row.any()]
    precision[np.isnan(recall)] = np.nan
    return table(["True class", *classes, "Recall, %"], [*rows, ["Precision, %", *precision, ""]])


def draw_confusion(axes: Axes, counts: NDArray[np.int64], classes: Sequence[str], title: str) -> None:
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(shares >= 0.005), strict=True):
        share = shares[row, column]
        colour = "white" if share > 0.5 else "black"
        axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(len(classes)), classes)
    axes.set_yticks(range(len(classes)), classes)
    axes.set(title=title, xlabel="assigned, % of the row", ylabel="true")
