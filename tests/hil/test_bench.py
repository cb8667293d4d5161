import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hil
import simulator
from recordings import InputError, join

SPALL = {"kind": "outer", "width_mm": 0.3, "depth_mm": 0.1}
MANUAL = Path(__file__).parents[2] / "docs" / "instruments.md"


def create_misfire(cylinder):
    return {"kind": "misfire", "cylinder": cylinder}


def assert_equal_within_half_code(actual, expected, bench):
    assert (actual.nameplate, actual.span_s, actual.truth) == (
        expected.nameplate,
        pytest.approx(expected.span_s),
        None,
    )
    for name, channel in bench.config.channels.items():
        error_v = np.abs(actual[name].values - expected[name].values).max() * channel.volts_per_unit
        assert error_v <= 10 / 65536 * 1.001


@pytest.mark.parametrize("cylinder", [1, 2, 3, 4])
def test_bench_read_matches_engine_simulator(serve, cylinder):
    def run_script(bench):
        bench.set(rpm=2237)
        blocks = [bench.read(0.13)]
        bench.inject(create_misfire(cylinder))
        blocks.append(bench.read(0.25))
        bench.clear()
        return join([*blocks, bench.read(0.1)])

    direct, served = (simulator.Engine(seed=3, channels=simulator.Engine.WIRED) for _ in range(2))
    with hil.open_bench(serve("bench", served).file) as bench:
        assert_equal_within_half_code(run_script(bench), run_script(direct), bench)


def test_bench_read_matches_wheel_simulator_when_fault_is_mounted(serve):
    direct, served = (simulator.Wheel(seed=3, channels=simulator.Wheel.WIRED) for _ in range(2))
    served.inject(SPALL)
    with hil.open_bench(serve("bench", served, mounted=SPALL).file) as bench:
        for each in (bench, direct):
            each.set(rpm=583)
            each.inject(SPALL)
        assert_equal_within_half_code(bench.read(1), direct.read(1), bench)


def test_bench_toml_omits_ground_truth(serve):
    healthy, faulty = (simulator.Engine(channels=simulator.Engine.WIRED) for _ in range(2))
    faulty.inject(create_misfire(2))
    texts = {re.sub(r"::\d+::", "", serve(source=s).bench_toml()) for s in (healthy, faulty)}
    assert len(texts) == 1


def test_bench_set_steps_ramp_within_one_read(serve):
    with hil.open_bench(serve("bench").file) as bench:
        bench.set(rpm=1000)
        bench.set(rpm=3000, ramp_s=1)
        speed = bench.read(1.5)["speed"]
    line = np.interp(speed.times_s, [0, 1], [1, 3])
    assert np.abs(speed.values - line).max() <= 0.101
    assert speed.values[-1] == pytest.approx(3, abs=2e-4)


def test_bench_set_ends_ramp_exactly_when_supply_needs_pauses(serve):
    virtual = serve("bench", edit=lambda text: text.replace("pause_s = 0", "pause_s = 0.01"))
    supply, arrivals_s = virtual.instruments["supply"], []
    execute = supply.execute_message
    supply.execute_message = lambda commands: (
        arrivals_s.append(time.monotonic()) or execute(commands)
    )
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=3000, ramp_s=2)
        assert bench.read(2.1)["speed"].values[-1] == pytest.approx(3, abs=2e-4)
    assert np.median(np.diff(arrivals_s)) >= 0.009


def test_bench_inject_acts_immediately_in_real_time(serve):
    virtual = serve(
        "bench", fast=False, edit=lambda text: text.replace("max = 4000", "max = 4000\nstart = 700")
    )
    with hil.open_bench(virtual.file) as bench:
        before = bench.read(0.2)
        bench.inject(create_misfire(3))
        while not (after := bench.read(0.1))["cut"].values.any():
            assert after.stop_s < 5
    assert before["speed"].values == pytest.approx(0.7, abs=2e-4)
    assert not before["cut"].values.any()
    assert after["cut"].values[-1] == pytest.approx(2, abs=2e-4)


def test_virtual_rig_stops_machine_when_supply_is_off(serve):
    virtual = serve("bench")
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
    with hil.open_bench(virtual.file) as bench:
        assert not bench.read(0.1)["speed"].values.any()


