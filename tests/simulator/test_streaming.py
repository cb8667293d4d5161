"""One seed gives one signal, however it is read; no two runs share noise."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordings import Edges, join
from simulator import MACHINES, Engine, Motor, Wheel

PARAMETERS = {
    "engine": {"rpm": 2600, "settle_s": 0.1, "load_steps_per_s": 9, "sensor_range": 0.25},
    "wheel": {"settle_s": 0.02, "shocks_per_s": 30, "pulses_per_turn": 48, "sensor_range": 0.02},
    "motor": {"settle_s": 0.02, "pulses_per_turn": 48, "sensor_range": 0.02, "looseness_n": 50},
}
SENSOR_FAULTS = [
    {"kind": "missed_tooth", "probability": 0.05},
    {"kind": "doubled_tooth", "probability": 0.05, "stop_s": 0.31},
    {"kind": "mains_hum"},
    {"kind": "dropout", "start_s": 0.22, "stop_s": 0.2503},
]
FAULTS = {
    "engine": [
        {"kind": "misfire", "cylinders": [1, 4], "probability": 0.5, "burst": 2},
        {"kind": "late_burn", "cylinder": 2, "start_s": 0.2, "stop_s": 0.3},
    ],
    "wheel": [{"kind": "ball", "growth_mm_s": 1}, {"kind": "outer", "stop_s": 0.3}],
    "motor": [
        {"kind": "cage"},
        {"kind": "inter_turn"},
        {"kind": "demagnetisation", "start_s": 0.15},
        {"kind": "open_switch", "start_s": 0.2, "stop_s": 0.3},
    ],
}
SETPOINTS = {"engine": {"rpm": 2800, "manifold_bar": 0.5}, "wheel": {"rpm": 700, "load_n": 5000}}
SETPOINTS["motor"] = {"rpm": 700, "torque_nm": -50}


def serialise_recording(recording):
    """Everything in a recording, with its samples as bytes."""
    channels = {
        name: (c.times_s if isinstance(c, Edges) else c.values).tobytes()
        for name, c in recording.channels.items()
    }
    return channels, recording.marks, recording.truth, recording.span_s


def run_timeline(name, rate_hz, cuts_us):
    """Run one timeline, with its reads also cut at `cuts_us`."""
    machine = MACHINES[name]
    bench = machine(PARAMETERS[name] | {"rate_hz": rate_hz}, seed=3, channels=machine.CHANNELS)
    commands = {
        100_000: lambda: [bench.inject(fault) for fault in FAULTS[name] + SENSOR_FAULTS],
        170_001: lambda: bench.set(ramp_s=0.1, **SETPOINTS[name]),
        230_000: lambda: bench.set(rpm=SETPOINTS[name]["rpm"] + 10),
        350_000: bench.clear,
    }
    blocks = []
    for start_us, stop_us in itertools.pairwise(sorted([0, 400_000, *commands, *cuts_us])):
        blocks.append(bench.read((stop_us - start_us) / 1e6))
        commands.pop(stop_us, list)()
    return join(blocks)


@pytest.mark.parametrize("name", PARAMETERS)
@given(st.sampled_from([7000, 10_000, 44_100]), st.lists(st.integers(0, 400_000), max_size=12))
@settings(max_examples=8)
def test_samples_are_independent_of_block_sizes(name, rate_hz, cuts_us):
    expected = run_timeline(name, rate_hz, [])
    assert {mark.kind for mark in expected.marks} == {"gap", "clipped"}
    assert expected.truth.spans
    assert serialise_recording(run_timeline(name, rate_hz, cuts_us)) == serialise_recording(
        expected
    )


@pytest.mark.parametrize("machine", [Engine, Wheel, Motor])
@pytest.mark.parametrize("block_s", [0.1, 1 / 3, 0.0123])
def test_long_read_equals_joined_blocks(machine, block_s):
    assert serialise_recording(join(machine().blocks(block_s, 2.5))) == serialise_recording(
        machine().read(2.5)
    )


@pytest.mark.parametrize("machine", [Engine, Wheel, Motor])
def test_channel_is_independent_of_channel_selection(machine):
    together = serialise_recording(machine(channels=machine.CHANNELS).read(0.2))[0]
    for name in (*machine.DEFAULT, *machine.WIRED):
        assert serialise_recording(machine(channels=[name]).read(0.2))[0][name] == together[name]


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("read_s", [None, 0.3])
def test_copies_continue_identically_and_independently(name, read_s):
    bench = MACHINES[name](PARAMETERS[name])
    bench.inject(FAULTS[name][0])
    if read_s:
        bench.read(read_s)
    benches = [copy.deepcopy(bench), pickle.loads(pickle.dumps(bench)), bench]
    first, *others = (serialise_recording(each.read(1.6)) for each in benches)
    assert others == [first, first]


def test_subprocess_gives_same_samples_and_validates_without_numba():
    script = """
