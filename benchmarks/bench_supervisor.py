"""How quickly the supervisor switches off after a fault, and whether it trips without one.

These studies run in real time. EVRIG_FULL_STUDY=1 selects sizes that need a quiet computer.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from benchmarks.harness import register_study
from tests.support.fault_injection import FAULTS, Trial, run_trials

IS_FULL_STUDY = bool(os.environ.get("EVRIG_FULL_STUDY"))
REPEAT_COUNT, HEALTHY_SESSION_COUNT = (12, 100) if IS_FULL_STUDY else (1, 18)
BUSY_LOOP = "import os\nparent_id = os.getppid()\nwhile os.getppid() == parent_id: pass"
CORE_COUNT = os.process_cpu_count() or 1
FAULT_GROUPS = {
    "A level limit is exceeded": ["level"],
    "The drive runs away, past a speed limit": ["overspeed"],
    "A limited channel has a gap, or clips": ["gap", "clipping"],
    "The speed sensor is lost or dead": ["lost sensor", "dead sensor"],
    "The nameplate misdescribes the speed sensor": ["wrong nameplate"],
    "The link to the DAQ or to a supply is cut": ["lost DAQ", "lost supply"],
    "The DAQ stops responding": ["silent DAQ"],
    "The client gets SIGKILL": ["client SIGKILL"],
    "The client gets Ctrl-C, Ctrl-Z, SIGTERM or SIGHUP": [
        f"client SIG{name}" for name in ("INT", "TSTP", "TERM", "HUP")
    ],
    "A method raises or aborts, or a script aborts": [
        *("method raises", "method aborts", "script aborts")
    ],
    "The client is stopped, or its method, script or terminal blocks": [
        *("client SIGSTOP", "method hangs", "method holds the GIL"),
        *("script hangs", "blocked terminal"),
    ],
    "A method takes three times real time": ["method is slow"],
    "The supervisor is killed": ["supervisor SIGKILL"],
    "The supervisor is stopped": ["supervisor SIGSTOP"],
}


def get_load_average() -> float:
    return round(os.getloadavg()[0], 1)


def summarise_trials(trials: list[Trial]) -> dict[str, Any]:
    return {
        "sessions": len(trials),
        "passed": sum(trial.has_passed for trial in trials),
        "most blocks lost": max(trial.lost_block_count for trial in trials),
        "supervisors left running": sum(trial.has_orphan for trial in trials),
    }


@register_study
def measure_fault_injection() -> Iterator[dict[str, Any]]:
    """Yield for each group of faults the longest time until every output was off."""
    assert sorted([*faults for faults in FAULT_GROUPS.values()]) == sorted(FAULTS)
    trials = list(run_trials(FAULTS * REPEAT_COUNT, process_count=CORE_COUNT + 1))
    load = get_load_average()
    for title, faults in [*FAULT_GROUPS.items(), (f"All, at a load average of {load}", FAULTS)]:
        group = [trial for trial in trials if trial.fault in faults]
        worst_s = max(trial.latency_s for trial in group)
        yield {"fault": title, "worst time to off [s]": round(worst_s, 2)} | summarise_trials(group)


@register_study
def measure_healthy_sessions() -> Iterator[dict[str, Any]]:
    """Run sessions with limits while at least one other process for each core is busy."""
    with ExitStack() as stack:
        for _ in range(CORE_COUNT - int(get_load_average())):
            load = subprocess.Popen([sys.executable, "-c", BUSY_LOOP], start_new_session=True)
            stack.enter_context(load)
            stack.callback(load.kill)
        trials = list(run_trials([None] * HEALTHY_SESSION_COUNT, process_count=CORE_COUNT + 1))
    failures = "; ".join(trial.failure for trial in trials if trial.failure)
    yield summarise_trials(trials) | {"load average": get_load_average(), "failures": failures}
