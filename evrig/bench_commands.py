"""Commands that involve instruments, real or virtual."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from evrig import options
from evrig.options import Json, Overwrite, VisaLibrary, create_option, with_file_options
from evrig.terminal import (
    print_diagnostic,
    print_json,
    print_result,
    print_sections,
    report_interruption,
    show_live_session,
    show_progress,
)
lazy import hil
lazy import scenarios
lazy from evrig_core.filesystem import prepare_output_path, write_atomically
lazy from recordings import journal
lazy from scenarios import reports


@with_file_options
def serve_instrument(
    source: Annotated[Path, Argument(description="A scenario, a session or a recording.")],
    instrument: Annotated[
        str, create_option("daq (the default), another, or a whole `bench`.", "NAME")
    ] = "daq",
    case: Annotated[
        str | None, create_option("The label of the case to serve; else the first.", "LABEL")
    ] = None,
    port: Annotated[
        int, create_option("0, the default, picks a free one.", "N", min=0, max=65535)
    ] = 0,
    host: Annotated[str, create_option("Listen here, not on loopback.", "ADDRESS")] = "127.0.0.1",
    fast: Annotated[
        bool, create_option("Send as fast as it is read, not in real time.", name="--fast")
    ] = False,
    write_bench: Annotated[
        Path | None, create_option("Write the bench file for its wiring.", "FILE")
    ] = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Serve a virtual instrument until Ctrl-C; prints its VISA resource."""
    if write_bench:
        prepare_output_path(write_bench, overwrite=overwrite, inputs=[source])
    with scenarios.serve(
        source, instrument=instrument, case=case, host=host, port=port, fast=fast, **file_options
    ) as virtual:
        if write_bench:
            with write_atomically(write_bench, overwrite=overwrite) as part:
                part.write_text(virtual.bench_toml())
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print_result(virtual.resource)
            print_diagnostic("Serving; Ctrl-C stops.")
            while True:
                time.sleep(3600)


def record_signal(
    bench: Annotated[str, Argument(description="A VISA resource or a bench file.")],
    seconds: Annotated[float, create_option("How long to record.", "S")],
    out: Annotated[Path, create_option("The .nc file to write.", "FILE")],
    rate: Annotated[float | None, create_option("Sample rate of each channel.", "HZ")] = None,
    visa_library: VisaLibrary = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Capture from an instrument or a bench."""
    with (
        report_interruption(f"The samples acquired so far are in {out}."),
        show_progress("Recording") as progress,
    ):
        hil.record(
            bench,
            seconds,
            out,
            rate_hz=rate,
            overwrite=overwrite,
            visa_library=visa_library,
            progress=lambda done_s: progress(done_s + 1e-6, seconds),
        )
    print_result(out)


def check_bench(
    bench: Annotated[str, Argument(description="A VISA resource or a bench file.")],
    seconds: Annotated[float, create_option("How long to measure; by default 1.", "S")] = 1.0,
    rate: Annotated[float | None, create_option("Sample rate of each channel.", "HZ")] = None,
    timeout: Annotated[float | None, create_option("Time allowed for a reply.", "S")] = None,
    as_json: Json = False,
    visa_library: VisaLibrary = "auto",
) -> None:
    """Identify a bench's instruments and measure its channels, with every output off."""
    report = hil.check_bench(
        bench, seconds, rate_hz=rate, visa_library=visa_library, timeout_s=timeout
    )
    if as_json:
        print_json(report.as_json())
    else:
        print_result(report)
    raise Exit(0 if report.passed else 1)


def recover_capture(
    file: Annotated[Path, Argument(description="The output file of the interrupted capture.")],
    overwrite: Overwrite = False,
) -> None:
    """Convert the journal of an interrupted capture to a recording."""
    print_result(journal.recover(file, overwrite=overwrite))


def run_session(
    session: Annotated[Path, Argument(description="A .toml timeline or a .py script.")],
    bench: Annotated[Path | None, create_option("Run on these instruments.", "BENCH.toml")] = None,
    replay: Annotated[Path | None, create_option("Run on an earlier recording.", "FILE")] = None,
    out: Annotated[
        Path | None, create_option("Output directory; by default a new one in evrig-runs.", "DIR")
    ] = None,
    model: options.Model = None,
    method: options.UserMethod = None,
    baseline: options.Baseline = None,
    load: options.Load = None,
    serial: options.Serial = None,
    operator: options.Operator = None,
    results: options.Results = None,
    as_json: Json = False,
    report: options.Report = None,
    junit: options.Junit = None,
    visa_library: VisaLibrary = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Run a timed test with checks; simulated, unless a bench is named."""
    if report:
        inputs = [session, bench, replay, model, baseline, results]
        prepare_output_path(report, overwrite=overwrite, inputs=inputs)
        report.unlink(missing_ok=True)  # an earlier pass must not outlast a run that is killed
    with (
        report_interruption("Outputs are off, and the signal so far is saved."),
        show_live_session() as view,
    ):
        result = scenarios.run(
            session,
            bench=bench,
            replay=replay,
            out=out,
            method=method,
            model=model,
            baseline=baseline,
            load=load,
            serial=serial,
            operator=operator,
            results=results,
            junit=junit,
            visa_library=visa_library,
            overwrite=overwrite,
            on_block=view,
        )
    section = reports.of_session(result)
    if as_json:
        print_json(result.as_json())
    else:
        print_sections([section])
    if report:
        reports.write_page([section], report, overwrite=overwrite)
    raise Exit(0 if result.passed else 1)
