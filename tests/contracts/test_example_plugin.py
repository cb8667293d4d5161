"""The example package, installed beside evrig, works through every registry."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE_DIRECTORY = ROOT / "examples" / "pump"
PWM_TABLES = """
[instruments.pwm]
driver = "pump-pwm"
options = { directory = "chip" }

[setpoints.rpm]
instrument = "pwm"
output = 0
max = 6000
"""


@pytest.fixture
def run_module(tmp_path, monkeypatch):
    """Install the example into the test's directory, and return a runner of `python -m`."""

    def run_arguments(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stdout + completed.stderr
        return completed.stdout

    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    run_arguments("pip", "install", *offline, "--target", "site", EXAMPLE_DIRECTORY)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), str(ROOT)]))
    return run_arguments


def test_example_plugin_supports_simulate_diagnose_train_and_run(run_module, spawn, tmp_path):
    run_module("evrig", "simulate", EXAMPLE_DIRECTORY / "sweep.toml", "--out", "pumps")
    run_module("evrig", "train", "pumps", "--method", "pump-centroid", "--out", "pump.model")
    healthy, faulty = (min(tmp_path.glob(f"pumps/{n}_2400*")) for n in ("healthy", "cavitation"))
    run_module("evrig", "convert", faulty, "faulty.plog")
    (tmp_path / "pump.toml").write_text("vanes = 7\nrpm = 2400")
    for options in ([], ["--model", "pump.model"]):
        arguments = [healthy, "faulty.plog", "--nameplate", "pump.toml", "--json", *options]
        results = map(json.loads, run_module("evrig", "diagnose", *arguments).splitlines())
        assert [[f["kind"] for f in result["faults"]] for result in results] == [[], ["cavitation"]]

    session, bench_path = EXAMPLE_DIRECTORY / "session.toml", tmp_path / "bench.toml"
    run_module("evrig", "run", session, "--report", "simulated.html")
    assert "Coolant pump; 7 vanes" in (tmp_path / "simulated.html").read_text()
    (output := tmp_path / "chip" / "pwm0").mkdir(parents=True)
    (output / "period").write_text("1000000")
    spawn("evrig", "serve", session, "--fast", "--write-bench", bench_path).stdout.readline()
    tables = bench_path.read_text() + PWM_TABLES
    bench_path.write_text(f'mounted = "cavitation"\n{tables}')
    assert json.loads(run_module("evrig", "run", session, "--bench", bench_path, "--json"))[
        "passed"
    ]
    assert [(output / name).read_text() for name in ("duty_cycle", "enable")] == ["500000", "0"]


def test_example_plugin_passes_contracts(run_module):
    contracts = Path(__file__).with_name("test_registries.py")
    output = run_module("pytest", contracts, "-n0", "-v", "-k", "pump", "-p", "no:cacheprovider")
    for kind in ("machine", "monitor", "method", "format", "driver"):
        assert f"::test_{kind}_" in output
