"""The diagnosis report of a three-phase motor."""

import math
from collections.abc import Iterator, Sequence

from recordings.nameplate.motor import CURRENT_KEYS, VOLTAGE_KEYS
from recordings.recording import Recording
from scenarios.plots.chart import Chart, Span
from scenarios.plots.signal import create_channel_chart, read_shaft_angle
from scenarios.reports.excerpts import EXCERPT_S, Excerpts
from scenarios.reports.machines.base import try_create_chart
from scenarios.reports.machines.bearing import BearingReport
lazy from diagnosis.dsp.speed import ShaftAngle
lazy from scenarios.plots.motor import (
    WINDOW_S,
    create_phase_chart,
    create_sequence_chart,
    create_tone_chart,
)
lazy from scenarios.plots.verdict import create_score_chart


class MotorReport(BearingReport):
    """Shows the currents and the sequence components before the plots of the bearing."""

    TITLE = "Motor diagnosis report"
    MACHINE_NAME = "Three-phase motor"
    MACHINE_FIELDS = frozendict(
        BearingReport.MACHINE_FIELDS, slots="{} slots", rated_current_a="rated current {:.4g} A"
    )
    ACTIONS = frozendict(
        BearingReport.ACTIONS,
        open_phase="Stop the drive, and check the continuity of the phase's winding and cable.",
        open_switch="Stop the drive, and check the phase's inverter switches and gate drivers.",
        current_sensor="Check the offset and the gain of the current sensors.",
        inter_turn="Stop the drive, and test the winding's resistance balance and insulation.",
        demagnetisation="Measure the back-EMF, and inspect the magnets.",
        eccentricity="Check the air gap, the shaft's runout and the bearing seats.",
    )

    @classmethod
    def accepts_evidence(cls, evidence: object) -> bool:
        return False

    @property
    def electrical_stop_s(self) -> float | None:
        """The end of the window with the highest electrical score [s], if the verdict has one."""
        stop_s: float | None = self.verdict.details.get("electrical_window_s", [None])[-1]
        return stop_s

    @property
    def has_only_bearing_faults(self) -> bool:
        """Whether there is a fault, and the electrical signals have no evidence of it."""
        kinds = {fault.kind for fault in self.verdict.faults}
        return bool(kinds) and kinds <= BearingReport.ACTIONS.keys()

    def select_spans(self, start_s: float) -> Sequence[Span]:
        if self.electrical_stop_s is None or self.has_only_bearing_faults:
            return super().select_spans(start_s)
        start_s = max(start_s, self.electrical_stop_s - EXCERPT_S)
        return [(start_s, start_s + EXCERPT_S)]

    def select_waveforms(self, recording: Recording) -> list[str]:
        named = recording.nameplate.channel
        return [name for name in super().select_waveforms(recording) if name in named]

    def select_overview(self, recording: Recording) -> list[str]:
        return [recording.nameplate.channel_keys["current_a"], *super().select_overview(recording)]

    def create_charts(self, excerpts: Excerpts | None) -> Iterator[Chart]:
        if any(measurement.threshold for measurement in self.verdict.measurements):
            yield create_score_chart(self.verdict)
        for recording in excerpts.recordings if excerpts else ():
            if not self.has_only_bearing_faults:
                yield from self._create_electrical_charts(recording)
            if any(fault.kind == "eccentricity" for fault in self.verdict.faults):
                angle = read_shaft_angle(recording, self.find_tacho(recording))
                angle = angle or (self.verdict.rpm and ShaftAngle.steady(self.verdict.rpm.mean))
                if angle and (names := self.select_waveforms(recording)):
                    arguments = recording, names[0], angle
                    yield try_create_chart("Magnetic tones", create_tone_chart, *arguments)
        yield from super().create_charts(excerpts)

    def _create_electrical_charts(self, recording: Recording) -> Iterator[Chart]:
        name = recording.nameplate.channel_keys["current_a"]
        yield create_channel_chart(recording, name)._replace(title=f"Waveform of {name}")
        stop_s = self.electrical_stop_s or math.inf
        stop_s = stop_s if recording.start_s < stop_s < recording.stop_s else recording.stop_s
        window = recording.between(stop_s - WINDOW_S, stop_s)
        yield try_create_chart("Phase currents", create_phase_chart, window)
        for keys in CURRENT_KEYS, VOLTAGE_KEYS:
            if keys[0] in recording.nameplate.channel_keys:
                title = "Spectrum of the space vector"
                yield try_create_chart(title, create_sequence_chart, window, keys)
