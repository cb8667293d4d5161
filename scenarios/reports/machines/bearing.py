"""The diagnosis report of a rolling bearing."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from recordings.nameplate import Nameplate
from recordings.recording import Recording
from scenarios.plots.chart import Chart, Span
from scenarios.plots.signal import (
    create_detail_chart,
    create_speed_chart,
    create_speed_line,
    read_shaft_angle,
)
from scenarios.reports.excerpts import EXCERPT_S, Excerpts
from scenarios.reports.machines.base import MAX_WAVEFORM_COUNT, MachineReport, try_create_chart
lazy from diagnosis.bearing.summary import BearingEvidence
lazy from diagnosis.dsp.orders import order_map
lazy from diagnosis.dsp.speed import ShaftAngle
lazy from scenarios.plots import bearing as plots
lazy from scenarios.plots.spectrum import get_uniform_channel

ORDER_SYMBOLS = frozendict(bpfo="BPFO", bpfi="BPFI", bsf="BSF", ftf="FTF")
DETAIL_REVOLUTIONS = 3
MAX_MAP_ORDER = 100
MAP_FLOOR_QUANTILE, MAP_RANGE_LIMITS_DB = 0.1, (30, 90)  # the colours span the noise to the peak
REPLACEMENT_ACTION = "Inspect the bearing and its lubrication, and plan its replacement."


class BearingReport(MachineReport):
    """Adds the bearing data, the envelope spectra and, at a varying speed, an order map."""

    TITLE = "Bearing diagnosis report"
    MACHINE_NAME = "Rotating machine"
    MACHINE_FIELDS = frozendict(MachineReport.MACHINE_FIELDS, pole_pairs="{} pole pairs")
    ACTIONS = frozendict(
        dict.fromkeys(("outer", "inner", "ball"), REPLACEMENT_ACTION),
        cage="Inspect the bearing before further operation, because a cage can fail suddenly.",
    )

    @classmethod
    def describe_machine(cls, nameplate: Nameplate) -> dict[str, str]:
        return super().describe_machine(nameplate) | describe_bearing(nameplate)

    @classmethod
    def accepts_evidence(cls, evidence: object) -> bool:
        return isinstance(evidence, BearingEvidence)

    @property
    def evidence(self) -> BearingEvidence | None:
        """The spectra of the deciding window, unless the method gave none."""
        evidence = self.verdict.evidence
        return evidence if isinstance(evidence, BearingEvidence) else None

    def select_spans(self, start_s: float) -> Sequence[Span]:
        if self.evidence:  # the excerpt ends with the deciding window
            start_s = max(start_s, self.evidence.span_s[1] - EXCERPT_S)
        return super().select_spans(start_s)

    def select_waveforms(self, recording: Recording) -> list[str]:
        names = [self.evidence.channel] if self.evidence else []
        names = [name for name in names if name in recording.channels]
        return [*dict.fromkeys(names + super().select_waveforms(recording))][:MAX_WAVEFORM_COUNT]

    def create_charts(self, excerpts: Excerpts | None) -> Iterator[Chart]:
        recordings = excerpts.recordings if excerpts else ()
        for recording in recordings:
            yield from self.create_waveform_charts(recording)
            yield from self._create_detail_charts(recording)
            if self.has_varying_speed:
                yield from self._create_run_up_charts(recording)
            yield from self.create_spectrum_charts(recording)
        if self.evidence:
            for recording in recordings:
                if recording.between(*self.evidence.span_s).seconds > 0:
                    title, create = "Envelope spectrum", plots.create_envelope_chart
                    yield try_create_chart(title, create, self.verdict, recording)
            if not recordings:
                yield plots.create_density_chart(self.verdict)
            yield plots.create_snr_chart(self.verdict)

    def create_spectrum_charts(self, recording: Recording) -> Iterator[Chart]:
        charts = list(super().create_spectrum_charts(recording))
        if charts and self.evidence:  # the diagnosed channel is last, next to its envelope
            first = charts.pop(0)
            charts.append(first if first.is_empty else plots.shade_band(first, self.evidence))
        yield from charts

    def _create_detail_charts(self, recording: Recording) -> Iterator[Chart]:
        """Yield the diagnosed channel in a few revolutions of the deciding window."""
        if self.evidence and (rpm := self.verdict.rpm):
            start_s, duration_s = sum(self.evidence.span_s) / 2, 60 * DETAIL_REVOLUTIONS / rpm.mean
            if recording.start_s <= start_s < recording.stop_s - duration_s:
                chart = create_detail_chart(recording, self.evidence.channel, start_s, duration_s)
                yield chart._replace(title=f"{chart.title} of {DETAIL_REVOLUTIONS} revolutions")

    def _create_run_up_charts(self, recording: Recording) -> Iterator[Chart]:
        """Yield the order map, after the estimated speed if there is no tacho."""
        angle = read_shaft_angle(recording, self.find_tacho(recording))
        if angle is None and self.evidence:
            angle = self.evidence.angle
            recording, line = recording.between(*self.evidence.span_s), create_speed_line(angle)
            if line.y.size > 1:
                yield create_speed_chart("Speed, from the vibration", line, self.evidence.span_s)
        if angle and (names := self.select_waveforms(recording)):
            name = names[0]
            title = f"Order map of {name}"
            chart = try_create_chart(title, _create_order_map_chart, recording, name, angle)
            yield chart._replace(title=title)


def describe_bearing(nameplate: Nameplate) -> dict[str, str]:
    """Return the header rows of a bearing's geometry and fault orders, where they are known."""
    if not (orders := nameplate.fault_orders):
        return {}
    geometry = f"{nameplate.rotating_ring} ring rotates"
    if (bearing := nameplate.bearing) and not nameplate.orders:
        geometry = (
            f"{bearing.elements} elements of {bearing.element_mm:g} mm, pitch diameter "
            f"{bearing.pitch_mm:g} mm, contact angle {bearing.contact_deg:g}°; {geometry}"
        )
    values = ((symbol, getattr(orders, key)) for key, symbol in ORDER_SYMBOLS.items())
    text = ", ".join(f"{symbol} {order:.3f}" for symbol, order in values if order)
    return {"Bearing": geometry, "Fault orders": text}


def _create_order_map_chart(recording: Recording, name: str, angle: ShaftAngle) -> Chart:
    channel = get_uniform_channel(recording, name)
    # Above the Nyquist frequency at the highest speed, the map would be blank.
    nyquist_order = 30 * (channel.rate_hz or 0) / float(create_speed_line(angle).y.max())
    result = order_map(channel, angle, min(MAX_MAP_ORDER, nyquist_order))
    floor, peak = np.quantile(result.amplitudes, [MAP_FLOOR_QUANTILE, 1])
    range_db = np.clip(20 * np.log10(peak / floor) if floor else math.inf, *MAP_RANGE_LIMITS_DB)
    chart = plots.create_order_map_chart(result, channel.unit or "unit", float(range_db))
    return chart._replace(note="A line that follows the shaft is vertical; a resonance curves.")
