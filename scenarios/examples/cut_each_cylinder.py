"""A session as a SimPy script: cut each injector in turn, and stop at the first that is missed."""

from scenarios import Rig, Timeline

scenario = {"machine": "engine", "rpm": 2000, "memory_s": 2, "limits": {"rpm": {"max": 2500}}}


def timeline(rig: Rig) -> Timeline:
    yield rig.expect("healthy", within_s=3)
    for cylinder in (1, 3, 4, 2):
        rig.inject(kind="misfire", cylinder=cylinder)
        detected = yield rig.expect(f"misfire-{cylinder}", within_s=1)
        rig.clear()
        if not detected:
            return
        yield rig.expect("healthy", within_s=3)
