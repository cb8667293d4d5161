"""Importing this loads all that a session needs, so that forked trials start quickly."""

import tempfile
from pathlib import Path

import hil.bench
import hil.virtual.bench  # noqa: F401
import scenarios

with tempfile.TemporaryDirectory() as directory:
    for machine, fault in (("engine", '{kind = "misfire", cylinder = 1}'), ("wheel", "")):
        path = Path(directory, f"{machine}.toml")
        path.write_text(f'machine = "{machine}"\nseconds = 2\nfaults = [{fault}]')
        scenarios.run(path, out=Path(directory, machine))
