"""Whole commands, timed from outside as a user would see them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# A process inherits its parent's peak memory, so a small one in between does the measuring.
_MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([time.perf_counter() - start, peak_kb / 1e3]))
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"peak {self.peak_mb:.0f} MB"


def measure_python(
    *arguments: object, directory: Path | str, repeats: int = 1, **environment: str
) -> Cost:
    """Return the best wall time of a Python process, and its peak memory."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    # An installed package has its bytecode, so a checkout must be allowed to cache it too.
    defaults = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": ""}
    environment = os.environ | defaults | environment
    costs = []
    for _ in range(repeats):
        done = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        costs.append(Cost(*json.loads(done.stdout)))
    return min(costs)


def measure_command(
    line: str, *, directory: Path | str, repeats: int = 1, **environment: str
) -> Cost:
    return measure_python(
        "-m", "evrig", *line.split(), directory=directory, repeats=repeats, **environment
    )
