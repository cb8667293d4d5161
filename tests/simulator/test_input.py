"""Invalid input is rejected by name before integration; valid input gives finite signals."""

import contextlib

import annotated_types
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordings import InputError, Sampled
from simulator import Engine, Motor, Wheel


@pytest.mark.parametrize(
    ("machine", "parameters", "message"),
    [
        (Engine, {"rmp": 1500}, "unknown key 'rmp'; did you mean 'rpm'"),
        (Engine, {"rpm": 0}, "rpm: .* 600"),
        (Engine, {"rpm": float("nan")}, "rpm"),
        (Engine, {"rpm": "fast"}, "rpm"),
        (Engine, {"ideal": "maybe"}, "ideal"),
        (Engine, {"preset": "cwru"}, "preset"),
        (Engine, {"step_us": 200}, "step_us: 200 is too large"),
        (Engine, {"step_us": 100, "stiffnesses_nm_rad": [5e6] * 7}, "step_us"),
        (Engine, {"inertias_kg_m2": [1e-4] * 8, "dampings_nm_s": [1e3] * 7}, "inertias_kg_m2"),
        (Engine, {"inertias_kg_m2": [0.1]}, "inertias_kg_m2"),
        (Engine, {"firing_order": [1, 1, 2, 3]}, "firing_order"),
        (Engine, {"rod_mm": 50}, "rod_mm"),
        (Engine, {"wheel": "sixty"}, "wheel"),
        (Engine, {"wheel": "360-2", "tooth_error_deg": 0.5}, "tooth_error_deg"),
        (Engine, {"manifold_bar": 2.4}, "generator_limit_nm"),
        (Engine, {"timer_hz": 5}, "timer_hz"),
        (Engine, [1500], "dictionary"),
        (Wheel, {"rpm": -1}, "rpm"),
        (Wheel, {"preset": "nasa"}, "preset"),
        (Wheel, {"bearing": "0000"}, "^bearing: no geometry is known"),
        (Wheel, {"preset": "paper", "bearing": "0000"}, "^bearing: no geometry is known"),
        (Wheel, {"bearing": {"elements": 90, "element_mm": 8, "pitch_mm": 40}}, "do not fit"),
        (Wheel, {"bearing": {"elements": 9, "element_mm": 8}}, "pitch_mm"),
        (Wheel, {"bearing": None}, "bearing"),
        (Wheel, {"rotating_ring": "both"}, "rotating_ring"),
        (Wheel, {"step_us": 100}, "step_us: 100 is too large"),
        (Wheel, {"step_us": 20, "rpm": 20_000}, "step_us"),
        (Wheel, {"stator_kg": 0.01, "contact_stiffness": 1e12}, "stator_kg"),
        (Wheel, {"load_n": 1e7}, "load_n"),
        (Wheel, {"motor_forces_n": [1, -2, 3]}, "motor_forces_n"),
    ],
)
def test_machine_rejects_invalid_parameters(machine, parameters, message):
    with pytest.raises(InputError, match=message):
        machine(parameters)


