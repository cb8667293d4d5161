from dataclasses import replace

import numpy as np
import pytest

from diagnosis import Finding, Measurement, Verdict, diagnose
from diagnosis.parts import list_vehicle_parts
from diagnosis.vehicle import PartEvidence, Segment, VehicleEvidence
from recordings import Edges, Nameplate, Recording, Replay, Sampled
from recordings.machines import MACHINE_TYPES, get_diagnosed_kinds
from scenarios import reports
from scenarios.plots.chart import Boxes, Line
from scenarios.plots.engine import create_decoded_speed_chart
from scenarios.reports.machines.base import MACHINE_REPORTS, MachineReport
from tests.support.bearing_signals import SignalGenerator
from tests.support.rigid_engine import simulate_rigid_engine


def find_chart(section, title):
    [chart] = [chart for chart in section.list_plots() if title in chart.title]
    return chart


def read_table(section, title):
    [table] = [table for table in section.tables if title in table.title]
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def read_amplitude(chart, order):
    [line] = chart.select_layers(Line)
    return line.y[np.abs(line.get_x() - order) < 0.1].max()


def generate_bearing_signal(seconds, onset_s=0, rate_hz=8000):
    generator = SignalGenerator(0, rate_hz=rate_hz, seconds=seconds, rpm=1420, bearing="6205")
    defect = generator.generate_defect("outer")
    defect[: onset_s * rate_hz] = 0
    return generator.create_recording(generator.generate_noise() + defect, tacho=True)


@pytest.mark.parametrize("machine", ["wheel", "engine", "motor", "vehicle"])
def test_machine_report_has_action_for_each_diagnosed_fault(machine):
    assert machine in MACHINE_TYPES
    assert set(MACHINE_REPORTS[machine].ACTIONS) == set(get_diagnosed_kinds(machine))


def test_registered_report_supplies_title_rows_and_action(monkeypatch):
    class PumpReport(MachineReport):
        TITLE, MACHINE_NAME, ACTIONS = "Pump report", "Pump", frozendict(cavitation="Prime it.")

    monkeypatch.setitem(MACHINE_REPORTS._loaded, "wheel", PumpReport)
    recording = Recording({"a": Sampled(np.ones(99), 1e3)}, Nameplate(bearing="6205", rpm=900))
    section = reports.of_verdict("a", Verdict("fault", [Finding("cavitation")]), recording)
    assert (section.title, section.details["Machine"]) == (
        "Pump report",
        "Pump; nominal speed 900 rpm",
    )
    assert section.assessment["Recommended action"] == "Prime it."


def test_report_of_long_source_shows_late_fault_and_whole_signal():
    recording = generate_bearing_signal(130, onset_s=110)
    recording["vibration"].values[70 * 8000] = -50
    section = reports.of_verdict("a", diagnose(recording), Replay(recording))
    assert section.details["Duration"] == "130 s"
    overview = find_chart(section, "Whole recording: vibration").layers[0]
    assert overview.get_x()[overview.y.argmin()] == pytest.approx(70, abs=0.1)
    assert overview.get_x()[-1] == pytest.approx(130, abs=0.1)
    assert find_chart(section, "detail").x.limits[0] > 110
    [envelope] = find_chart(section, "Envelope spectrum of vibration, ").select_layers(Line)
    assert envelope.get_x()[envelope.y.argmax()] == pytest.approx(3.585, rel=0.02)


def test_engine_report_lists_each_cylinder_and_speed_orders():
    recording = simulate_rigid_engine(misfires=lambda cycle, number: number == 4)
    verdict = diagnose(recording)
    section = reports.of_verdict("a", verdict, recording)
    counts = {row["firing order"]: row["misfires"] for row in read_table(section, "cylinder")}
    assert counts.pop("cylinder 4") == len(verdict.evidence.misfires)
    assert set(counts.values()) == {0}
    [speed] = create_decoded_speed_chart(recording).layers
    assert speed.y.mean() == pytest.approx(verdict.rpm.mean, rel=0.01)


def test_engine_report_measures_torsional_order_of_known_amplitude():
    times_s = np.linspace(0, 4, 400_001)
    revolutions = 25 * times_s + 12 / 60 / (2 * np.pi * 50) * np.sin(2 * np.pi * 50 * times_s)
    teeth = np.array([index / 60 for index in range(1, 5990) if index % 60 < 58])
    recording = Recording(
        {"crank": Edges(np.interp(teeth, revolutions, times_s))},
        Nameplate(wheel="60-2", cylinders=4, channel="crank"),
    )
    section = reports.of_verdict("a", diagnose(recording), recording)
    [levels] = read_table(section, "speed fluctuation")
    assert float(levels["order 2 peak"].split()[0]) == pytest.approx(12, rel=0.02)
    assert float(levels["RMS"].split()[0]) == pytest.approx(12 / np.sqrt(2), rel=0.02)


@pytest.mark.parametrize(("direction", "phases"), [(1, "abc"), (-1, "abc"), (1, "ab")])
def test_motor_report_shows_sequence_amplitudes(direction, phases):
    times_s = np.arange(4000) / 4000
    angles = direction * 2 * np.pi * (80 * times_s + 4 * times_s**2)
    vector = 20 * np.exp(1j * angles) + 0.7 * np.exp(-1j * angles) + 0.3
    channels = {
        name: Sampled((vector * np.exp(-2j * np.pi / 3 * index)).real, 4000, "A")
        for index, name in enumerate(phases)
    }
    recording = Recording(channels, Nameplate(**{f"current_{name}": name for name in phases}))
    section = reports.of_verdict("a", diagnose(recording), recording)
    chart = find_chart(section, "current space vector")
    amplitudes = [read_amplitude(chart, order) for order in (1, -1, 0)]
    assert amplitudes == pytest.approx([20, 0.7, 0.3], rel=0.03)
    assert section.title == "Motor diagnosis report"


def test_vehicle_report_shows_each_part_and_evidence_of_faulty_one(tmp_path):
    wheel = generate_bearing_signal(8, onset_s=4)
    locations = ["left", "right"]
    channels = {f"{name}_{each}": wheel[name] for name in wheel for each in locations}
    recording = Recording(channels, Nameplate(bearing="6205", locations=locations))
    left, right = list_vehicle_parts(recording.nameplate, recording)
    measurements = [Measurement("vibration_left", "outer", 1, "", 40, 22)]
    fault = Verdict("fault", [Finding("outer", location="left")], measurements=measurements)
    segments = [Segment(0, 4, Verdict("no-fault-found")), Segment(4, 8, fault)]
    parts = {
        "left": PartEvidence(fault, left, segments, (4, 8)),
        "right": PartEvidence(Verdict("undecided"), right, [], None),
    }
    section = reports.of_verdict("a", replace(fault, evidence=VehicleEvidence(parts)), recording)
    rows = read_table(section, "Parts")
    assert (rows[0]["fault"], rows[0]["no fault found"]) == (1, 1)
    assert rows[1]["result"].startswith("Not assessed")
    boxes = find_chart(section, "each segment").select_layers(Boxes)
    assert {each.label: each.x_spans for each in boxes}["fault"] == [(4, 8)]
    chart = find_chart(section, "left, 4 to 8 s: Envelope spectrum of vibration, ")
    assert read_amplitude(chart, 3.585) > 3 * read_amplitude(chart, 5.415)
    reports.write_page([section], tmp_path / "a.html")
    assert "Vehicle diagnosis report" in (tmp_path / "a.html").read_text()
