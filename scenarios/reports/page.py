"""The sections of a report, and their rendering as a self-contained HTML page."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
lazy from importlib.metadata import version

lazy import jinja2

from evrig_core.filesystem import PathLike, write_atomically
from scenarios.plots.chart import Chart
lazy from scenarios.plots.figure import render_plot_svg
lazy from scenarios.reports.svg import render_legend_symbol, render_svg
lazy from scenarios.reports.zoom import encode_chart, load_script

type Severity = Literal["good", "bad", "plain"]

NOT_RECORDED = "not recorded"
FIRST_DETAILS = ("Serial number", "Operator", "Date")
# Zoomable points, of 2.7 bytes each: for a page, and the least and the most for a chart.
PAGE_POINT_COUNT, MIN_POINT_COUNT, MAX_POINT_COUNT = 1_000_000, 4000, 200_000
NUMBER_PATTERN = re.compile(r"([-+−±]?\d[\d.]*(e[-+]?\d+)?( \D{1,18})?|–|)")


class Table(NamedTuple):
    """A table of a report.

    Parameters
    ----------
    title : str
    header : sequence of str
    rows : sequence of sequences
        Cells are converted with `str`.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Plot(NamedTuple):
    """A plot that matplotlib draws: `draw` takes the axes, and is called only if it is rendered."""

    title: str
    draw: Callable[[Any], object]
    height_in: float = 2.8


class Section(NamedTuple):
    """One result in a report: a summary, then its evidence.

    Parameters
    ----------
    heading, sentence : str
        The subject, and the result in one sentence.
    severity : {"good", "bad", "plain"}
        Selects the colour of `sentence`.
    notes, warnings : sequence of str
    tables : sequence of Table
    plots : sequence of Chart, Plot or callable
        A callable returns charts, and is called only if the plots are rendered.
    appendix : sequence of Table or callable
        Tables that appear in a page but not in a terminal. A callable returns tables.
    title : str
        The kind of report, which is the title of a page.
    details : mapping of str to str
        The fields of the header block, such as the serial number and the source.
    assessment : mapping of str to str
        The fields after the result, such as the severity and the recommended action.
    summary : mapping of str to str
        Further cells of this section's row in the summary of a page, by column heading.
    """

    heading: str
    sentence: str
    severity: Severity = "plain"
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Chart | Plot | Callable[[], Iterable[Chart]]] = ()
    appendix: Sequence[Table | Callable[[], Iterable[Table]]] = ()
    title: str = "Test report"
    details: Mapping[str, str] = frozendict()
    assessment: Mapping[str, str] = frozendict()
    summary: Mapping[str, str] = frozendict()

    def add_details(self, details: Mapping[str, str | None]) -> Section:
        """Return a copy whose header block has the non-empty `details` added or replaced."""
        merged = {**self.details, **{name: text for name, text in details.items() if text}}
        return self._replace(details={k: merged[k] for k in FIRST_DETAILS if k in merged} | merged)

    def list_plots(self) -> list[Chart | Plot]:
        """Return `plots`, with each callable replaced by its charts."""
        return [*(each() if callable(each) else [each]) for each in self.plots]

    def list_appendix(self) -> list[Table]:
        """Return `appendix`, with each callable replaced by its tables."""
        return [*(each() if callable(each) else [each]) for each in self.appendix]


def write_page(sections: Iterable[Section], path: PathLike, *, overwrite: bool = False) -> None:
    """Write `sections` as a self-contained HTML page, after a summary if there are several.

    Parameters
    ----------
    sections : iterable of Section
    path : path-like
    overwrite : bool

    Raises
    ------
    InputError
        If `path` exists and `overwrite` is false.
    """
    sections = [section._replace(plots=section.list_plots()) for section in sections]
    charts = [plot for section in sections for plot in section.plots if isinstance(plot, Chart)]
    zoomable_count = sum(chart.is_zoomable for chart in charts)
    point_count = max(PAGE_POINT_COUNT // (zoomable_count or 1), MIN_POINT_COUNT)
    script = load_script() if zoomable_count else ""
    page = (
        _create_environment()
        .get_template("page.html")
        .render(
            title=_find_common_title(sections),
            sections=sections,
            summary_headings=list({**section.summary for section in sections}),
            max_point_count=min(point_count, MAX_POINT_COUNT),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            version=version("evrig"),
            not_recorded=NOT_RECORDED,
        )
    )
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(page, errors="replace")


def format_html(section: Section) -> str:
    """Return the text and the tables of `section` as an HTML fragment."""
    load_template = _create_environment().get_template
    style = load_template("static/report.css").render()
    body = load_template("section.html").render(section=section._replace(plots=(), appendix=()))
    return f'<style>{style}</style><div class="evrig">{body}</div>'


def _find_common_title(sections: Sequence[Section]) -> str:
    """Return the sections' title, or else its last two words if they are common."""
    if len(titles := {section.title for section in sections}) == 1:
        return titles.pop()
    endings = {" ".join(title.split()[-2:]).capitalize() for title in titles}
    return endings.pop() if len(endings) == 1 else "Test report"


def _list_columns(table: Table) -> list[tuple[int, bool]]:
    """Return the index of each column that is not empty, and whether it holds only numbers."""
    columns = [[str(cell) for cell in column] for column in zip(*table.rows, strict=False)]
    return [
        (index, all(map(NUMBER_PATTERN.fullmatch, cells)))
        for index, cells in enumerate(columns)
        if any(cells)
    ]


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, auto_reload=False)
    environment.tests["chart"] = lambda plot: isinstance(plot, Chart)
    environment.globals |= {
        "encode_chart": encode_chart,
        "list_columns": _list_columns,
        "render_legend_symbol": render_legend_symbol,
        "render_plot_svg": render_plot_svg,
        "render_svg": render_svg,
    }
    return environment