@pytest.mark.parametrize(
    ("machine", "fault", "message"),
    [
        (Engine, {"kind": "misfire", "cylinder": 5}, "cylinder: .* 4, got 5"),
        (Engine, {"kind": "misfire", "cylinders": [1, 0]}, "cylinders"),
        (Engine, {"kind": "misfire"}, "cylinder"),
        (Engine, {"kind": "misfire", "cylnder": 1}, "did you mean 'cylinder'"),
        (Engine, {"kind": "misfire", "cylinder": 1, "burn": 1}, "burn"),
        (Engine, {"kind": "misfire", "cylinder": 1, "start_s": 2, "stop_s": 1}, "stop_s"),
        (Engine, {"kind": "missfire"}, "did you mean 'misfire'"),
        (Engine, {"kind": "outer"}, "no fault 'outer'"),
        (Engine, {"cylinder": 1}, "kind"),
        (Engine, "misfire", "a table with a kind"),
        (Engine, {"kind": "missed_tooth", "tooth": 59}, "tooth: the wheel has only 58"),
        (Engine, {"kind": "dropout", "channel": "pressure_1"}, "channel"),
        (Engine, {"kind": "mains_hum", "channel": "crank"}, "channel"),
        (Wheel, {"kind": "outer", "width_mm": -0.3}, "width_mm"),
        (Wheel, {"kind": "ball", "width_mm": 20}, "width_mm: at most 8.8"),
        (Wheel, {"kind": "inner", "depth_mm": 5}, "depth_mm"),
        (Wheel, {"kind": "ball", "element": 20}, "element"),
        (Wheel, {"kind": "doubled_tooth", "tooth": 2}, "tooth"),
    ],
)
def test_machine_rejects_invalid_faults(machine, fault, message):
    with pytest.raises(InputError, match=message):
        machine().check({}, [fault])
    with pytest.raises(InputError, match=message):
        machine().inject(fault)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Engine().check({"rpm": 100}), "rpm"),
        (lambda: Engine().set(speed=2000), "unknown key 'speed'"),
        (lambda: Engine().set(rpm=2000, ramp_s=-1), "ramp_s"),
        (lambda: Engine(channels=["crank_sped"]), "did you mean 'crank_speed'"),
        (lambda: Engine(channels=[]), "channels"),
        (lambda: Engine(channels=5), "channels"),
        (lambda: Engine({"voltage_rate_hz": 5000}, channels=Engine.WIRED), "voltage_rate_hz"),
        (lambda: Engine(seed=-1), "seed"),
        (lambda: Wheel(unit=1.5), "unit"),
        (lambda: Wheel().check({"rpm": 30_000}), "step_us"),
        (lambda: Wheel().check({"load_n": 1}), "load_n"),
        (lambda: Wheel({"pulses_per_turn": 360}, channels=Wheel.WIRED), "pulses_per_turn"),
        (lambda: Wheel().check({}, [{"kind": "outer"}] * 2000), "at most 1024"),
        (lambda: Wheel().read(-1), "seconds"),
        (lambda: Wheel().read(float("inf")), "in blocks"),
    ],
)
def test_machine_rejects_invalid_calls(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_set_changes_nothing_when_rejected():
    engine = Engine()
    with pytest.raises(InputError):
        engine.set(rpm=2000, fuel=2)
    assert np.array_equal(*(e.read(0.1)["crank_speed"].values for e in (engine, Engine())))


def test_engine_reduces_step_when_shaft_is_stiff():
    recording = Engine({"stiffnesses_nm_rad": [5e6] * 7, "settle_s": 0.5}).read(0.16)
    assert recording["crank_speed"].values.mean() * 30 / np.pi == pytest.approx(1500, abs=30)


@pytest.mark.parametrize(
    "parameters",
    [{"bearing": "6203", "preset": "paper"}, {"preset": "cwru", "rows": 2}, {"ideal": 1}],
)
def test_provenance_reproduces_run(parameters):
    original = Wheel(parameters, seed=4, run=9).read(0.05)
    keys = {key: original.provenance[key] for key in ("seed", "unit", "run")}
    reproduced = Wheel(original.provenance["parameters"], **keys).read(0.05)
    assert np.array_equal(original["vibration"].values, reproduced["vibration"].values)


def list_parameter_bounds(machine):
    """Return each numeric parameter at each of its bounds, except `settle_s`."""
    return [
        (name, bound.ge if isinstance(bound, annotated_types.Ge) else bound.le)
        for name, field in machine.Parameters.model_fields.items()
        for bound in field.metadata
        if isinstance(bound, annotated_types.Ge | annotated_types.Le) and name != "settle_s"
    ]


def assert_finite_or_rejected(machine, parameters):
    with contextlib.suppress(InputError):
        bench = machine({"settle_s": 0.02} | parameters, channels=machine.CHANNELS)
        bench.inject({"kind": "misfire", "cylinder": 1} if machine is Engine else {"kind": "ball"})
        for name, channel in bench.read(0.05).channels.items():
            values = channel.values if isinstance(channel, Sampled) else channel.times_s
            assert np.isfinite(values).all(), (parameters, name)
            assert (abs(values) < 1e9).all(), (parameters, name)


@pytest.mark.parametrize("machine", [Engine, Wheel, Motor])
def test_machine_runs_or_rejects_each_bound(machine):
    for name, value in list_parameter_bounds(machine):
        assert_finite_or_rejected(machine, {name: value})


@pytest.mark.parametrize("machine", [Engine, Wheel, Motor])
@given(st.data())
@settings(max_examples=60)
def test_machine_runs_or_rejects_combined_bounds(machine, data):
    chosen = data.draw(
        st.lists(st.sampled_from(list_parameter_bounds(machine)), min_size=2, max_size=6)
    )
    assert_finite_or_rejected(machine, dict(chosen))


def test_machine_accepts_parameters_and_faults_as_keywords():
    by_table, by_keyword = Wheel({"rpm": 500, "rows": 1}), Wheel({"rpm": 9, "rows": 1}, rpm=500)
    by_table.inject({"kind": "inner", "width_mm": 1})
    by_keyword.inject(kind="inner", width_mm=1)
    assert np.array_equal(*(w.read(0.05)["vibration"].values for w in (by_table, by_keyword)))
    with pytest.raises(InputError, match="did you mean 'rpm'"):
        Wheel(rmp=500)
