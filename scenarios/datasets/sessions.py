"""A session's recording as a labelled file. Its event log says when each fault was active."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from diagnosis.models.aggregation import normalise_label
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from recordings.faults import HEALTHY, Fault, FaultSpan, Truth, faults_of, label_of
from recordings.formats.reader import FileSource
from recordings.machines import get_fault_kinds
from recordings.manifest import Entry

# As in `sessions.results`, whose import would load the whole session runner.
RECORDING_FILE, EVENTS_FILE = "recording.nc", "events.jsonl"
SETTLING_S = 0.3  # after a logged command: a relay's delay, and one engine cycle at 600 rpm


@dataclass(frozen=True, slots=True)
class SessionEntry(Entry):
    """The entry of a session's recording.

    Attributes
    ----------
    spans : tuple of FaultSpan
        When each fault was active. They are the ground truth, unless the file has its own.
    """

    spans: tuple[FaultSpan, ...] = ()

    def stream(self) -> FileSource:
        """Open the file, with its ground truth."""
        source = super().stream()
        if source.recording.truth is None:
            truth = Truth(str(self.label), self.spans)
            source.recording = replace(source.recording, truth=truth)
        return source


def is_session_recording(path: Path) -> bool:
    """Return whether `path` is the recording in a session's output directory."""
    return path.name == RECORDING_FILE and path.with_name(EVENTS_FILE).is_file()


def label_session(entry: Entry) -> SessionEntry:
    """Return the entry of a session's recording, with the faults that its event log injects.

    A fault that only `entry.label` names was in the machine throughout. A label of no registered
    kind is the user's name for the injected faults.
    """
    spans = _read_injected_spans(entry.path.with_name(EVENTS_FILE))
    injected = {span.fault for span in spans}
    label = entry.label and normalise_label(entry.label)
    if not label:
        with entry.stream() as source:
            label = truth.label if (truth := source.recording.truth) else None
    if not label and not spans:
        message = "the session injects no fault, so the machine's condition is unknown; "
        raise InputError(f"{message}give its label in a manifest", path=entry.path)
    if entry.label and label == HEALTHY and spans:
        message = f"is labelled {entry.label!r}, but the session injects {label_of(injected)}; "
        raise InputError(f"{message}correct the label, or leave it empty", path=entry.path)
    named = faults_of(label or HEALTHY)
    if spans and all(fault.kind in get_fault_kinds() for fault in named):
        # A label without a cylinder number names the fault in any cylinder.
        permanent = {*named} - injected - {Fault(fault.kind) for fault in injected}
        spans += [FaultSpan(fault, -math.inf, math.inf) for fault in permanent]
        unnamed = {f for f in injected if f not in named and Fault(f.kind) not in named}
        label = label_of([*named, *unnamed])
    fields = entry.columns, entry.rate_hz, entry.nameplate, entry.fallback
    return SessionEntry(entry.path, label, *fields, tuple(spans))


def find_settled_windows(entry: Entry, starts_s: Float64Array, stops_s: Float64Array) -> BoolArray:
    """Return which windows have a certain label, as no fault of a session switches in them."""
    is_settled = np.ones(len(starts_s), dtype=np.bool_)
    for _, *switch_times_s in entry.spans if isinstance(entry, SessionEntry) else ():
        for time_s in switch_times_s:
            is_settled &= (stops_s <= time_s) | (starts_s >= time_s + SETTLING_S)
    return is_settled


def _read_injected_spans(path: Path) -> list[FaultSpan]:
    """Return the interval from each `inject` of an event log to the next `clear`."""
    switched: list[FaultSpan] = []
    mounted: list[FaultSpan] = []
    data = path.read_bytes()
    if not data.endswith(b"}"):  # a killed session may leave an incomplete last line
        data = data.rpartition(b"\n")[0]
    lines = filter(bytes.strip, data.splitlines())
    try:
        for event in map(json.loads, lines):
            delay_s = event.get("delay_s", 0.0)
            if delay_s is None:  # the command came after the end of the recording
                continue
            time_s = event["time_s"] + delay_s
            if event["event"] == "inject":
                fault = Fault(event["fault"]["kind"], event["fault"].get("cylinder"))
                if (kind := get_fault_kinds().get(fault.kind)) is None:
                    continue  # a fault of a sensor, which no label names
                # A log of release 0.1 does not say which faults are mounted.
                if event.get("mounted", not kind.is_switchable):
                    mounted.append(FaultSpan(fault, -math.inf, math.inf))
                else:
                    switched.append(FaultSpan(fault, time_s, math.inf))
            elif event["event"] == "clear":
                switched = [span._replace(stop_s=min(span.stop_s, time_s)) for span in switched]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"not a session's event log: {error!r}", path=path) from None
    return mounted + [span for span in switched if span.stop_s > span.start_s]
