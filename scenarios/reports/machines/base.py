"""MachineReport, which supplies a machine type's rows and plots, and its registry."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

from evrig_core.errors import InputError
from evrig_core.registry import Registry
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from scenarios.plots.chart import Chart, Span
from scenarios.plots.signal import create_channel_chart, read_shaft_angle
from scenarios.reports.excerpts import EXCERPT_S, ChartFactory, Excerpts
from scenarios.reports.page import Table
lazy from diagnosis.bearing.channels import find_tacho_channel
lazy from diagnosis.verdict import Verdict
lazy from scenarios.plots.spectrum import create_spectrum_chart
lazy from scenarios.plots.verdict import create_score_chart
lazy from scenarios.reports.assessment import tabulate_levels, tabulate_measurements

MAX_WAVEFORM_COUNT = 4
MIN_SPEED_RATIO = 1.05  # highest over lowest speed; more smears order 10 over half an order


class MachineReport:
    """The contents of the diagnosis report of one machine type.

    This class gives levels, waveforms and spectra. To add to them, register a subclass under the
    entry-point group `evrig.reports`, with the machine's name.

    Parameters
    ----------
    verdict : Verdict

    Attributes
    ----------
    TITLE : str
        The title of the page.
    MACHINE_NAME : str
        The start of the header's row "Machine". By default, the registered name.
    MACHINE_FIELDS : mapping of str to str
        The nameplate keys in that row, each with a format string for its value.
    ACTIONS : mapping of str to str
        The recommended action for each fault kind.
    """

    TITLE: ClassVar[str] = "Diagnosis report"
    MACHINE_NAME: ClassVar[str] = ""
    MACHINE_FIELDS: ClassVar[Mapping[str, str]] = frozendict(rpm="nominal speed {:g} rpm")
    ACTIONS: ClassVar[Mapping[str, str]] = frozendict()

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    @classmethod
    def describe_machine(cls, nameplate: Nameplate) -> dict[str, str]:
        """Return the header rows that describe the machine, by name."""
        name = cls.MACHINE_NAME or (nameplate.machine or "").capitalize()
        return {"Machine": "; ".join(filter(None, [name, *cls.list_facts(nameplate)]))}

    @classmethod
    def list_facts(cls, nameplate: Nameplate) -> list[str]:
        """Return the text of each key of `MACHINE_FIELDS` that `nameplate` sets."""
        return [
            text.format("-".join(map(str, value)) if isinstance(value, tuple) else value)
            for key, text in cls.MACHINE_FIELDS.items()
            if (value := getattr(nameplate, key, None))
        ]

    @classmethod
    def accepts_evidence(cls, evidence: object) -> bool:
        """Return whether this class plots `evidence`, for a verdict that comes without a signal."""
        return False

    @classmethod
    def list_session_charts(cls) -> list[ChartFactory]:
        """Return functions that each derive one line against time from a block of a session."""
        return []

    @property
    def has_varying_speed(self) -> bool:
        """Whether the speed varies enough to smear a spectrum against frequency."""
        rpm = self.verdict.rpm
        return bool(rpm and rpm.max > MIN_SPEED_RATIO * rpm.min)

    def select_spans(self, start_s: float) -> Sequence[Span]:
        """Return the intervals [s] to keep of a signal that starts at `start_s`."""
        return [(start_s, start_s + EXCERPT_S)]

    def select_waveforms(self, recording: Recording) -> list[str]:
        """Return the names of the channels that get a waveform and a spectrum."""
        nameplate = recording.nameplate
        auxiliary = {*nameplate.channel_keys.values(), self.find_tacho(recording)}
        names = list(nameplate.channel or [name for name in recording if name not in auxiliary])
        # The channels that show a fault come first, so that the limit never omits them.
        ranked = dict.fromkeys([*(fault.channel for fault in self.verdict.faults), *names])
        return [name for name in ranked if name and name in recording.channels][:MAX_WAVEFORM_COUNT]

    def select_overview(self, recording: Recording) -> list[str]:
        """Return the names of the channels to plot over the whole of a long signal."""
        return [*self.select_waveforms(recording)[:1], *filter(None, [self.find_tacho(recording)])]

    def find_tacho(self, recording: Recording) -> str | None:
        """Return the name of the tacho channel, if it gives a speed."""
        name = find_tacho_channel(recording, recording.nameplate)
        return name if read_shaft_angle(recording, name) else None

    def create_tables(self, excerpts: Excerpts | None) -> Iterator[Table]:
        """Yield the tables. `excerpts` is None for a verdict that comes without a signal."""
        for recording in excerpts.recordings if excerpts else ():
            yield from tabulate_levels({"": recording})
        yield from tabulate_measurements(self.verdict)

    def create_charts(self, excerpts: Excerpts | None) -> Iterator[Chart]:
        """Yield the charts that follow the overview."""
        for recording in excerpts.recordings if excerpts else ():
            yield from self.create_waveform_charts(recording)
            yield from self.create_spectrum_charts(recording)
        if any(measurement.threshold for measurement in self.verdict.measurements):
            yield create_score_chart(self.verdict)

    def create_waveform_charts(self, recording: Recording) -> Iterator[Chart]:
        """Yield the waveforms, and the speed if there is a tacho."""
        for name in self.select_waveforms(recording):
            yield create_channel_chart(recording, name)._replace(title=f"Waveform of {name}")
        if tacho := self.find_tacho(recording):
            yield create_channel_chart(recording, tacho)._replace(title=f"Speed from {tacho}")

    def create_spectrum_charts(self, recording: Recording) -> Iterator[Chart]:
        """Yield the spectrum of each waveform that has a sample rate."""
        rpm = self.verdict.rpm and self.verdict.rpm.mean
        for name in self.select_waveforms(recording):
            if getattr(recording[name], "rate_hz", None):
                title = f"Spectrum of {name}"
                yield try_create_chart(title, create_spectrum_chart, recording, name, rpm)


MACHINE_REPORTS = Registry[type[MachineReport]]("evrig.reports", "report")


def load_machine_report(nameplate: Nameplate) -> type[MachineReport]:
    """Return the report class of the machine type of `nameplate`, or the general one."""
    return MACHINE_REPORTS.get(nameplate.machine or "", MachineReport)


def find_evidence_report(evidence: object) -> type[MachineReport]:
    """Return the report class that plots `evidence`, or the general one."""
    matches = (each for each in MACHINE_REPORTS.values() if each.accepts_evidence(evidence))
    return next(matches, MachineReport)


def try_create_chart[*Arguments](
    title: str, create: Callable[[*Arguments], Chart], *arguments: *Arguments
) -> Chart:
    """Return `create(*arguments)`, or a chart that states why the signal cannot be plotted."""
    try:
        return create(*arguments)
    except InputError as error:  # such as a gap in the signal; the other plots are still valid
        return Chart(title, note=f"Not plotted: {error}.")
