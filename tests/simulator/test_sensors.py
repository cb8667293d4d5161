"""The sensor chain and its faults."""

import numpy as np
import pytest
from scipy import signal, stats

from recordings import Mark
from simulator import Engine, Motor, Wheel
from simulator.sensors.sampling import build_anti_alias_filter


def find_crossings_s(channel, level, *, rising):
    above = (channel.values - level) * (1 if rising else -1)
    before = np.flatnonzero((above[:-1] < 0) & (above[1:] >= 0))
    return before, (before + above[before] / (above[before] - above[before + 1])) / channel.rate_hz


def find_tooth_times_s(volts):
    before, times_s = find_crossings_s(volts, 0, rising=False)
    return times_s[volts.values[before - 6] > 0.2 * np.percentile(volts.values, 90)]


def test_sensor_noise_is_white_gaussian_at_specified_level():
    noisy, ideal = (
        Wheel({"ideal": True, "sensor_noise": level}).read(3)["vibration"].values
        for level in (2, 0)
    )
    noise = (noisy - ideal).astype(float)
    assert stats.kstest(noise / 0.1, "norm").pvalue > 0.01
    assert all(abs(np.corrcoef(noise[:-lag], noise[lag:])[0, 1]) < 0.02 for lag in range(1, 9))


def test_sensor_quantises_and_marks_clipping():
    recording = Wheel({"sensor_range": 0.016, "sensor_bits": 8}).read(1)
    vibration = recording["vibration"]
    assert vibration.values.dtype == np.float32
    assert set(np.round(vibration.values * 16, 3)) <= set(range(-128, 129))
    marked = np.zeros(len(vibration), bool)
    for kind, start_s, stop_s, channel in recording.marks:
        assert (kind, channel) == ("clipped", "vibration")
        marked[round(start_s * 12_800) : round(stop_s * 12_800)] = True
    assert marked.any()
    assert np.array_equal(marked, abs(vibration.values) > 7.99)


@pytest.mark.parametrize("oversampling", [2, 6, 50])
def test_anti_alias_filter_meets_passband_and_stopband(oversampling):
    frequencies, gain = signal.freqz(
        build_anti_alias_filter(oversampling), worN=20_000, fs=oversampling
    )
    assert abs(gain[frequencies < 0.36]) == pytest.approx(1, abs=1e-3)
    assert abs(gain[frequencies > 0.54]).max() < 1e-4


def test_anti_alias_filter_suppresses_inverter_lines():
    def measure_inverter_rms(rate_hz):
        tones, none = (
            Wheel({"ideal": True, "inverter_n": force_n, "rate_hz": rate_hz}).read(0.2)["vibration"]
            for force_n in (1000, 0)
        )
        return np.std(tones.values - none.values)

    assert measure_inverter_rms(12_800) < 0.01 * measure_inverter_rms(51_200)


def test_decimation_has_no_delay():
    slow, fast = (
        Engine({"ideal": True, "rate_hz": rate_hz}).read(0.1)["piston_force"].values
        for rate_hz in (5000, 10_000)
    )
    np.testing.assert_allclose(slow, fast[::2], atol=0.01 * fast.max())


@pytest.mark.parametrize("rpm", [600, 8000])
def test_engine_voltages_do_not_clip(rpm):
    engine = Engine({"rpm": rpm}, channels=Engine.WIRED)
    recording = engine.read(0.4)
    assert not recording.marks
    assert recording["crank_voltage"].values.max() > 0.4
    assert (engine.nameplate.channel, engine.nameplate.cam) == (("crank_voltage",), "cam_voltage")


def test_engine_voltages_match_edges_when_teeth_are_faulty():
    engine = Engine({"sensor_noise": 0}, channels=["crank", "cam", *Engine.WIRED])
    engine.inject({"kind": "missed_tooth", "tooth": 20})
    engine.inject({"kind": "doubled_tooth", "tooth": 40})
    recording = engine.read(0.4)
    edges_s, detected_s = recording["crank"].times_s, find_tooth_times_s(recording["crank_voltage"])
    inside = [
        times[(times > edges_s[1] - 1e-4) & (times < 0.39)] for times in (edges_s, detected_s)
    ]
    assert inside[1] == pytest.approx(inside[0], abs=2e-5)
    assert np.median(abs(inside[1] - inside[0])) < 5e-7
    pitches = np.rint(2 * np.diff(edges_s) / np.median(np.diff(edges_s))) / 2
    revolution = pitches[np.argmax(pitches == 3) + 1 :][:58]
    assert revolution.tolist() == [1] * 18 + [2] + [1] * 19 + [0.5] * 2 + [1] * 17 + [3]
    cam_s = find_crossings_s(recording["cam_voltage"], 2.5, rising=True)[1]
    assert cam_s == pytest.approx(recording["cam"].times_s, abs=1e-6)
    assert recording.truth.label == "healthy"


def test_tacho_voltage_resolves_edges_between_samples():
    recording = Wheel({"pulses_per_turn": 48}, channels=["tacho", "tacho_voltage"]).read(1)
    detected_s = find_crossings_s(recording["tacho_voltage"], 2.5, rising=True)[1]
    assert detected_s == pytest.approx(recording["tacho"].times_s, abs=1e-6)


def test_missed_tooth_fault_has_specified_probability():
    counts = []
    for probability in (0, 0.1):
        wheel = Wheel({"pulses_per_turn": 400})
        wheel.inject({"kind": "missed_tooth", "probability": probability})
        counts.append(len(wheel.read(2)["tacho"]))
    assert counts[1] / counts[0] == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("machine", [Engine, Wheel, Motor])
def test_dropout_removes_only_its_interval(machine):
    complete, bench = machine({"rpm": 1200}).read(1), machine({"rpm": 1200})
    bench.inject({"kind": "dropout", "start_s": 0.25, "stop_s": 0.5})
    recording = bench.read(1)
    assert recording.marks == (Mark("gap", 0.25, 0.5),)
    assert recording.truth.label == "healthy"
    sampled, edges = machine.DEFAULT[0], machine.DEFAULT[-1]
    lost = (complete[sampled].times_s >= 0.25) & (complete[sampled].times_s < 0.5)
    np.testing.assert_array_equal(
        recording[sampled].values, np.where(lost, np.nan, complete[sampled].values)
    )
    assert recording[edges].times_s.tolist() == [
        t for t in complete[edges].times_s if not 0.25 <= t < 0.5
    ]


def test_mains_hum_affects_only_its_channel():
    clean, engine = (Engine({"ideal": True}) for _ in range(2))
    engine.inject(
        {"kind": "mains_hum", "channel": "piston_force", "amplitude": 8, "frequency_hz": 60}
    )
    clean, humming = clean.read(1), engine.read(1)
    hum = abs(np.fft.rfft(humming["piston_force"].values - clean["piston_force"].values)) / 5000
    assert hum[[60, 180, 50]] == pytest.approx([8, 2.4, 0], abs=0.01)
    assert np.array_equal(humming["crank_speed"].values, clean["crank_speed"].values)
