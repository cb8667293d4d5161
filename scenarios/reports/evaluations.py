"""The report sections of evaluations and of replication studies."""

from collections.abc import Iterator, Sequence
from functools import partial

from scenarios.reports.page import Plot, Section, Table
lazy from scenarios import plots
lazy from scenarios.evaluation.scores import Evaluation
lazy from scenarios.reports.header import list_source_warnings
lazy from scenarios.studies import Study

EVALUATION_TITLE = "Evaluation report"


def of_evaluations(manifest: str, results: Sequence[Evaluation]) -> Iterator[Section]:
    """Create a section for each method's scores, after a comparison if there are several.

    Parameters
    ----------
    manifest : str
        The heading.
    results : sequence of Evaluation

    Yields
    ------
    Section
    """
    if len(results) > 1:
        best = max(result.accuracy for result in results)
        methods = " and ".join(result.method for result in results if result.accuracy == best)
        text = f"Most accurate: {methods}, at {100 * best:.1f} %."
        yield Section(manifest, text, tables=[_tabulate_scores(results)], title=EVALUATION_TITLE)
    for result in results:
        correct = result.shares["right"]
        text = f"{result.method} is correct on {correct.hits} of {correct.total} files"
        text += f" ({100 * result.accuracy:.1f} %)."
        pairs = zip(result.labels, result.confusion, strict=True)
        rows = [[label, *counts] for label, counts in pairs if any(counts)]
        tables = [_tabulate_scores(results)] if len(results) == 1 else []
        tables.append(Table("True label by prediction", ["", *result.labels], rows))
        height_in = 1.4 + 0.35 * len(rows)
        figures = [Plot("Confusion matrix", partial(plots.plot_confusion, result), height_in)]
        for curve in map(result.detection, result.by):
            levels = [(k if isinstance(k, str) else f"{k:.4g}", v) for k, v in curve.levels.items()]
            tables.append(Table(curve.summary, [curve.column, "detection rate"], levels))
            title = f"Detection rate by {curve.column}"
            figures.append(Plot(title, partial(plots.plot_detection, curve)))
        if result.projection:
            title = "Projected features of one model's test windows"
            figures.append(Plot(title, partial(plots.plot_projection, *result.projection), 4))
        predictions = [
            (p.file, p.label, p.answer, "yes" if p.right else "NO", "" if p.right else p.reason)
            for p in sorted(result.answers, key=lambda prediction: prediction.right)
        ]
        header = ["file", "label", "prediction", "correct", "reason"]
        appendix = [Table("Predictions by file", header, predictions)]
        note = (
            f"Split {result.split}."
            if result.split != "none"
            else "The files were not split, as nothing was trained on them."
        )
        if counts := ", ".join(f"{n} {label}" for label, n in result.window_counts.items()):
            note += f" Windows: {counts}."
        yield Section(
            manifest,
            text,
            "plain",
            [note],
            result.warnings,
            tables,
            figures,
            appendix,
            EVALUATION_TITLE,
            {"Method": result.method, "Files": str(correct.total)},
        )


def _tabulate_scores(results: Sequence[Evaluation]) -> Table:
    """Return a table with a row for each metric and a column for each method."""
    scores = [result.shares for result in results]
    names = {"right": "accuracy", "faults_named": "detection rate"}
    rows = [[names.get(k, k.replace("_", " ")), *(row[k] for row in scores)] for k in scores[0]]
    return Table("Files, with 95 % confidence intervals", ["", *(r.method for r in results)], rows)


def of_study(result: Study) -> Section:
    """Create a section with a paper's published results beside the measured ones.

    Parameters
    ----------
    result : Study

    Returns
    -------
    Section
    """
    tables: dict[str, list[list[str]]] = {}
    for row in result.rows:
        cells = ["" if x is None else f"{x:.4g}" for x in (row.paper, row.measured, row.spread)]
        tables.setdefault(row.table, []).append([row.method, row.protocol, *cells])
    header = ["method", "protocol", "paper", "measured", "± sd"]
    headlines = [row for row in result.rows if row.headline and row.measured is not None]
    reached = sum(row.measured >= (row.paper or 0) - 1e-9 for row in headlines)
    height_in = 1.2 + 0.45 * len(headlines)
    details = {"Source": result.source} if result.source else {}
    return Section(
        result.title,
        f"{reached} of {len(headlines)} headline accuracies reach the paper's.",
        notes=result.notes,
        warnings=list_source_warnings(details),
        title="Replication study",
        details=details,
        appendix=[Table(title, header, rows) for title, rows in tables.items()],
        plots=[Plot("Headline accuracies", partial(plots.plot_headlines, result), height_in)],
    )
