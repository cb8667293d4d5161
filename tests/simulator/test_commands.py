"""Set-points, faults and their ground truth."""

import numpy as np
import pytest
from scipy import signal

from recordings import Fault, InputError, join
from simulator import Engine, Wheel
from tests.support.simulator_validation import apply_band_pass, compute_envelope_spectrum, find_peak

PRESSURES = [f"pressure_{n}" for n in (1, 2, 3, 4)]


def get_rpm(recording):
    return recording["crank_speed"].values * 30 / np.pi


def find_misfires(recording):
    """Return the cylinder and time of each top dead centre without combustion."""
    measured = []
    for cylinder in (1, 2, 3, 4):
        bar = recording[f"pressure_{cylinder}"].values
        peak_indices = signal.find_peaks(bar, height=10, distance=150)[0]
        measured += [
            (cylinder, peak_index / 1e4) for peak_index in peak_indices if bar[peak_index] < 21
        ]
    return sorted(measured, key=lambda firing: firing[1])


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        ({"cylinder": 3}, 50),
        ({"cylinders": [1, 4]}, 100),
        ({"cylinder": 2, "every": 5}, 10),
        ({"cylinder": 2, "every": 10, "burst": 3}, 15),
        ({"cylinders": [1, 2, 3, 4], "probability": 0.2}, pytest.approx(40, abs=15)),
        ({"cylinder": 1, "start_s": 0.5, "stop_s": 1.3}, 20),
    ],
)
def test_engine_truth_lists_exactly_the_misfires(fault, count):
    engine = Engine({"rpm": 3000}, seed=2, channels=PRESSURES)
    engine.inject({"kind": "misfire", **fault})
    recording = join(engine.blocks(0.037, 2))
    observed = [firing for firing in find_misfires(recording) if 0.003 < firing[1] < 1.997]
    spans = [span for span in recording.truth.spans if 0.003 < span.start_s < 1.997]
    assert [span.fault for span in spans] == [
        Fault("misfire", cylinder) for cylinder, _ in observed
    ]
    assert [span.start_s for span in spans] == pytest.approx([t for _, t in observed], abs=4e-4)
    assert len(spans) == (pytest.approx(count, abs=1) if isinstance(count, int) else count)
    assert all(fault.get("start_s", 0) < s.start_s + 1e-3 < fault.get("stop_s", 3) for s in spans)


def test_engine_fault_takes_effect_within_cycle_and_half():
    for delay_s in np.linspace(0.01, 0.09, 5):
        engine = Engine({"settle_s": 0.2})
        assert engine.read(delay_s).truth.label == "healthy"
        engine.inject({"kind": "misfire", "cylinders": [1, 2, 3, 4], "burn": 0.7})
        faulty = engine.read(0.2).truth
        engine.clear()
        after = engine.read(0.2).truth
        assert faulty.spans[0].start_s < delay_s + 0.07
        assert after.spans[-1].start_s < delay_s + 0.2 + 0.05
        assert after.label == faulty.label == "misfire-1+misfire-2+misfire-3+misfire-4"


def test_engine_settles_with_fault_when_injected_before_first_read():
    engine = Engine({"ideal": True})
    engine.inject({"kind": "misfire", "cylinder": 2})
    assert get_rpm(engine.read(0.8)).reshape(10, -1).mean(axis=1) == pytest.approx(1500, abs=0.5)


def test_engine_signals_match_nameplate_when_firing_order_and_wheel_differ():
    parameters = {"firing_order": [2, 4, 3, 1], "wheel": "36-1", "tdc_deg": 115, "cam_deg": 100}
    channels = [*PRESSURES, "crank", "cam", "crank_angle"]
    engine = Engine(parameters | {"ideal": True, "fuel": 0}, channels=channels)
    recording = engine.read(0.16)
    angle = recording["crank_angle"]
    degrees = np.degrees(np.unwrap(angle.values.astype(float)))
    peak_indices = [np.degrees(angle.values[recording[name].values.argmax()]) for name in PRESSURES]
    assert (np.add(peak_indices, 5) % 720 - 5) == pytest.approx([0, 180, 540, 360], abs=2)
    teeth = np.interp(recording["crank"].times_s, angle.times_s, degrees)
    assert (teeth[1:][np.diff(teeth) > 15] + 115 + 1) % 360 == pytest.approx(1, abs=1e-3)
    cams = np.interp(recording["cam"].times_s, angle.times_s, degrees)
    assert cams % 720 == pytest.approx([100, 100], abs=1e-3)
    assert (engine.nameplate.wheel, engine.nameplate.firing_order) == ("36-1", (2, 4, 3, 1))


def test_engine_tracks_speed_ramp_and_step():
    engine = Engine({"ideal": True})
    engine.set(rpm=3000, ramp_s=3)
    means = get_rpm(engine.read(4)).reshape(40, -1).mean(axis=1)
    assert means == pytest.approx(np.minimum(1525 + 50 * np.arange(40), 3000), abs=20)
    for rpm in (8000, 600):
        engine.set(rpm=rpm)
        assert get_rpm(engine.read(5))[-2000:].mean() == pytest.approx(rpm, rel=0.01)


def test_engine_governor_rejects_load_steps():
    engine = Engine({"ideal": True, "rpm": 3000}, channels=["crank_speed", "generator_torque"])
    engine.read(0.1)
    engine.set(electrical_load_nm=20)
    means = get_rpm(engine.read(1)).reshape(100, -1).mean(axis=1)
    assert 3000 - means.min() == pytest.approx(94, rel=0.05)
    assert means[70:] == pytest.approx(3000, abs=5)
    engine.set(manifold_bar=1.0)
    torque = engine.read(2)["generator_torque"].values
    assert torque[-400:].mean() == pytest.approx(100.9, rel=0.01)


