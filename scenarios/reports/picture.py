"""Rendering of a section's plots as one matplotlib figure: in a file, a window or a notebook."""

import textwrap
from pathlib import Path

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, write_atomically
from scenarios.plots.figure import save_figure, stack_plots
from scenarios.reports.page import Section, write_page

FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".html")


def write_picture(section: Section, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a section's sentence and plots as one figure.

    Parameters
    ----------
    section : Section
    path : path-like
        Its suffix selects PNG, SVG or PDF, or HTML for a page with zoom.
    overwrite : bool

    Raises
    ------
    InputError
        If the suffix is unsupported, or `path` exists and `overwrite` is false.
    """
    if (suffix := Path(path).suffix.lower()) not in FIGURE_SUFFIXES:
        raise InputError(f"the suffix must be one of {', '.join(FIGURE_SUFFIXES)}", path=path)
    if suffix == ".html":
        return write_page([section], path, overwrite=overwrite)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        _draw_section(section, figure := Figure())
        return save_figure(figure, temporary_path, suffix[1:])


def show_picture(section: Section) -> bool:
    """Show a section's sentence and plots in a window, and block until it is closed.

    Parameters
    ----------
    section : Section

    Returns
    -------
    bool
        False if matplotlib has no interactive backend, so that nothing was shown.
    """
    figure = pyplot.figure()
    if is_interactive := figure.canvas.required_interactive_framework is not None:
        _draw_section(section, figure)
        pyplot.show()
    pyplot.close(figure)
    return is_interactive


def plot_section(section: Section) -> list[Axes]:
    """Draw a section's sentence and plots in a new pyplot figure, and return their axes."""
    if not section.plots:
        raise InputError(f"there is nothing to plot: {section.sentence}")
    return _draw_section(section, pyplot.figure())


def _draw_section(section: Section, figure: Figure) -> list[Axes]:
    """Stack the plots of `section` in `figure`, under its sentence."""
    suffix = " (simulated)" * section.details.get("Source", "").startswith("Simulated")
    title = textwrap.fill(f"{section.heading}{suffix}: {section.sentence}", 100)
    return stack_plots(section.list_plots(), figure, title)
