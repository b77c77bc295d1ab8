"""Matplotlib figures. They use no global state, and never parse text as math."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_LINE_STYLES = ("-", "--", ":")
Arguments = ParamSpec("Arguments")


def _apply_style(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def draw_with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return draw_with_style


def render_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()


def render_svg(figure: Figure) -> bytes:
    """The text stays text, so that it can be edited."""
    stream = io.BytesIO()
    with matplotlib.rc_context(_STYLE | {"svg.fonttype": "none"}):
        figure.savefig(stream, format="svg")
    return stream.getvalue()


@_apply_style
def plot_accuracy_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    steps = pd.DataFrame(history, range(1, len(history) + 1))
    figure, axes = _create_axes("Step", "Accuracy")
    axes.plot(steps.accuracy.rolling(10, min_periods=1).mean(), label="training (mean of 10 batches)")
    if "validation_accuracy" in steps:
        axes.plot(steps.validation_accuracy.dropna(), marker="o", label="validation")
    axes.legend(loc="lower right")
    return figure


@_apply_style
def plot_training_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    figure = plot_accuracy_curves(history)
    steps = pd.DataFrame(history, range(1, len(history) + 1))
    losses = figure.axes[0].twinx()
    losses.plot(steps.loss.rolling(10, min_periods=1).mean(), color="gray", linestyle="--")
    losses.set(ylabel="Loss (dashed)", ylim=(0, None))
    losses.spines.right.set_visible(True)
    figure.axes[0].legend(loc="center right")
    return figure


@_apply_style
def plot_class_roc_curves(targets: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]) -> Figure:
    """`targets` says whether each row has each class, in the shape of `probabilities`."""
    figure, axes = _create_square_axes("False alarms (1 - specificity)", "Sensitivity")
    present = np.flatnonzero(targets.any(axis=0) & ~targets.all(axis=0)).tolist()
    lines = [axes.plot(*_compute_roc_curve(targets[:, index], probabilities[:, index]))[0] for index in present]
    axes.legend(lines, [classes[index] for index in present], loc="lower right")
    return figure


def _compute_roc_curve(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates. scikit-learn's would add a second of imports to `train`."""
    levels = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.bincount(levels, side).cumsum() / max(1, side.sum()) for side in (~is_positive, is_positive))
    return np.r_[0, false], np.r_[0, true]


@_apply_style
def plot_reliability_diagram(bins: pd.DataFrame) -> Figure:
    figure, axes = _create_square_axes("Confidence", "Share that is right")
    axes.scatter(bins.confidence, bins.accuracy, 15 + 300 * bins.scans / bins.scans.sum(), clip_on=False)
    for row in bins.itertuples():
        axes.annotate(f"{row.scans:,}", (row.confidence, row.accuracy), (8, -12), textcoords="offset points", size=7)
    return figure


@_apply_style
def plot_mean_roc_curves(results: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Plot the mean of the one-vs-rest curves, for each name's labels and probabilities."""
    figure, axes = _create_axes("1 - specificity", "Sensitivity")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    grid = np.linspace(0, 1, 501)
    for index, (name, (y_true, probabilities)) in enumerate(results.items()):
        curves = [np.interp(grid, *_compute_roc_curve(y_true == c, probabilities[:, c])) for c in np.unique(y_true)]
        axes.plot([0, *grid], [0, *np.mean(curves, axis=0)], label=name, linestyle=_LINE_STYLES[index // 10 % 3])
    figure.legend(loc="outside right center", frameon=False)
    return figure


@_apply_style
def plot_trends(runs: pd.DataFrame, x: str, bounds: Mapping[str, float]) -> Figure:
    """Plot each method's mean balanced accuracy and standard deviation along `x`, with `bounds` as dashed lines."""
    figure, axes = _create_axes(x, "Balanced accuracy")
    values = list(dict.fromkeys(runs.x))
    for index, (name, rows) in enumerate(runs.groupby("method", sort=False)):
        scores = rows.groupby("x", sort=False).balanced_accuracy.agg(["mean", "std"])
        positions = [values.index(value) for value in scores.index]
        axes.errorbar(positions, scores["mean"], scores["std"].fillna(0), marker="o", capsize=3, label=name)
        if name in bounds:
            axes.axhline(bounds[name], color=f"C{index}", linestyle="--", label=f"{name}, all labels")
    axes.set_xticks(range(len(values)), values)
    figure.legend(loc="outside right center", frameon=False)
    return figure


@_apply_style
def plot_confusion_matrices(
    matrices: Mapping[str, np.ndarray], classes: Sequence[str], shows_counts: bool = False
) -> Figure:
    figure, panels = _create_axes_grid(list(matrices))
    for axes, matrix in zip(panels, matrices.values(), strict=True):
        fractions = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (row, column), fraction in np.ndenumerate(fractions):
            color = "white" if fraction > 0.5 else "black"
            text = f"{matrix[row, column]:,}\n{fraction:.0%}" if shows_counts else f"{fraction:.0%}"
            axes.text(column, row, text, ha="center", va="center", color=color, size=8)
        axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="Predicted", ylabel="True")
    return figure


@_apply_style
def plot_embeddings(points_by_name: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot one panel per name, of points with `x`, `y`, `label` and `domain`."""
    figure, panels = _create_axes_grid(list(points_by_name))
    labels = sorted({label for points in points_by_name.values() for label in points.label})
    for axes, points in zip(panels, points_by_name.values(), strict=True):
        for (label, domain), rows in points.groupby(["label", "domain"]):
            color = f"C{labels.index(label)}"
            marker_style: Any = (
                {"facecolors": "none", "edgecolors": color} if domain == "source" else {"c": color, "marker": "+"}
            )
            axes.scatter(rows.x, rows.y, s=14, linewidths=0.7, label=f"{label}, {domain}", **marker_style)
        axes.set(xticks=[], yticks=[])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _create_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _create_square_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure, axes = _create_axes(x, y)
    figure.set_size_inches(4.2, 4)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.plot([0, 1], [0, 1], color="lightgray", linestyle=":")
    return figure, axes


def _create_axes_grid(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 4)
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(2.7 * columns, 4.5), 2.7 * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index, title=title) for index, title in enumerate(titles, 1)]