import sys, zlib
from simulator import Engine, Wheel
benches = Engine(seed=5), Wheel(seed=5)
for bench in benches:
    bench.check({"rpm": 900}, [{"kind": "dropout"}])
    bench.set(rpm=900)
assert "numba" not in sys.modules
print([zlib.crc32(bench.read(0.1)[bench.DEFAULT[0]].values) for bench in benches])
"""
    child = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    results = []
    exec(script.replace("assert", "#").replace("print", "results.append"), {"results": results})
    assert child.stdout.strip() == str(results[0])


KEYS = st.tuples(*[st.sampled_from([0, 1, 2, 10, 2**32, 2**64 + 1])] * 3)


@pytest.mark.parametrize(("machine", "channel"), [(Engine, "crank_speed"), (Wheel, "vibration")])
@given(st.lists(KEYS, min_size=2, max_size=2, unique=True))
@settings(max_examples=15)
def test_noise_is_uncorrelated_between_recordings(machine, channel, keys):
    """With nothing else random, what two runs have beyond the ideal one is uncorrelated."""
    quiet = {"ideal": True, "settle_s": 0}
    effects = ["sensor_noise"] if machine is Engine else ["sensor_noise", "roughness_um"]
    ideal = machine(quiet).read(0.5)[channel].values
    for effect in effects:
        noises, parameters = [], quiet | {effect: 0.03 if effect == "roughness_um" else 1}
        for seed, unit, run in keys:
            noisy = machine(parameters, seed=seed, unit=unit, run=run).read(0.5)[channel].values
            noises.append((noisy - ideal) / np.std(noisy - ideal))
        at_every_lag = np.fft.irfft(np.fft.rfft(noises[0]) * np.fft.rfft(noises[1]).conj())
        assert abs(at_every_lag).max() / noises[0].size < 0.2


def test_run_index_changes_noise_but_not_specimen():
    def measure_tooth_intervals(**keys):
        steady = {"fuel": 0, "manifold_bar": 0.3, "rpm": 3000, "speed_wander": 0, "load_step_nm": 0}
        gaps = np.diff(Engine(steady, **keys).read(1)["crank"].times_s)
        gaps = gaps[gaps[:58].argmax() + 1 :][: 58 * 48].reshape(48, 58).mean(axis=0)
        return np.diff(gaps[:-1])

    first = measure_tooth_intervals(unit=1)
    assert not np.array_equal(first, other_run := measure_tooth_intervals(unit=1, run=1))
    assert np.corrcoef(first, other_run)[0, 1] > 0.99
    assert np.corrcoef(first, measure_tooth_intervals(unit=2))[0, 1] < 0.6
    assert Engine(unit=1).nameplate == Engine(unit=2).nameplate


@pytest.mark.parametrize("name", PARAMETERS)
def test_machine_state_size_is_bounded(name):
    machine = MACHINES[name]
    bench = machine(
        PARAMETERS[name] | {"sensor_range": 1}, channels=machine.DEFAULT + machine.WIRED
    )
    sizes = []
    for _ in range(2):
        for _ in range(40):
            bench.inject(FAULTS[name][0] | {"stop_s": bench.time_s + 0.12})
            bench.read(0.1)
        gc.collect()
        sizes.append(len(pickle.dumps(bench)))
    assert sizes[1] < sizes[0] + 2000
