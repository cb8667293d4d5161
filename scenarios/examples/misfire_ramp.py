"""A misfire that starts part-way through a speed ramp, in each cylinder of two engines."""

from scenarios import Rig, Timeline

scenario = {
    "machine": "engine",
    "seconds": 8,
    "rpm": 1500,
    "units": 2,
    "variables": {"cylinder": [1, 2, 3, 4]},
}


def timeline(rig: Rig) -> Timeline:
    yield rig.wait(1)
    rig.set(rpm=3000, ramp_s=6)
    yield rig.wait(rig.rng.uniform(2, 4))
    rig.inject(kind="misfire", cylinder=rig.variables["cylinder"])
