"""Steady losses of work: which cylinders are dead, and which engines are healthy."""

from itertools import combinations

import pytest

from diagnosis import diagnose
from simulator import Engine
from tests.support.rigid_engine import simulate_rigid_engine

CURRENTS = (*(f"generator_current_{phase}" for phase in "abc"), "cam")


def diagnose_dead_cylinders(dead, **parameters):
    recording = simulate_rigid_engine(misfires=lambda _, number: number in dead, **parameters)
    return diagnose(recording)


def diagnose_specimen(cylinders, rpm, bar, unit, fault=None, channels=("crank", "cam"), seed=1):
    keys = {"cylinders": cylinders, "rpm": rpm, "manifold_bar": bar}
    engine = Engine(keys, seed=seed, unit=unit, channels=channels, settle_s=1)
    if fault:
        engine.inject(kind="misfire", **fault)
    return diagnose(engine.read(3))


@pytest.mark.parametrize(
    ("cylinders", "dead"),
    [
        *((3, pair) for pair in combinations((1, 2, 3), 2)),
        *((5, dead) for dead in [(1, 2), (1, 4), (2, 3, 5), (3, 4, 5), (1, 2, 4, 5)]),
    ],
)
def test_diagnose_names_every_dead_cylinder_of_odd_count(cylinders, dead):
    verdict = diagnose_dead_cylinders(dead, cylinders=cylinders, cycles=30)
    assert sorted(finding.cylinder for finding in verdict.faults) == list(dead)


def test_diagnose_names_two_dead_cylinders_of_simulated_three():
    assert diagnose_specimen(3, 2500, 0.5, 2, {"cylinders": [2, 3]}).label == "misfire-2+misfire-3"


def test_diagnose_omits_cylinder_when_runout_may_hide_further_pairs():
    verdict = diagnose_dead_cylinders(
        (1, 3, 4, 5, 6), cylinders=6, rpm=3095, load_bar=0.43, seed=26
    )
    assert (verdict.label, verdict.details["misfire"]["obd_code"]) == ("misfire", "P0300")
    assert "cylinders are uncertain" in verdict.reason


@pytest.mark.parametrize(
    ("rpm", "load_bar", "ripple", "seed"),
    [
        (1698, 0.68, (0.5047, 0.53), 24),
        (1801, 0.66, (0.5037, 0.48), 37),
        (1406, 0.43, (0.5018, 0.35), 69),
    ],
)
def test_locked_ripple_adds_no_cylinder_to_misfire(rpm, load_bar, ripple, seed):
    verdict = diagnose_dead_cylinders([2], rpm=rpm, load_bar=load_bar, ripple=ripple, seed=seed)
    assert verdict.label in ("misfire-2", "misfire")


def test_locked_ripple_is_no_misfire_of_three_cylinders():
    keys = {"rpm": 3073, "load_bar": 0.6, "ripple": (0.499, 0.44), "seed": 13}
    assert diagnose_dead_cylinders([], cylinders=3, **keys).verdict != "fault"


@pytest.mark.parametrize(
    ("cylinders", "rpm", "bar", "unit", "cylinder"),
    [(2, 2745, 0.71, 6, 1), (4, 2474, 0.82, 29, 1), (6, 1566, 0.61, 16, 1), (6, 2336, 0.87, 23, 2)],
)
def test_diagnose_is_undecided_when_one_cylinder_burns_80_percent(
    cylinders, rpm, bar, unit, cylinder
):
    verdict = diagnose_specimen(cylinders, rpm, bar, unit, {"cylinder": cylinder, "burn": 0.8})
    assert verdict.verdict == "undecided"


def test_torsional_resonance_does_not_clear_weak_cylinder():
    verdict = diagnose_specimen(4, 3763, 0.94, 6, {"cylinder": 2, "burn": 0.8}, CURRENTS, seed=77)
    assert verdict.verdict == "undecided"


@pytest.mark.parametrize(("rpm", "bar", "unit"), [(3220, 0.96, 27), (3950, 0.76, 2)])
def test_torsional_resonance_is_no_misfire_of_six_cylinders(rpm, bar, unit):
    assert diagnose_specimen(6, rpm, bar, unit, channels=CURRENTS).verdict != "fault"


def test_diagnose_does_not_clear_weak_opposite_pair():
    verdict = diagnose_specimen(4, 1563, 0.94, 2, {"cylinders": [1, 4], "burn": 0.7})
    assert verdict.reason_code == "runout_or_pair"
