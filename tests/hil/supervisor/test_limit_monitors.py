import math

import numpy as np
import pytest

import simulator
from hil import Limit
from hil.supervisor.limit_monitors import BlockContext, create_limit_monitor
from recordings import Edges, InputError, Mark, Nameplate, Recording, Replay, Sampled

RATE_HZ = 1000
TACHO = Nameplate(tacho="tacho", pulses_per_turn=10)


def find_first_violation(name, limit, recording, *, command=lambda time_s: None, settle_s=0.0):
    """Return the time and the text of the first violation; None for the time if it is final."""
    monitor = create_limit_monitor(name, limit, recording.nameplate, list(recording.channels))
    for block in Replay(recording).blocks(0.1):
        origin_s = math.inf if block.start_s < settle_s - 1e-9 else settle_s
        if text := monitor.find_violation(block, BlockContext(origin_s, command(block.stop_s))):
            return round(block.stop_s, 6), text
    return None, monitor.find_final_violation()


def generate_tacho(speed, duration_s=8, *, lost_s=(0, 0)):
    """Return 10 pulses a revolution for `speed`, a function from time to rpm."""
    times_s = np.arange(duration_s * RATE_HZ) / RATE_HZ
    counts = np.cumsum(np.vectorize(speed)(times_s) + 1e-9) / 6 / RATE_HZ
    pulses_s = np.interp(np.arange(1, counts[-1]), counts, times_s)
    pulses_s = pulses_s[(pulses_s < lost_s[0]) | (pulses_s >= lost_s[1])]
    return Recording({"tacho": Edges(pulses_s)}, TACHO, span_s=(0, duration_s))


def create_profile(*corners):
    return lambda time_s: float(np.interp(time_s, *zip(*corners, strict=True)))


@pytest.mark.parametrize(
    ("limit", "rail", "is_violated"),
    [
        (Limit(max=20), 10, True),
        (Limit(max=5), -10, False),
        (Limit(min=-20), -10, True),
        (Limit(min=-5), 10, False),
        (Limit(max_rms=9), -10, True),
        (Limit(max_rms=9), 0, False),
    ],
)
def test_limit_fails_when_clipping_could_hide_violation(limit, rail, is_violated):
    values = np.ones(RATE_HZ)
    values[520:530] = rail
    recording = Recording(
        {"a": Sampled(values, RATE_HZ)}, marks=(Mark("clipped", 0.52, 0.53, "a"),)
    )
    time_s, text = find_first_violation("a", limit, recording)
    assert (time_s, text and "clips" in text) == ((0.6, True) if is_violated else (None, None))


def test_limit_fails_on_one_lost_sample():
    values = np.where(np.arange(RATE_HZ) == 250, np.nan, 1.0)
    time_s, text = find_first_violation(
        "a", Limit(max=2), Recording({"a": Sampled(values, RATE_HZ)})
    )
    assert (time_s, "lost" in text) == (0.3, True)


@pytest.mark.parametrize(("timeout_s", "expected_s"), [(None, 3.1), (0.55, 1.6), (5, None)])
def test_limit_fails_when_bus_signal_stops(timeout_s, expected_s):
    channel = Sampled(np.ones(10), None, stamps_s=np.arange(10) / 10 + 0.05)
    limit = Limit(max=2, max_unmeasured_s=timeout_s)
    time_s, _ = find_first_violation("a", limit, Recording({"a": channel}, span_s=(0, 5)))
    assert time_s == pytest.approx(expected_s, abs=0.11)


@pytest.mark.parametrize(("unit", "is_violated"), [("g", True), ("bar", False)])
def test_limit_fails_when_accelerometer_is_flat_on_driven_machine(unit, is_violated):
    recording = Recording({"a": Sampled(np.zeros(3 * RATE_HZ), RATE_HZ, unit)})
    _, text = find_first_violation("a", Limit(max_rms=1), recording, command=lambda _: 600)
    assert bool(text) == is_violated


@pytest.mark.parametrize(
    ("corners", "expected_s"),
    [
        ([(0, 0), (1, 3)], None),
        ([(0, 0), (1, 1)], 2.1),
        ([(0, 0), (0.5, 3), (1, 3), (1.01, 0)], 1.1),
    ],
)
def test_minimum_applies_while_settling_once_it_was_met(corners, expected_s):
    values = np.vectorize(create_profile(*corners))(np.arange(3 * RATE_HZ) / RATE_HZ)
    recording = Recording({"oil": Sampled(values, RATE_HZ)})
    assert find_first_violation("oil", Limit(min=2), recording, settle_s=2)[0] == expected_s


