import os
import signal
import subprocess
import sys
import textwrap
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

import scenarios
from evrig.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# Hypothesis also draws literals from whichever modules are loaded, which depends on the test order.
providers._get_local_constants = providers.Constants
# A shell starts background jobs with SIGINT ignored, which the tests of Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """Other people's recordings, which may not be redistributed."""
    directory = Path(os.environ.get("EVRIG_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("real recordings are not redistributed; set EVRIG_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "scenarios" / "examples"


@pytest.fixture(scope="session")
def engine_manifest(tmp_path_factory, examples):
    return scenarios.simulate(
        examples / "engine_sweep.toml", tmp_path_factory.mktemp("engine"), jobs=1
    )


@pytest.fixture(scope="session")
def wheel_manifest(tmp_path_factory, examples):
    return scenarios.simulate(
        examples / "wheel_sweep.toml", tmp_path_factory.mktemp("wheel"), jobs=1
    )


@pytest.fixture
def write_text_file(tmp_path):
    """Write dedented text to a file in the test's directory, and return its path."""

    def write_file(text, name="scenario.toml"):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    return write_file


@pytest.fixture
def evrig(tmp_path, monkeypatch, capsys):
    """Run a command in the test's directory, in this process."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["evrig", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit_info:
            main()
        return subprocess.CompletedProcess(
            arguments, exit_info.value.code or 0, *capsys.readouterr()
        )

    return run_command


@pytest.fixture
def spawn(tmp_path):
    """Start `python -m ...` in the test's directory; kill its process group afterwards."""
    started = []

    def start_process(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True,
        )  # fmt: skip
        started.append(process)
        return process

    yield start_process
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