def test_engine_coasts_without_fault_label_until_stall():
    engine = Engine({"rpm": 4000, "manifold_bar": 0.3, "fuel": 0, "generator": 0})
    engine.inject({"kind": "misfire", "cylinder": 1})
    coasting = engine.read(1.5)
    means = get_rpm(coasting).reshape(15, -1).mean(axis=1)
    assert coasting.truth.label == "healthy"
    assert 3850 < means[0] < 4000
    assert all(np.diff(means) < -50)
    for _ in range(2):
        with pytest.raises(InputError, match="stalled at"):
            engine.read(10)


def test_engine_raises_overspeed_error_when_generator_is_off():
    with pytest.raises(InputError, match="exceeded 10000 rpm"):
        Engine({"generator": 0}).read(10)


def measure_line_snr(recording, order):
    vibration = recording["vibration"]
    values = apply_band_pass(vibration.values, vibration.rate_hz)
    orders, spectrum = compute_envelope_spectrum(values, vibration.rate_hz, recording.nameplate.rpm)
    return find_peak(orders, spectrum, order)[1] / np.median(
        spectrum[abs(orders / order - 1) < 0.3]
    )


def test_wheel_spalls_start_and_stop_independently():
    wheel = Wheel({"rpm": 600, "scatter": 0, "shocks_per_s": 0})
    orders = wheel.nameplate.fault_orders
    wheel.inject({"kind": "outer", "width_mm": 0.5, "start_s": 2})
    wheel.inject({"kind": "inner", "width_mm": 0.2, "start_s": 2, "stop_s": 4})
    before, both, one = wheel.blocks(2, 6)
    wheel.clear()
    blocks = before, both, one, wheel.read(2)
    measured = [
        [measure_line_snr(b, order) > 6 for order in (orders.bpfo, orders.bpfi)] for b in blocks
    ]
    assert measured == [[False, False], [True, True], [True, False], [False, False]]
    assert join(blocks).truth.spans == ((Fault("inner"), 2, 4), (Fault("outer"), 2, 6))
    assert [block.truth.label for block in blocks] == ["healthy", *["inner+outer"] * 3]


def test_wheel_growing_spall_matches_static_spall_of_same_width():
    def measure_rms_at_2_s(**size):
        wheel = Wheel({"ideal": True})
        wheel.inject({"kind": "inner", **size})
        return wheel.read(2.1)["vibration"].values[-2560:].std()

    grown = measure_rms_at_2_s(width_mm=0.1, growth_mm_s=0.1)
    assert grown == pytest.approx(measure_rms_at_2_s(width_mm=0.3), rel=0.05)
    assert grown > 5 * measure_rms_at_2_s(width_mm=0.1)


def test_wheel_spall_level_depends_on_position_and_depth():
    def measure_rms(**spall):
        wheel = Wheel({"ideal": True})
        wheel.inject({"kind": "inner", **spall})
        return wheel.read(0.2)["vibration"].values.std()

    assert measure_rms(position_deg=180) < 0.01 * measure_rms()
    assert measure_rms(depth_mm=0.001) < 0.5 * measure_rms()


def test_wheel_tracks_speed_and_load_ramps():
    wheel = Wheel({"ideal": True, "pulses_per_turn": 48}, channels=["tacho", "contact_force"])
    wheel.read(0.5)
    wheel.set(rpm=650, load_n=4000, ramp_s=2)
    recording = wheel.read(2.5)
    edges_s = recording["tacho"].times_s
    expected = np.interp((edges_s[1:] + edges_s[:-1]) / 2, [0.5, 2.5], [450, 650])
    assert 60 / 48 / np.diff(edges_s) == pytest.approx(expected, abs=0.6)
    assert recording["contact_force"].values[-4000:].mean() == pytest.approx(4000, rel=0.01)


def test_wheel_spectrum_has_motor_orders_and_inverter_sidebands():
    parameters = {"ideal": True, "rpm": 600, "motor": 1, "inverter_n": 100, "rate_hz": 51_200}
    spectrum = abs(np.fft.rfft(Wheel(parameters).read(1)["vibration"].values))
    lines_hz = np.sort(np.argsort(spectrum)[-8:])
    assert lines_hz.tolist() == [320, 960, 1920, 9360, 9680, 10_000, 10_320, 10_640]


@pytest.mark.parametrize(
    ("bearing", "ring", "rpm", "rate_hz"),
    [
        ("6203", "inner", 100, 25_600),
        ("ZA-2115", "outer", 2000, 20_480),
        ({"elements": 7, "element_mm": 3.97, "pitch_mm": 15}, "inner", 900, 12_000),
        (
            {"elements": 14, "element_mm": 25, "pitch_mm": 150, "contact_deg": 30},
            "outer",
            6000,
            1e5,
        ),
    ],
)
def test_bench_preset_shows_spalls_for_any_bearing(bearing, ring, rpm, rate_hz):
    parameters = {"bearing": bearing, "rotating_ring": ring, "rpm": rpm, "rate_hz": rate_hz}
    for kind in ("inner", "outer"):
        wheel = Wheel(parameters)
        wheel.inject({"kind": kind})
        recording = wheel.read(40 * 60 / rpm / (2 if rpm == 100 else 1))
        orders = recording.nameplate.fault_orders
        assert not recording.marks
        assert measure_line_snr(recording, orders.bpfi if kind == "inner" else orders.bpfo) > 5