@pytest.mark.parametrize(
    ("actual", "commanded"),
    [
        ([(0, 0), (0.5, 0), (7, 2000)], [(0, 2000)]),
        (
            [(0, 2000), (2, 2000), (3, 0), (6, 0), (6.5, 1000)],
            [(2, 2000), (3, 0), (6, 0), (6.01, 1000)],
        ),
        ([(0, 1900)], [(0, 2000)]),
        ([(0, 2000), (1, 2000), (8, 1500)], [(1, 2000), (1.01, 500)]),
    ],
    ids=["slow run-up", "stop and restart", "slip", "coast-down"],
)
def test_speed_limit_passes_when_machine_lags_its_setpoint(actual, commanded):
    recording, command = generate_tacho(create_profile(*actual)), create_profile(*commanded)
    assert find_first_violation("rpm", Limit(max=2500), recording, command=command) == (None, None)


@pytest.mark.parametrize(
    ("measured_rpm", "commanded_rpm", "lost_s", "expected_s", "cause"),
    [
        (2600, None, (0, 0), 0.1, "past its max of 2500"),
        (2000, 2000, (1, 9), 1.3, "no pulses"),
        (2000, None, (1, 1.5), 1.3, "no pulses"),
        (2000, 2000, (0, 9), 2.0, "no pulses"),
        (1000, 2000, (0, 0), 3.1, "1000 rpm at a set-point of 2000"),
        (2400, 2600, (0, 0), 1.1, "2400 rpm at a set-point of 2600"),
    ],
)
def test_speed_limit_fails_when_speed_is_excessive_or_unknown(
    measured_rpm, commanded_rpm, lost_s, expected_s, cause
):
    recording = generate_tacho(lambda _: measured_rpm, lost_s=lost_s)
    time_s, text = find_first_violation(
        "rpm", Limit(max=2500), recording, command=lambda _: commanded_rpm
    )
    assert time_s == pytest.approx(expected_s, abs=0.11)
    assert cause in text


def test_speed_limit_fails_when_dead_sensor_is_hidden_by_short_runs():
    recording = generate_tacho(lambda _: 2000, lost_s=(1, 9))
    time_s, _ = find_first_violation(
        "rpm", Limit(max=2500), recording, command=lambda time_s: 0 if int(time_s) % 2 else 2000
    )
    assert time_s < 6.5


@pytest.mark.parametrize("measured_rpm", [0, 1000])
def test_speed_limit_fails_at_end_when_run_is_shorter_than_timeouts(measured_rpm):
    recording = generate_tacho(lambda _: measured_rpm, duration_s=1)
    time_s, text = find_first_violation("rpm", Limit(max=2500), recording, command=lambda _: 2000)
    assert (time_s, "not confirmed" in text) == (None, True)


def test_speed_limit_reads_channel_of_speed():
    speed = Sampled(np.linspace(200, 300, RATE_HZ), RATE_HZ, "rad/s")  # 2500 rpm at 0.618 s
    assert (
        find_first_violation("rpm", Limit(max=2500), Recording({"tacho": speed}, TACHO))[0] == 0.7
    )


@pytest.mark.parametrize("rpm", [900, 3000])
@pytest.mark.parametrize("pole_pairs", [1, 6])
def test_speed_limit_reads_generator_currents(rpm, pole_pairs):
    currents = [f"generator_current_{phase}" for phase in "abc"]
    engine = simulator.Engine({"rpm": rpm, "generator_pole_pairs": pole_pairs}, channels=currents)
    recording = engine.read(0.8)
    for limit, cause in [
        (Limit(min=0.97 * rpm, max=1.03 * rpm), None),
        (Limit(max=0.97 * rpm), "past its max"),
        (Limit(min=1.03 * rpm), "past its min"),
    ]:
        _, text = find_first_violation("rpm", limit, recording)
        assert cause in text if cause else text is None


def test_speed_limit_follows_sudden_change_of_slow_tacho():
    recording = generate_tacho(lambda time_s: 60 if time_s < 4 else 3000, duration_s=5)
    assert find_first_violation("rpm", Limit(max=2500), recording)[0] == 4.1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({}, "no wheel, tacho or"), ({"wheel": "60-2", "locations": ["front"]}, "several shafts")],
)
def test_speed_limit_is_rejected_without_single_sensor(keys, cause):
    with pytest.raises(InputError, match=cause):
        create_limit_monitor("rpm", Limit(max=1), Nameplate(**keys), ["vibration"])
