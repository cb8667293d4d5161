"""The diagnosis report of a piston engine."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from evrig_core.units import ACCELERATION, get_si_conversion
from recordings.recording import Recording
from scenarios.plots.chart import Chart
from scenarios.plots.signal import create_detail_chart
from scenarios.reports.excerpts import ChartFactory, Excerpts
from scenarios.reports.machines.base import MAX_WAVEFORM_COUNT, MachineReport
from scenarios.reports.page import Table
lazy from diagnosis.engine import EngineEvidence
lazy from scenarios.plots import engine as plots
lazy from scenarios.reports.assessment import format_quantity, tabulate_levels

MIN_REVOLUTION_COUNT = 4
DETAIL_S = 0.1  # one revolution at 600 rpm
TABULATED_ORDERS = (0.5, 1, 1.5, 2, 3)


class EngineReport(MachineReport):
    """Shows the crankshaft speed and each firing, and the vibration if it was recorded."""

    TITLE = "Engine diagnosis report"
    MACHINE_FIELDS = frozendict(
        cylinder_count="{}-cylinder",
        displacement_l="{:.3g} L",
        firing_order="firing order {}",
        wheel="trigger wheel {}",
        generator_pole_pairs="generator with {} pole pairs",
    )
    ACTIONS = frozendict(
        misfire="Check the ignition, the injector and the compression of each misfiring cylinder."
    )

    @classmethod
    def accepts_evidence(cls, evidence: object) -> bool:
        return isinstance(evidence, EngineEvidence)

    @classmethod
    def list_session_charts(cls) -> list[ChartFactory]:
        return [plots.create_decoded_speed_chart]

    @property
    def evidence(self) -> EngineEvidence | None:
        """The measurements behind the verdict, unless too little of the signal was decoded."""
        evidence = self.verdict.evidence
        if isinstance(evidence, EngineEvidence) and evidence.turns.size >= MIN_REVOLUTION_COUNT:
            return evidence
        return None

    def select_waveforms(self, recording: Recording) -> list[str]:
        channels = recording.sampled_channels.items()
        names = [name for name, each in channels if get_si_conversion(each.unit)[0] == ACCELERATION]
        if not self.evidence:
            # The raw signal shows why it was not decoded.
            names = [*(recording.nameplate.channel or recording.channels), *names]
        return [*dict.fromkeys(names)][:MAX_WAVEFORM_COUNT]

    def find_tacho(self, recording: Recording) -> None:
        return None

    @cached_property
    def torsional_signal(self) -> plots.TorsionalSignal | None:
        """The crankshaft speed in the latest cycles, if the verdict has enough of them."""
        return plots.measure_torsional_signal(self.evidence) if self.evidence else None

    def create_tables(self, excerpts: Excerpts | None) -> Iterator[Table]:
        if signal := self.torsional_signal:
            yield _tabulate_speed_levels(signal)
        for recording in excerpts.recordings if excerpts else ():
            yield from tabulate_levels({"": recording})
        # Without a verdict no firing is flagged, which is not a count of 0.
        is_decided = self.verdict.verdict != "undecided"
        rows = [
            [name, count, misfire_count if is_decided else "–"]
            + [format_quantity(round(percent, 1), "%") for percent in contributions]
            for name, count, misfire_count, *contributions in plots.summarise_cylinders(
                self.verdict
            )
        ]
        if rows:
            header = ["firing order", "firings", "misfires", "mean", "5th percentile", "95th"]
            yield Table("Misfires and contribution of each cylinder", header, rows)

    def create_charts(self, excerpts: Excerpts | None) -> Iterator[Chart]:
        if evidence := self.evidence:
            charts = [
                plots.create_contribution_chart(self.verdict),
                plots.create_firing_chart(self.verdict),
                plots.create_engine_speed_chart(evidence),
                plots.create_cycle_chart(self.verdict),
            ]
            yield from (chart for chart in charts if not chart.is_empty)
            signal = self.torsional_signal
            if signal and signal.amplitudes_rpm.size > 2 * signal.cycle_count:  # up to order 1
                yield plots.create_torsional_chart(signal, evidence.nameplate.cylinder_count)
        for recording in excerpts.recordings if excerpts else ():
            yield from self.create_waveform_charts(recording)
            for name in self.select_waveforms(recording)[: not evidence]:
                start_s = recording.start_s + recording.seconds / 2
                yield create_detail_chart(recording, name, start_s, DETAIL_S)
            yield from self.create_spectrum_charts(recording)


def _tabulate_speed_levels(signal: plots.TorsionalSignal) -> Table:
    """Return the RMS, the range and the low orders of the speed's fluctuation."""
    levels = {"RMS": signal.fluctuation_rpm.std(), "peak to peak": np.ptp(signal.fluctuation_rpm)}
    for order in TABULATED_ORDERS:
        if (index := round(2 * order * signal.cycle_count)) < signal.amplitudes_rpm.size:
            levels[f"order {order:g} peak"] = signal.amplitudes_rpm[index]
    title = f"Levels of the speed fluctuation, latest {signal.cycle_count} cycles"
    return Table(title, list(levels), [[format_quantity(each, "rpm") for each in levels.values()]])