@pytest.mark.parametrize(
    ("setpoints", "faults", "cause"),
    [
        ({"rmp": 1000}, [], "no set-point 'rmp'; did you mean 'rpm'"),
        ({"rpm": 4001}, [], "outside the bench's limits, 500 to 4000"),
        ({"rpm": float("nan")}, [], "outside"),
        ({}, [create_misfire(5)], r"cannot inject misfire \(cylinder 5\)"),
        ({}, [create_misfire(1) | {"probability": 0.1}], "cannot inject"),
        ({}, [{"kind": "inner"}], r"outer \(width_mm 0.3, depth_mm 0.1\) is mounted"),
        ({}, [SPALL | {"width_mm": 1}], "cannot inject"),
    ],
)
def test_bench_check_rejects_unsupported_command_without_connecting(
    serve, setpoints, faults, cause
):
    virtual = serve("bench", mounted=SPALL)
    virtual.close()
    bench = hil.open_bench(virtual.file)
    bench.check({"rpm": 4000}, [create_misfire(4), {"kind": "outer"}, SPALL])
    with pytest.raises(InputError, match=cause):
        bench.check(setpoints, faults)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "format"),
        ("format = 1", "mounted = { width_mm = 1 }", "needs a kind"),
        ("block_s", "blok_s", "did you mean 'block_s'"),
        ('driver = "daq"', 'driver = "dac"', "did you mean 'daq'"),
        ('driver = "daq"', 'driver = "no_such_module:Daq"', "cannot import"),
        ('instrument = "daq"', 'instrument = "dag"', "no instrument is named 'dag'"),
        ("input = 2", "input = 101", "input 1 of daq is used 2 times"),
        ("input = 2", 'input = "two"', "should be a valid integer"),
        ("input = 2", "input = 2\nmax = 12", "could never trip"),
        ("output = 2", "output = 1", "output 1 of supply is used 2 times"),
        ("max = 4000", "max = 40000", "needs 80 V"),
        ("max = 4000", "max = 4000\nstart = 0", "start between"),
        ("volts = 5.0", "volts = 12", "output 3 gives 0 to 5.3 V"),
        ('channel = ["clock"]', 'channel = "clok"', "did you mean 'clock'"),
    ],
)
def test_open_bench_rejects_invalid_file(serve, old, new, cause):
    virtual = serve("bench", edit=lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=rf"bench\.toml.*{cause}"):
        hil.open_bench(virtual.file)


def test_bench_connect_detects_swapped_addresses(serve):
    virtual = serve("bench")
    daq, supply = virtual.resources["daq"], virtual.resources["supply"]
    virtual.file.write_text(
        virtual.bench_toml().replace(daq, "?").replace(supply, daq).replace("?", supply)
    )
    with pytest.raises(hil.InstrumentError, match="be a dp832, but is a U2542A"):
        hil.open_bench(virtual.file).__enter__()
    assert virtual.outputs_on() == []


def test_record_leaves_supply_unchanged_when_given_its_resource(serve, visa, tmp_path):
    virtual = serve("dp832", None)
    assert visa(virtual.resource).query(":OUTP CH2,ON;*OPC?") == "1"
    with pytest.raises(hil.InstrumentError, match="DP832 takes no samples"):
        hil.record(virtual.resource, 1, tmp_path / "a.nc")
    assert virtual.outputs_on() == [("supply", 2)]


def test_bench_read_applies_nameplate_sensitivity(serve):
    def move_sensitivity(text):
        text = text.replace("volts_per_unit = 1.0\n", "")
        return text + 'sensitivities.speed = { volts_per_unit = 0.001, unit = "rpm" }'

    with hil.open_bench(serve(edit=move_sensitivity).file) as bench:
        speed = bench.read(0.1)["speed"]
    assert (speed.unit, speed.values[0]) == ("rpm", pytest.approx(1000, abs=0.2))


def find_manual_example(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def test_open_bench_accepts_manual_example(tmp_path):
    (tmp_path / "rig.toml").write_text(find_manual_example("toml", "[setpoints.rpm]"))
    hil.open_bench(tmp_path / "rig.toml").check({"rpm": 2000}, [create_misfire(2)])


def test_open_bench_runs_user_source_from_manual(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_daq.py").write_text(find_manual_example("python", "class MyDaq"))
    (tmp_path / "rig.toml").write_text(find_manual_example("toml", "my_daq:MyDaq"))
    with hil.open_bench(tmp_path / "rig.toml") as bench:
        blocks = [bench.read(0.0333) for _ in range(30)]
    vibration = join(blocks)["vibration"]
    assert len(vibration) == pytest.approx(0.999 * 25_600, abs=1)
    assert blocks[-1]["vibration"].start_s == pytest.approx(29 * 0.0333, abs=1e-4)
    assert (vibration.unit, vibration.values.std()) == ("m/s²", pytest.approx(1, rel=0.05))
