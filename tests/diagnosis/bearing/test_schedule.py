"""A monitor that is polled after every block, against one that analyses after every block."""

from dataclasses import replace

import numpy as np
import pytest

from diagnosis.bearing.measurement import WindowAnalysis
from diagnosis.bearing.monitor import BearingMonitor
from diagnosis.monitor import diagnose
from recordings import Edges, Recording, Replay, Sampled
from tests.support.bearing_signals import SignalGenerator

RATE_HZ = 6400


def create_generator(seconds, rpm=450):
    return SignalGenerator(0, rate_hz=RATE_HZ, seconds=seconds, rpm=rpm, bearing="6205")


def poll_monitor(monitor, recording):
    """Yield the stop time of each block of 0.1 s, and the verdict after it."""
    for block in Replay(recording).blocks(0.1):
        monitor.feed(block)
        yield block.stop_s, monitor.verdict()


@pytest.mark.parametrize("noise_gain", [1, 4], ids=["steady", "level steps every 1.5 s"])
def test_polled_monitor_analyses_few_samples_and_ends_at_verdict_of_file(monkeypatch, noise_gain):
    generator, durations_s = create_generator(25), []
    gains = np.where(generator.times_s % 3 < 1.5, 1, noise_gain)
    recording = generator.create_recording(gains * generator.generate_noise(), tacho=True)
    expected, measure_faults = diagnose(recording), WindowAnalysis.measure_faults

    def record_duration(analysis):
        durations_s.append(analysis.measurement.duration_s)
        return measure_faults(analysis)

    monkeypatch.setattr(WindowAnalysis, "measure_faults", record_duration)
    monitor = BearingMonitor(recording.nameplate)
    assert len(list(poll_monitor(monitor, recording))) == 250
    assert sum(durations_s) < (4 if noise_gain == 1 else 6) * recording.seconds
    assert monitor.verdict() == expected


@pytest.mark.parametrize(("kind", "rpm"), [("outer", 300), ("inner", 600), ("ball", 1500)])
def test_polled_monitor_names_new_fault_as_early_as_full_analysis(kind, rpm):
    generator, onset_s, offset_s = create_generator(12, rpm), 8.3, 28_800
    defect = generator.generate_defect(kind) * (generator.times_s > onset_s)
    recording = generator.create_recording(generator.generate_noise() + defect, tacho=True)
    channels = {
        "vibration": replace(recording["vibration"], start_s=offset_s),
        "tacho": Edges(recording["tacho"].times_s + offset_s),
    }
    recording = Recording(channels, recording.nameplate)
    results = poll_monitor(BearingMonitor(recording.nameplate, memory_s=8), recording)
    named_s = next(time_s for time_s, verdict in results if verdict.label == kind)
    assert 0 < named_s - offset_s - onset_s < 2.5

    unpolled = BearingMonitor(recording.nameplate, memory_s=8)
    unpolled.feed(recording.between(offset_s, named_s - 0.2))
    assert unpolled.verdict().label != kind


def test_polled_monitor_withdraws_pass_soon_after_signal_is_lost():
    generator = create_generator(10)
    values = np.where(generator.times_s < 8.2, generator.generate_noise(), np.nan)
    recording = Recording(
        {"v": Sampled(values, RATE_HZ)}, generator.create_recording(values).nameplate
    )
    results = poll_monitor(BearingMonitor(recording.nameplate, memory_s=8), recording)
    codes = {round(time_s, 1): verdict.reason_code for time_s, verdict in results}
    assert (codes[8.2], codes[8.8]) == ("no_fault_detected", "signal_lost")
