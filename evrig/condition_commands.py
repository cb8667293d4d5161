"""Commands of condition monitoring."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal
lazy import json

from typer import Argument

from evrig import options
from evrig.options import Json, Overwrite, create_option, with_file_options
from evrig.terminal import print_json, print_result, print_sections, print_table, show_progress
from evrig_core.errors import InputError
lazy import scenarios
lazy from diagnosis.condition.trend import TrendThresholds
lazy from evrig_core.filesystem import prepare_output_path, write_atomically
lazy from recordings.manifest import write_manifest
lazy from scenarios import reports
lazy from scenarios.condition.inputs import read_entries
lazy from scenarios.condition.tables import create_frame, iterate_rows
lazy from scenarios.reports.condition import tabulate_frame, tabulate_indicators
lazy from scenarios.reports.header import add_file_sources

Files = Annotated[list[Path], Argument(description="Recordings, manifests or datasets.")]
LoadName = Annotated[
    str | None, create_option("The manifest's column, or the channel, of the load.", "NAME")
]


@with_file_options
def print_indicators(
    files: Files,
    window: Annotated[float | None, create_option("Give a row for each window.", "S")] = None,
    rank: Annotated[
        Literal["label", "time"] | None,
        create_option("Rank the indicators by separation of labels, or by monotonicity."),
    ] = None,
    as_json: Json = False,
    out: Annotated[Path | None, create_option("Write a .csv or .json table.", "TABLE.csv")] = None,
    jobs: options.Jobs = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Measure the condition indicators of each file and channel."""
    entries = read_entries(files, **file_options)
    if out:
        if out.suffix.lower() not in (".csv", ".json"):
            raise InputError("the suffix must be .csv or .json", path=out)
        prepare_output_path(out, overwrite=overwrite, inputs=[*files, *(e.path for e in entries)])
    rows = list(iterate_rows(entries, window, True, jobs))
    if rank:
        ranking = scenarios.rank_indicators(create_frame(rows), rank)
        rows = json.loads(ranking.to_json(orient="records"))
    if out:
        _write_rows(rows, out, overwrite)
    if as_json:
        for row in rows:
            print_json(row)
    elif out:
        print_result(out)
    elif rank:
        print_table(tabulate_frame(f"Indicators ranked by {rank}", ranking))
    else:
        for table in tabulate_indicators(rows):
            print_table(table)


def _write_rows(rows: Sequence[dict[str, Any]], path: Path, overwrite: bool) -> None:
    if path.suffix.lower() == ".csv":
        write_manifest(
            path, rows, [key for key in {**row for row in rows} if key != "units"], overwrite
        )
    else:
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(json.dumps(rows, indent=1) + "\n")


@with_file_options
def learn_baseline(
    files: Files,
    out: Annotated[Path, create_option("The baseline file to write.", "NAME.baseline")],
    method: Annotated[
        Literal["limits", "svdd"], create_option("A limit on each indicator (default), or an SVDD.")
    ] = "limits",
    false_alarm_rate: Annotated[
        float, create_option("Over all indicators together; by default 0.001.", "FRACTION")
    ] = 0.001,
    load: LoadName = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Learn limits from healthy recordings."""
    prepare_output_path(out, overwrite=overwrite, inputs=files)
    baseline = scenarios.learn_baseline(
        files, method=method, false_alarm_rate=false_alarm_rate, load=load, **file_options
    )
    baseline.save(out, overwrite=overwrite)
    print_sections([reports.of_baseline(str(out), baseline)])


@with_file_options
def print_trends(
    manifest: Annotated[Path, Argument(description="A table of file, specimen and elapsed_s.")],
    history: Annotated[
        Path | None, create_option("Earlier specimens that were run to failure.", "MANIFEST")
    ] = None,
    baseline: options.Baseline = None,
    warning_db: Annotated[float | None, create_option("By default 6.", "DB")] = None,
    alarm_db: Annotated[float | None, create_option("By default 12.", "DB")] = None,
    persistence: Annotated[
        int | None, create_option("Consecutive records above a limit; by default 3.", "N")
    ] = None,
    load: LoadName = None,
    as_json: Json = False,
    report: options.Report = None,
    jobs: options.Jobs = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Give the state and the remaining life of each specimen, record by record."""
    keys = {"warning_db": warning_db, "alarm_db": alarm_db, "persistence": persistence}
    settings: dict[str, Any] = {key: value for key, value in keys.items() if value is not None}
    if report:
        prepare_output_path(report, overwrite=overwrite, inputs=[manifest, history, baseline])
    with show_progress("Measuring") as progress:
        trends = scenarios.compute_trends(
            manifest,
            history=history,
            baseline=baseline,
            thresholds=TrendThresholds(**settings),
            load=load,
            jobs=jobs,
            progress=progress,
            **file_options,
        )
    rows = [*trend.as_json() for trend in trends]
    sections = [reports.of_trend(trend) for trend in trends]
    for index, trend in enumerate(trends if report else ()):
        [sections[index]] = add_file_sources([sections[index]], [e.path for e in trend.entries])
    _print_results(rows, sections, as_json, report, overwrite)


def print_yield(
    table: Annotated[Path, Argument(description="The table that --results appends to.")],
    as_json: Json = False,
    report: options.Report = None,
    overwrite: Overwrite = False,
) -> None:
    """Give a station's yield, and the distributions of its measurements."""
    if report:
        prepare_output_path(report, overwrite=overwrite, inputs=[table])
    summary = scenarios.summarise_station(table)
    section = reports.of_station(str(table), summary)
    _print_results([summary.as_json()], [section], as_json, report, overwrite)


def print_life_scores(
    manifest: Path,
    methods: Sequence[str],
    as_json: bool,
    report: Path | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Do `evaluate --remaining-life`, with the `settings` of `scenarios.evaluate_life`."""
    if report:
        prepare_output_path(report, overwrite=overwrite, inputs=[manifest, settings["baseline"]])
    with show_progress("Measuring") as progress:
        results = scenarios.evaluate_life(manifest, methods, progress=progress, **settings)
    section = reports.of_life_evaluations(str(manifest), results)
    if report:
        [section] = add_file_sources(
            [section], [entry.path for entry in read_entries(manifest, None, None)]
        )
    _print_results([each.as_json() for each in results], [section], as_json, report, overwrite)


def _print_results(
    rows: Sequence[dict[str, Any]],
    sections: Sequence[reports.Section],
    as_json: bool,
    report: Path | None,
    overwrite: bool,
) -> None:
    """Print JSON lines or the sections, and write the report if one is requested."""
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_sections(sections)
    if report:
        reports.write_page(sections, report, overwrite=overwrite)
