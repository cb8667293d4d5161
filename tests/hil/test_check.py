import json

import numpy as np
import pytest

import hil
from recordings import Recording, Sampled

NOISE = np.random.default_rng(0).normal(0, 0.1, 4000)
HUM = np.sin(2 * np.pi * 50 * np.arange(4000) / 2000)


@pytest.mark.parametrize("instrument", ["bench", "ni-bench"])
def test_check_bench_reports_levels_and_leaves_outputs_off(serve, instrument):
    virtual = serve(
        instrument, edit=lambda text: text.replace("max = 4000", "max = 4000\nstart = 700")
    )
    switched = []
    for name in virtual.instruments.keys() - {"daq"}:
        virtual.instruments[name].on_change = lambda: switched.append(True)

    report = hil.check_bench(virtual.file)

    daq, outputs = (report.instruments[name] for name in list(virtual.instruments)[:2])
    assert (report.passed, switched) == (True, [])
    assert daq.settings["rate_hz"] == 12_800
    assert daq.channels["clock"]["ac_rms"] == pytest.approx(8 / 2**0.5, rel=0.02)
    assert daq.channels["speed"]["mean"] == pytest.approx(1, abs=1e-3)
    assert set(outputs.outputs.values()) == {"off"}
    assert "channel clock: unit V, rate_hz 12800, mean" in str(report)
    assert json.loads(json.dumps(report.as_json()))["passed"]


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        (NOISE, None),
        (NOISE + 0.1 * HUM, None),
        (NOISE + HUM, "50 Hz hum"),
        (np.zeros(4000), "shorted or unpowered"),
        (np.full(4000, np.nan), "open or shorted"),
        (np.where(np.arange(4000) == 99, np.nan, NOISE), "is clipped"),
    ],
)
def test_check_bench_identifies_sensor_problem(serve, values, problem):
    report = hil.check_bench(serve(source=Recording({"x": Sampled(values, 2000, "g")})).file)
    problems = report.instruments["daq"].problems
    assert [problem in text for text in problems] == [True] * bool(problem)
    assert report.passed == (problem is None)


def test_check_bench_continues_when_instrument_fails(serve, visa, dead_resource):
    virtual = serve("bench")
    virtual.file.write_text(virtual.bench_toml().replace(virtual.resource, dead_resource))
    assert visa(virtual.resources["supply2"]).query(":OUTP CH3,ON;*OPC?") == "1"

    daq, supply, second_supply = hil.check_bench(virtual.file).instruments.values()

    assert "refused" in daq.problems[0]
    assert (supply.problems, second_supply.problems) == ([], ["output 3 is on"])
    assert virtual.outputs_on() == [("supply2", 3)]


def test_check_bench_identifies_supply_at_bare_resource(serve):
    assert "DP832" in str(hil.check_bench(serve("dp832", None).resource))
