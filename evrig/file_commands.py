"""Commands on single files."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from evrig import options
from evrig.options import Json, Overwrite, create_option, with_file_options
from evrig.terminal import format_error, print_diagnostic, print_json, print_result, print_table
from evrig_core.errors import InputError
lazy from evrig_core.filesystem import prepare_output_path
lazy from recordings import storage
lazy from scenarios import reports
lazy from scenarios.checks import Traceability, list_verdict_checks
lazy from scenarios.methods import resolve_trained_method
lazy from scenarios.reports.header import describe_traceability
lazy from scenarios.station import append_results, check_results_table

File = Annotated[Path, Argument(description="A recording in any format.", show_default=False)]


@with_file_options
def diagnose_files(
    files: Annotated[list[str], Argument(description="Recordings in any format.")],
    as_json: Json = False,
    report: options.Report = None,
    model: options.Model = None,
    method: options.UserMethod = None,
    baseline: options.Baseline = None,
    load: options.Load = None,
    serial: options.Serial = None,
    operator: options.Operator = None,
    results: options.Results = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Give a verdict on each file."""
    selected = resolve_trained_method(method, model, baseline, load)
    if report:
        prepare_output_path(report, overwrite=overwrite, inputs=[*files, model, baseline, results])
    if results:
        check_results_table(results)
    trace = (
        Traceability.from_current_time(serial, operator) if serial or operator or results else None
    )
    sections, has_errors = [], False
    # A report's reader needs a directory only to tell files of one name apart.
    has_distinct_names = len({Path(file).name for file in files}) == len(files)
    for file in files:
        heading = Path(file).name if has_distinct_names else file
        try:
            stream = partial(storage.stream, file, **file_options)
            verdict = selected.diagnose_file(partial(storage.read, file, **file_options), stream)
        except (InputError, OSError) as error:
            if isinstance(error, InputError):
                error.add_context(Path(file))
            has_errors, message = True, format_error(error)
            print_diagnostic(f"error: {message}")
            if as_json:
                print_json({"file": file, "error": message})
            if report:
                section = reports.Section(heading, "Could not be diagnosed.", "bad", [message])
                sections.append(section._replace(title="Diagnosis report"))
            continue
        if trace:
            with stream() as source:
                trace = trace.add_instruments(source.read(0.01).provenance)
            if results:
                # Files that share a serial number are different tests of that unit, not retests.
                test = selected.name + f" {files.index(file) + 1}" * bool(serial and files[1:])
                unit_trace = trace._replace(serial=serial or file)
                append_results(results, test, list_verdict_checks(verdict), unit_trace)
        if as_json:
            print_json({"file": file} | verdict.as_json() | (trace.as_json() if trace else {}))
        else:
            print_result(
                f"{file}: {verdict.sentence}\n  {verdict.reason}\n  {verdict.speed}".rstrip()
            )
        if report:
            with stream() as source:
                section = reports.of_verdict(heading, verdict, source)
            sections.append(section.add_details(describe_traceability(trace)))
    if report:
        reports.write_page(sections, report, overwrite=overwrite)
    raise Exit(2 if has_errors else 0)


@with_file_options
def describe_file(file: File, as_json: Json = False, **file_options: Any) -> None:
    """List what a file holds."""
    description = storage.describe(file, **file_options)
    if as_json:
        return print_json(description)
    keys = ["name", "kind", "unit", "samples", "rate_hz", "first_value", "rms"]
    rows = [[_format_cell(channel[key]) for key in keys] for channel in description.pop("channels")]
    print_table(
        reports.Table(f"{description.pop('file')} ({description.pop('format')})", keys, rows)
    )
    provenance = description.get("provenance", {})
    provenance.pop("warnings", None)  # already printed to standard error
    skipped = provenance.pop("left_out", ())
    for key, value in description.items():
        if value != {}:
            print_result(f"{key}: {_format_cell(value)}")
    if skipped:
        print_result("\n  ".join(["left out:", *skipped]))
    return None


def _format_cell(value: object) -> str:
    if isinstance(value, dict):
        inner = (
            f"({_format_cell(v)})" if isinstance(v, dict) else _format_cell(v)
            for v in value.values()
        )
        return ", ".join(f"{key} {text}" for key, text in zip(value, inner, strict=True))
    if isinstance(value, list):
        return "; ".join(map(_format_cell, value[:20])) + f"; … ({len(value)} in all)" * (
            len(value) > 20
        )
    return (
        "-" if value in (None, "") else f"{value:.7g}" if isinstance(value, float) else str(value)
    )


@with_file_options
def plot_file(
    file: File,
    out: Annotated[
        Path | None,
        create_option("Write a .png, .svg, .pdf or zoomable .html; else open a window.", "FILE"),
    ] = None,
    start: Annotated[float, create_option("Show from this time.", "S")] = float("-inf"),
    stop: Annotated[float, create_option("Show up to this time.", "S")] = float("inf"),
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Draw a recording's channels."""
    recording = storage.read(file, **file_options)
    if (start, stop) != (float("-inf"), float("inf")):
        complete, recording = recording, recording.between(start, stop)
        if recording.seconds <= 0:
            raise InputError(
                f"{file}: --start and --stop select nothing of its "
                f"{complete.start_s:g} to {complete.stop_s:g} s"
            )
    section = reports.of_recording(file.name, recording, file_options["nameplate"].channel)
    if out or not reports.show_picture(section):
        out = out or Path(f"{file.stem}.png")
        reports.write_picture(section, out, overwrite=overwrite)
        print_result(out)


@with_file_options
def convert_file(
    file: File,
    out: Annotated[
        Path, Argument(description="Its suffix is the format: .nc, .csv, .wav or .mat.")
    ],
    keep: Annotated[
        list[str] | None, create_option("Write only this channel; may be repeated.", "NAME")
    ] = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Write a recording in another format."""
    storage.convert(file, out, channels=keep, overwrite=overwrite, **file_options)
    print_result(out)
