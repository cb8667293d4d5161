"""Plots of the evaluation of a method."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from scenarios.evaluation.scores import Detection, Evaluation
from scenarios.plots.axes import add_legend, create_axes, escape_text


def plot_confusion(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix in files, shaded by the fraction of each row.

    Parameters
    ----------
    evaluation : Evaluation
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, labels, counts = create_axes(ax), evaluation.labels, np.array(evaluation.confusion)
    counts = counts[counts.any(axis=1)]
    fractions = counts / counts.sum(axis=1, keepdims=True)
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if fractions[row, column] > 0.55 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    angle = 30 if len(labels) * max(map(len, labels)) > 80 else 0
    ticks = [escape_text(label) for label in labels]
    ax.set_xticks(range(len(ticks)), ticks, rotation=angle, ha="right" if angle else "center")
    ax.set_yticks(range(len(counts)), ticks[: len(counts)])
    ax.set(xlabel="Predicted label", ylabel="True label")
    return ax


def plot_detection(detection: Detection, ax: Axes | None = None) -> Axes:
    """Plot the detection rate against a manifest column, with 95 % confidence intervals.

    Parameters
    ----------
    detection : Detection
        The result of `Evaluation.detection`.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, proportions = create_axes(ax), detection.levels.values()
    levels = [escape_text(level) if isinstance(level, str) else level for level in detection.levels]
    rates = np.array([100 * (item.rate or 0) for item in proportions])
    bounds = 100 * np.array([item.interval for item in proportions]).reshape(-1, 2).T
    style = "o" if any(isinstance(level, str) for level in levels) else "o-"
    ax.errorbar(levels, rates, np.abs(bounds - rates), fmt=style, capsize=3, label="95 % interval")
    ax.axhline(90, color="0.4", linestyle="--", linewidth=1, label="90 %")
    if detection.at_90 is not None:
        ax.axvline(detection.at_90, color="black", linestyle=":", label=f"{detection.at_90:.4g}")
    ax.set(xlabel=escape_text(detection.column), ylabel="Detection rate [%]", ylim=(-3, 103))
    return add_legend(ax)


def plot_projection(points: ArrayLike, labels: Sequence[str], ax: Axes | None = None) -> Axes:
    """Plot the first two projected features of each window, with one marker per true label.

    Parameters
    ----------
    points : array-like, shape (window_count, feature_count)
    labels : sequence of str
        The true label of each window.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, xy = create_axes(ax), np.asarray(points)
    for label, marker in zip(sorted(set(labels)), itertools.cycle("ox^+sDv*")):
        selected = xy[np.asarray(labels) == label]
        selected = selected[:: 1 + len(selected) // 400]
        ax.plot(*selected.T[:2], marker, fillstyle="none", markersize=5, label=escape_text(label))
    ax.set(xlabel="Projected feature 1", ylabel="Projected feature 2")
    return add_legend(ax)
