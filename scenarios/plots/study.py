"""Plots of a paper's results beside the measured ones."""

lazy from matplotlib.axes import Axes

from scenarios.plots.axes import add_legend, create_axes
from scenarios.studies import Study


def plot_headlines(study: Study, ax: Axes | None = None) -> Axes:
    """Plot each headline accuracy as published, and as measured with its deviation over seeds.

    Parameters
    ----------
    study : Study
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, rows = create_axes(ax), [row for row in study.rows if row.headline]
    indices, published = range(len(rows)), [row.paper or 0 for row in rows]
    ax.plot(published, indices, "kD", fillstyle="none", markersize=9, label="published")
    measured, sigmas = [row.measured for row in rows], [row.spread or 0 for row in rows]
    ax.errorbar(measured, indices, xerr=sigmas, fmt="o", capsize=3, label="measured ± sd")
    ax.set_yticks(indices, [f"{row.table}\n{row.method}" for row in rows], fontsize="small")
    ax.set(xlabel="Accuracy [%]", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="x", color="0.9")
    return add_legend(ax)
