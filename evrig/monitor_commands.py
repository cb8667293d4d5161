"""The command for continuous monitoring."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from evrig import options
from evrig.options import create_option, with_file_options
from evrig.terminal import print_diagnostic, print_json, print_result, print_sections
lazy from hil.errors import InstrumentError
lazy from scenarios.monitoring.runner import run_monitor
lazy from scenarios.reports.monitoring import create_monitor_section


@with_file_options
def monitor_signal(
    source: Annotated[str, Argument(description="A bench file, a recording or a scenario.")],
    port: Annotated[
        int, create_option("Port of the live page; 0, the default, picks a free one.", "N")
    ] = 0,
    out: Annotated[
        Path | None, create_option("Output directory; by default a new one in evrig-runs.", "DIR")
    ] = None,
    seconds: Annotated[
        float | None, create_option("Stop after this time; by default at the end or Ctrl-C.", "S")
    ] = None,
    method: options.UserMethod = None,
    model: options.Model = None,
    baseline: options.Baseline = None,
    load: options.Load = None,
    case: Annotated[
        str | None, create_option("The label of a scenario's case; else the first.", "LABEL")
    ] = None,
    realtime: Annotated[
        bool, create_option("Play a recording or a scenario in real time.", name="--realtime")
    ] = False,
    interval: Annotated[
        float, create_option("Least time between verdicts; by default 0.1.", "S")
    ] = 0.1,
    memory: Annotated[
        float | None, create_option("Analysis window; by default that of a session.", "S")
    ] = None,
    trend: Annotated[float, create_option("Time between trend points; by default 5.", "S")] = 5.0,
    before: Annotated[float, create_option("Saved before an alarm; by default 20.", "S")] = 20.0,
    after: Annotated[float, create_option("Saved after an alarm; by default 10.", "S")] = 10.0,
    max_disk_mb: Annotated[
        float, create_option("Disk quota of the saved signals; by default 2000.", "MB")
    ] = 2000.0,
    require_pass: Annotated[
        bool, create_option("Exit with 1 unless every part passed.", name="--require-pass")
    ] = False,
    as_json: options.Json = False,
    visa_library: options.VisaLibrary = "auto",
    overwrite: options.Overwrite = False,
    **file_options: Any,
) -> None:
    """Diagnose every wheel and the engine continuously, with a log and a live page."""

    def print_event(event: dict[str, Any]) -> None:
        if event["event"] == "start":
            print_diagnostic(f"Live page: {event['url']}")
            print_diagnostic(f"Writing to {event['directory']}; Ctrl-C stops.")
        if as_json:
            print_json(event)
        elif text := _describe_event(event):
            print_result(f"{event['time_s']:10.1f} s  {text}")

    result = run_monitor(
        source,
        out=out,
        port=port,
        seconds=seconds,
        method=method,
        model=model,
        baseline=baseline,
        load=load,
        case=case,
        realtime=realtime,
        interval_s=interval,
        memory_s=memory,
        trend_s=trend,
        before_s=before,
        after_s=after,
        max_disk_mb=max_disk_mb,
        visa_library=visa_library,
        overwrite=overwrite,
        on_event=print_event,
        **file_options,
    )
    if not as_json:
        print_result()
        print_sections([create_monitor_section(result)])
    if result.outage:
        raise InstrumentError(f"the instruments were still lost at the end: {result.outage}")
    raise Exit(1 if require_pass and not result.passed else 0)


def _describe_event(event: dict[str, Any]) -> str | None:
    """Return the line for an event that a person should see."""
    match event:
        case {"event": "verdict", "verdict": "undecided"}:
            return "{part}: undecided: {reason}".format_map(event)
        case {"event": "verdict"}:
            return "{part}: {label}".format_map(event)
        case {"event": "alarm"}:
            note = f" (signal {event['capture_error']})" if event["capture_error"] else ""
            return "ALARM {alarm}: {part}: {text}: {reason}".format_map(event) + note
        case {"event": "cleared"}:
            return "alarm {alarm} cleared: {part}: {text}".format_map(event)
        case {"event": "capture"}:
            return f"alarm {event['alarm']}: {event['capture_error'] or 'saved ' + event['file']}"
        case {"event": "disconnected"}:
            return "INSTRUMENT LOST: {reason}".format_map(event)
        case {"event": "connected"}:
            return "the instruments deliver samples again"
    return None
