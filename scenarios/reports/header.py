"""The header block of a report: what was tested, by whom, and where the signal came from."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from evrig_core.errors import InputError
from recordings.recording import Recording
from scenarios.checks import Traceability
from scenarios.reports.machines.base import load_machine_report
from scenarios.reports.page import NOT_RECORDED, Section
lazy from recordings import storage

SIMULATION_WARNING = "Simulated data: no physical machine was measured."
SOURCE_WARNINGS = frozendict(
    {"Simulated": SIMULATION_WARNING, "Partly simulated": "Some of these data are simulated."}
)


def describe_traceability(trace: Traceability | None) -> dict[str, str]:
    """Return the serial number, the operator and the date of a test as header fields."""
    return {
        "Serial number": (trace and trace.serial) or NOT_RECORDED,
        "Operator": (trace and trace.operator) or NOT_RECORDED,
    } | ({"Date": trace.date.replace("T", " ")} if trace else {})


def describe_recording(recording: Recording, duration_s: float) -> dict[str, str]:
    """Return the header fields of a signal of `duration_s` [s] that starts with `recording`."""
    rates_hz = {channel.rate_hz for channel in recording.sampled_channels.values()}
    fields = load_machine_report(recording.nameplate).describe_machine(recording.nameplate) | {
        "Sample rate": ", ".join(f"{hz:.8g} Hz" for hz in sorted(filter(None, rates_hz))),
        "Duration": f"{duration_s:.5g} s" if duration_s else "",
        "Source": describe_source(_read_traceability(recording)),
    }
    return {name: text for name, text in fields.items() if text}


def list_source_warnings(details: Mapping[str, str]) -> list[str]:
    """Return the warning that the data are simulated, if the header fields say so."""
    origin = details.get("Source", "").partition(":")[0]
    return [SOURCE_WARNINGS[origin]] if origin in SOURCE_WARNINGS else []


def add_file_sources(sections: Iterable[Section], paths: Iterable[Path]) -> list[Section]:
    """Return `sections` with the number of simulated recordings among `paths`, if there are any."""
    paths, count = set(paths), 0
    for path in paths:
        if path.suffix.lower() == ".nc":  # no other format stores the provenance
            with suppress(InputError, OSError), storage.stream(path) as source:
                count += _read_traceability(source.read(0.01)).is_simulated
    if not count:
        return list(sections)
    origin = "Partly simulated" if count < len(paths) else "Simulated"
    details = {"Source": f"{origin}: {count} of {len(paths)} recordings"}
    warning = SOURCE_WARNINGS[origin]
    return [s.add_details(details)._replace(warnings=[warning, *s.warnings]) for s in sections]


def describe_source(trace: Traceability) -> str:
    """Return the origin of a signal. It starts with "Simulated" if no machine was measured."""
    identities = trace.as_text()["instruments"]
    if trace.is_simulated:
        return f"Simulated: through {identities}" if identities else "Simulated: evrig's simulator"
    return f"Instruments: {identities}" if identities else "File: its origin is not recorded"


def _read_traceability(recording: Recording) -> Traceability:
    return Traceability(None, None, "", {}, "").add_instruments(recording.provenance)
