"""Score the misfire diagnosis firing by firing, against a simulation's ground truth."""

from collections import Counter

import numpy as np

from diagnosis.monitor import diagnose
from diagnosis.verdict import Verdict
from recordings import Recording, join
from simulator import Engine

OUTCOMES = ("correct", "cylinder unknown", "undecided", "wrong")
PATTERNS = {
    "healthy": lambda rng: None,
    "one cylinder": lambda rng: {"cylinder": int(rng.integers(1, 5))},
    "opposite pair": lambda rng: {"cylinders": [[1, 4], [2, 3]][rng.integers(2)]},
    "adjacent pair": lambda rng: {"cylinders": [[1, 3], [3, 4], [4, 2], [2, 1]][rng.integers(4)]},
    "random": lambda rng: {"cylinders": [1, 2, 3, 4], "probability": rng.uniform(0.03, 0.15)},
}


def simulate_specimen(
    pattern: str, unit: int, *, seed: int, channels=("crank", "cam")
) -> Recording:
    """Return 4 s of one specimen at a random speed and load, with a disturbance half-way."""
    rng = np.random.default_rng([seed, unit])
    rpm, bar = rng.uniform(1500, 3000, 2), rng.uniform(0.4, 1.0, 2)
    changes = [
        {},
        {"manifold_bar": bar[1]},
        {"electrical_load_nm": rng.choice([-20.0, 20.0])},
        {"rpm": rpm[1], "ramp_s": abs(rpm[1] - rpm[0]) / 500},
    ]
    engine = Engine(
        {"rpm": rpm[0], "manifold_bar": bar[0]}, seed=seed, unit=unit, channels=channels
    )
    if fault := PATTERNS[pattern](rng):
        engine.inject({"kind": "misfire", **fault})
    first = engine.read(rng.uniform(1, 2.5))
    engine.set(**changes[unit % len(changes)])
    return join([first, engine.read(4 - first.seconds)])


def classify_outcome(verdict: Verdict, misfire_counts: Counter) -> str:
    """Return one of OUTCOMES, given the true number of misfires of each cylinder.

    A correct verdict names no healthy cylinder, and omits none of those that misfire most.
    """
    reported = {finding.cylinder for finding in verdict.faults}
    if verdict.verdict == "undecided" or (reported == {None} and misfire_counts):
        return "cylinder unknown" if reported else "undecided"
    required = {
        cylinder
        for cylinder, count in misfire_counts.items()
        if count > max(misfire_counts.values()) / 2
    }
    return "correct" if required <= reported <= set(misfire_counts) else "wrong"


def score_firings(recording: Recording) -> Counter:
    """Count a record's misfires, those flagged in the right cylinder, false flags and verdict."""
    verdict = diagnose(recording)
    spans = [span for span in recording.truth.spans if span.start_s >= recording.start_s]
    outcome = classify_outcome(verdict, Counter(span.fault.cylinder for span in spans))
    if verdict.evidence is None or verdict.evidence.firings.size < 2:
        return Counter({outcome: 1, "misfires": len(spans)})
    flagged = verdict.evidence.misfires
    times_s = verdict.evidence.firings["time_s"]
    tolerance_s = np.median(np.diff(times_s)) / 2
    found = sum(
        any(
            abs(m.time_s - span.start_s) < tolerance_s and m.cylinder == span.fault.cylinder
            for m in flagged
        )
        for span in spans
    )
    covered = sum(
        times_s[0] - tolerance_s < span.start_s < times_s[-1] + tolerance_s for span in spans
    )
    return Counter(
        {
            outcome: 1,
            "misfires": len(spans),
            "covered": covered,
            "found": found,
            "healthy": times_s.size - covered,
            "false": len(flagged) - found,
        }
    )
