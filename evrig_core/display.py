"""Notebook display for results of any package. `scenarios` registers the views that draw them."""

from typing import Any

from evrig_core.registry import Registry

VIEWS = Registry[Any]("evrig.views", "view")


class Displayable:
    """A result that a notebook shows as HTML, and that has `plot`."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return str(VIEWS.load("html")(self))

    def plot(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Draw this result's plots in a new pyplot figure.

        Parameters
        ----------
        *args, **kwargs
            A Recording takes `channels`, the names to draw. A Verdict takes `recording`, which
            adds the waveforms and the amplitude spectra. Other results take no argument.

        Returns
        -------
        list of matplotlib.axes.Axes

        Raises
        ------
        InputError
            If the result has nothing to draw.
        """
        return list(VIEWS.load("figure")(self, *args, **kwargs))
