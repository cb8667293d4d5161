"""The diagnosis report of a vehicle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.nameplate import Nameplate
from recordings.nameplate.vehicle import VehicleNameplate
from recordings.recording import Recording
from scenarios.plots.chart import Chart, Span
from scenarios.reports.excerpts import Excerpts
from scenarios.reports.machines.base import MachineReport, load_machine_report
from scenarios.reports.machines.bearing import describe_bearing
from scenarios.reports.machines.engine import EngineReport
from scenarios.reports.machines.motor import MotorReport
from scenarios.reports.page import Table
lazy from diagnosis.monitor import diagnose
lazy from diagnosis.vehicle import PartEvidence, VehicleEvidence
lazy from scenarios.plots.verdict import create_segment_chart
lazy from scenarios.reports.assessment import tabulate_levels, tabulate_measurements

SPEED_CHANNEL = "vehicle_speed"


class VehicleReport(MachineReport):
    """Shows each part's verdict over time, and the evidence of each part that has a fault."""

    TITLE = "Vehicle diagnosis report"
    ACTIONS = frozendict({**MotorReport.ACTIONS, **EngineReport.ACTIONS})

    @classmethod
    def describe_machine(cls, nameplate: Nameplate) -> dict[str, str]:
        locations = nameplate.get_section(VehicleNameplate).locations
        rows = {"Machine": f"Vehicle; wheels {', '.join(locations)}"}
        rows["Motors"] = "; ".join(MotorReport.list_facts(nameplate))
        rows["Engine"] = "; ".join(EngineReport.list_facts(nameplate))
        return rows | describe_bearing(nameplate)

    @classmethod
    def accepts_evidence(cls, evidence: object) -> bool:
        return isinstance(evidence, VehicleEvidence)

    @property
    def parts(self) -> Mapping[str, PartEvidence]:
        """The evidence of each wheel and of the engine; empty if the method gave none."""
        evidence = self.verdict.evidence
        return evidence.parts if isinstance(evidence, VehicleEvidence) else {}

    def select_spans(self, start_s: float) -> Sequence[Span]:
        return sorted({part.span_s for part in self.parts.values() if part.span_s})

    def select_overview(self, recording: Recording) -> list[str]:
        return [SPEED_CHANNEL] * (SPEED_CHANNEL in recording.channels)

    def create_tables(self, excerpts: Excerpts | None) -> Iterator[Table]:
        rows = []
        for name, part in self.parts.items():
            labels = [segment.verdict.label for segment in part.segments]
            counts = [labels.count("healthy"), labels.count("undecided")]
            faults = [fault._replace(location=None) for fault in part.verdict.faults]
            sentence = replace(part.verdict, faults=faults).sentence
            sentence = sentence if labels else "Not assessed: it did not operate."
            rows.append([name, sentence, len(labels) - sum(counts), *counts])
        if rows:
            header = ["part", "result", "fault", "no fault found", "undecided"]
            yield Table("Parts, with their number of segments by verdict", header, rows)
        yield from tabulate_levels(self._select_segments(excerpts))
        for name, part in self.parts.items():
            if part.verdict.faults:
                for table in tabulate_measurements(part.verdict):
                    yield table._replace(title=f"{table.title} in {name}")

    def create_charts(self, excerpts: Excerpts | None) -> Iterator[Chart]:
        if self.parts:
            yield create_segment_chart(self.parts, excerpts and excerpts.span_s)
        for name, segment in self._select_segments(excerpts).items():
            if self.parts[name].verdict.faults:
                # The monitor keeps no spectra, so its memory does not grow with each segment.
                report = load_machine_report(segment.nameplate)(diagnose(segment))
                prefix = f"{name}, {segment.start_s:g} to {segment.stop_s:g} s"
                for chart in report.create_charts(Excerpts([segment], [], (0, 0))):
                    yield chart._replace(title=f"{prefix}: {chart.title}")

    def _select_segments(self, excerpts: Excerpts | None) -> dict[str, Recording]:
        """Return each part's channels, with its own nameplate, in its deciding segment."""
        segments = {}
        for name, part in self.parts.items():
            for recording in excerpts.recordings if excerpts and part.span_s else ():
                start_s, stop_s = part.span_s or (0, 0)
                segment = recording.between(start_s, stop_s)
                if segment.seconds > stop_s - start_s - TIME_TOLERANCE_S:
                    segments[name] = part.part.extract_signal(segment)
        return segments
