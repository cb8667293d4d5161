import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from diagnosis import IndicatorSet, MachineIndicators, measure_indicators
from diagnosis.monitor import MONITORS
from recordings import Edges, InputError, Nameplate, Recording, Replay, Sampled
from simulator import Engine
from tests.support.condition import (
    RATE_HZ,
    compute_scipy_indicators,
    create_noise,
    create_recording,
)

TIMES_S = np.arange(4 * RATE_HZ) / RATE_HZ


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_measure_indicators_agrees_with_scipy(dtype):
    values = (np.random.default_rng(0).gamma(2, size=TIMES_S.size) + 50).astype(dtype)
    actual = measure_indicators(create_recording(values)).values
    for name, expected in compute_scipy_indicators(values[None].astype(float), RATE_HZ).items():
        assert actual[f"x.{name}"] == pytest.approx(expected[0], rel=2e-4), name


def test_measure_indicators_gives_closed_forms_of_a_sine():
    recording = create_recording(2 * np.sin(math.tau * 61 * TIMES_S), unit="g", rpm=1830)
    values, rms = measure_indicators(recording).values, math.sqrt(2)
    expected = {"rms": rms, "peak": 2, "crest_factor": rms, "kurtosis": 1.5}
    expected |= {"velocity_rms": 9806.65 * rms / (math.tau * 61), "band_62_hz": rms, "order_2": rms}
    assert {name: values[f"x.{name}"] for name in expected} == pytest.approx(expected, rel=5e-3)
    assert values["x.order_1"] < 1e-3


def test_measure_indicators_follows_orders_and_envelope_when_speed_ramps():
    turns = 20 * TIMES_S + 2 * TIMES_S**2
    carrier = (1 + 0.3 * np.cos(math.tau * 3.585 * turns)) * np.sin(math.tau * 2500 * TIMES_S)
    channels = {
        "x": Sampled(carrier + 0.5 * np.sin(3 * math.tau * turns), RATE_HZ),
        "tacho": Edges(np.interp(np.arange(112), turns, TIMES_S)),
    }
    result = measure_indicators(Recording(channels, Nameplate(bearing="6205")), diagnose=False)
    assert result.rpm == pytest.approx(60 * 28, rel=2e-3)
    assert result.values["x.order_3"] == pytest.approx(0.5 / math.sqrt(2), rel=0.01)
    assert result.values["x.outer_envelope"] == pytest.approx(0.3 / math.sqrt(2), rel=0.01)
    assert result.values["x.inner_envelope"] < 0.01


@given(st.floats(-300, 300))
def test_measure_indicators_scales_with_the_signal(gain_db):
    plain, scaled = (measure_indicators(create_noise(1, gain)) for gain in (0, gain_db))
    for key, value in plain.values.items():
        factor = 10 ** (gain_db / 20) if plain.units[key] else 1
        assert scaled.values[key] / factor == pytest.approx(value, rel=1e-3)


def test_measure_indicators_merges_the_segments_of_a_long_stream():
    values = np.random.default_rng(0).laplace(size=70 * 2048) * np.linspace(1, 3, 70 * 2048)
    actual = measure_indicators(Replay(create_recording(values, 2048))).values
    expected = compute_scipy_indicators(values[None], 2048)
    for name in ("rms", "peak", "crest_factor", "kurtosis"):
        assert actual[f"x.{name}"] == pytest.approx(expected[name][0], rel=5e-3), name


def test_measure_indicators_gives_sequence_components():
    shifts = math.tau / 3 * np.arange(3)[:, None]
    angles = math.tau * 50 * TIMES_S
    currents = 10 * np.cos(angles - shifts) + 0.7 * np.cos(angles + shifts) + 0.2 * np.cos(angles)
    channels = {name: Sampled(row, RATE_HZ, "A") for name, row in zip("abc", currents, strict=True)}
    nameplate = Nameplate(current_a="a", current_b="b", current_c="c")
    values = measure_indicators(Recording(channels, nameplate), diagnose=False).values
    actual = [values[f"a.{name}_sequence"] for name in ("positive", "negative", "zero")]
    assert actual == pytest.approx(np.array([10, 0.7, 0.2]) / math.sqrt(2), rel=0.01)
    two_sensors = Recording(channels, Nameplate(current_a="a", current_b="b"))
    assert "a.zero_sequence" not in measure_indicators(two_sensors, diagnose=False).values


def test_measure_indicators_includes_those_of_the_monitor(monkeypatch):
    class PumpIndicators(IndicatorSet):
        def measure_window(self, window):
            return MachineIndicators({"x": {"flow_ripple": (window.seconds, "l/min")}}, load=7.0)

    monkeypatch.setattr(MONITORS.load("wheel"), "INDICATORS", PumpIndicators())
    result = measure_indicators(create_noise(0, bearing="6205"), diagnose=False)
    assert (result.values["x.flow_ripple"], result.load) == (0.5, 7)
    assert "x.rms" in result.values


def test_measure_indicators_gives_envelope_kurtosis_of_the_high_band():
    values = np.random.default_rng(0).normal(size=TIMES_S.size) * (1.2 + np.sin(300 * TIMES_S))
    values += 9 * np.sin(math.tau * 20 * TIMES_S)
    high = signal.sosfiltfilt(signal.butter(12, 1000, "high", fs=RATE_HZ, output="sos"), values)
    actual = measure_indicators(create_recording(values, bearing="6205"), diagnose=False).values
    assert actual["x.envelope_kurtosis"] == pytest.approx(stats.kurtosis(high) + 3, rel=0.04)


def test_measure_indicators_gives_steady_values_without_a_knock():
    values = create_noise(0, duration_s=2)["x"].values
    expected = measure_indicators(create_recording(values)).values
    values[9000:9100] += 30 * np.hanning(100)
    result = measure_indicators(create_recording(values))
    for key in ("x.rms", "x.kurtosis", "x.band_62_hz"):
        assert result.values[key] > 1.5 * expected[key]
        assert result.get_steady_values()[key] == pytest.approx(expected[key], rel=0.1)


def test_measure_indicators_gives_cylinder_contributions():
    engine = Engine({"rpm": 2000}, seed=1)
    engine.inject({"kind": "misfire", "cylinder": 3})
    values = measure_indicators(engine.read(2)).values
    contributions = [values[f"crank.cylinder_{number}_contribution"] for number in (1, 2, 3, 4)]
    assert contributions == pytest.approx([100, 100, 0, 100], abs=25)


def test_measure_indicators_gives_no_value_when_samples_are_missing():
    values = create_noise(0)["x"].values
    values[100] = np.nan
    result = measure_indicators(create_recording(values))
    assert (result.quality, result.values) == ({"x": "signal_lost"}, {})


def test_measure_indicators_rejects_a_channel_without_a_rate():
    with pytest.raises(InputError, match="specify rate_hz"):
        measure_indicators(create_recording(np.ones(100), None))
