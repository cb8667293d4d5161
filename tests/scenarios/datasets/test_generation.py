import json
import os
import signal
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import recordings
from recordings import InputError
from recordings.manifest import read_manifest
from scenarios import Rig, Scenario, simulate

SWEEP = """
machine = "wheel"
seconds = 1.5
rpm = [400, 600]
units = 8
[[case]]
[[case]]
faults = [{ kind = "inner", width_mm = { uniform = [0.2, 0.5] } }]
"""


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    (path := tmp_path_factory.mktemp("sweep") / "sweep.toml").write_text(SWEEP)
    return path, read_directory(simulate(path, path.parent / "one-job", jobs=1).parent)


def wait_for_recording(directory):
    deadline = time.monotonic() + 120
    while not any(directory.glob("*.nc")):
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_simulate_writes_same_bytes_with_two_jobs(reference, tmp_path):
    assert read_directory(simulate(reference[0], tmp_path, jobs=2).parent) == reference[1]


def test_simulate_resumes_to_same_bytes_when_killed(reference, tmp_path, spawn):
    out = tmp_path / "out"
    process = spawn("evrig", "simulate", reference[0], "--out", out, "--jobs", 1)
    wait_for_recording(out)
    process.kill()
    process.wait()
    assert not (out / "manifest.csv").exists()
    modified_ns = {path: path.stat().st_mtime_ns for path in out.glob("*.nc")}
    assert read_directory(simulate(reference[0], out, jobs=1).parent) == reference[1]
    assert modified_ns == {path: path.stat().st_mtime_ns for path in modified_ns}


def test_simulate_writes_same_bytes_when_cluster_loses_worker(reference, tmp_path, evrig):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster:
        with Client(cluster) as client:
            worker_pid = next(iter(client.run(os.getpid).values()))
        address = cluster.scheduler_address
        complete = simulate(reference[0], tmp_path / "complete", scheduler=address)

        def kill_worker(done, total):
            if done == 3:
                os.kill(worker_pid, signal.SIGKILL)

        interrupted = simulate(
            reference[0], tmp_path / "interrupted", scheduler=address, progress=kill_worker
        )
        cluster_output = evrig("evaluate", complete, "--json", "--scheduler", address).stdout
    assert read_directory(complete.parent) == read_directory(interrupted.parent) == reference[1]
    assert json.loads(cluster_output) == json.loads(
        evrig("evaluate", complete, "--json", "--jobs", 1).stdout
    )


def test_simulate_resumes_when_disk_was_full(reference, tmp_path, monkeypatch):
    from recordings.formats import netcdf

    save, calls = netcdf.save_netcdf, []

    def save_until_disk_is_full(recording, path):
        calls.append(path)
        if len(calls) == 3:
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        return save(recording, path)

    monkeypatch.setattr("recordings.storage.find_writer", lambda path: save_until_disk_is_full)
    with pytest.raises((OSError, InputError), match="No space left"):
        simulate(reference[0], tmp_path, jobs=1)
    assert read_directory(tmp_path).items() < reference[1].items()
    assert read_directory(simulate(reference[0], tmp_path, jobs=1).parent) == reference[1]


def test_simulate_gives_each_recording_independent_noise(reference):
    entries = read_manifest(reference[0].parent / "one-job" / "manifest.csv")
    # The third difference keeps the broadband noise, and drops the tones that a specimen has.
    noise = [np.diff(e.read()["vibration"].values, 3) for e in entries if e.label == "healthy"]
    assert np.abs(np.triu(np.corrcoef(noise), 1)).max() < 0.2


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["engine", "wheel"]), st.floats(0.013, 0.7))
def test_rig_gives_same_samples_for_any_block_size(write_text_file, machine, block_s):
    fault = '{kind = "misfire", cylinder = 1}' if machine == "engine" else '{kind = "ball"}'
    steps = f"step = [{{wait_s = 0.31}}, {{inject = {fault}}}, {{set = {{rpm = 900}}, ramp_s = 3}}]"
    run = Scenario(write_text_file(f'machine = "{machine}"\nseconds = 1\n{steps}')).select_run()
    complete = Rig(run, run.create_simulator()).read(5)
    joined = recordings.join(Rig(run, run.create_simulator()).blocks(block_s))
    assert complete.seconds == pytest.approx(1)
    assert 0.31 <= complete.truth.spans[0].start_s < 0.5
    for name, channel in complete.channels.items():
        key = "values" if isinstance(channel, recordings.Sampled) else "times_s"
        np.testing.assert_array_equal(getattr(joined[name], key), getattr(channel, key))


def test_simulate_rejects_directory_of_other_scenario(write_text_file, tmp_path):
    text, out = 'machine = "wheel"\nseconds = 0.1\n', tmp_path / "out"
    manifest = simulate(write_text_file(text), out)
    manifest.write_text(manifest.read_text() + "\n")
    (out / "mine.nc").write_text("mine")
    before = read_directory(out)
    simulate(write_text_file("# only a comment is new\n" + text), out)
    with pytest.raises(InputError, match="a different scenario"):
        simulate(write_text_file(text + "seed = 2"), out)
    assert read_directory(out) == before
    simulate(write_text_file(text + "seed = 2"), out, overwrite=True)
    assert json.loads((out / "dataset.json").read_text())["seed"] == 2
    assert (out / "mine.nc").read_text() == "mine"
    (out / "dataset.json").unlink()
    with pytest.raises(InputError, match="already holds"):
        simulate(write_text_file(text), out)


def test_simulate_escapes_label_in_path_and_manifest(write_text_file, tmp_path):
    label = "=1+1/../../../x"
    manifest = simulate(
        write_text_file(f'machine = "wheel"\nseconds = 0.1\nlabel = "{label}"'), tmp_path / "d"
    )
    [entry] = read_manifest(manifest)
    assert (entry.label, entry.path.parent) == (label, tmp_path / "d")
    assert ",=" not in manifest.read_text()


def test_example_script_starts_misfire_during_ramp(examples, tmp_path):
    for entry in read_manifest(simulate(examples / "misfire_ramp.py", tmp_path, jobs=1)):
        recording = entry.read()
        first = recording.truth.spans[0]
        assert entry.label == first.fault.label == f"misfire-{entry.columns['cylinder']}"
        speed = recording["crank_speed"].between(first.start_s - 0.1, first.start_s)
        assert 1900 < speed.values.mean() * 30 / np.pi < 2600


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield rig.wait(0.1); 1 / 0", r"at 0.1 s: ZeroDivisionError.*\(s.py, line 3\)"),
        ("yield rig.wait(-1)", "wait_s: should be greater"),
        ("while True: yield rig.wait(0)", "without waiting"),
        ("yield rig.inject(kind='outr')", "did you mean 'outer'"),
    ],
)
def test_simulate_reports_script_error_without_writing_recording(
    write_text_file, tmp_path, body, message
):
    script = f"scenario = dict(machine='wheel', seconds=1)\ndef timeline(rig):\n    {body}"
    with pytest.raises(InputError, match=message):
        simulate(write_text_file(script, "s.py"), tmp_path / "out")
    assert list(read_directory(tmp_path / "out")) == ["dataset.json"]


def test_simulate_detects_change_in_imported_module(write_text_file, tmp_path):
    write_text_file("WAIT_S = 0.1", "my_waits.py")
    script = "import my_waits\nscenario = dict(machine='wheel')\ndef timeline(rig):\n"
    simulate(
        path := write_text_file(script + "    yield rig.wait(my_waits.WAIT_S)", "s.py"),
        tmp_path / "out",
    )
    write_text_file("WAIT_S = 0.2", "my_waits.py")
    with pytest.raises(InputError, match="a different scenario"):
        simulate(path, tmp_path / "out")


def test_simulate_keeps_old_dataset_when_overwrite_fails(write_text_file, tmp_path):
    out = tmp_path / "out"
    simulate(write_text_file('machine = "wheel"\nseconds = 0.1\nunits = 3'), out)
    before = read_directory(out)
    script = "scenario = dict(machine='wheel')\ndef timeline(rig):\n    yield rig.wait(0.1)\n"
    with pytest.raises(InputError, match="did you mean 'outer'"):
        simulate(
            write_text_file(script + "    rig.inject(kind='outr')", "s.py"), out, overwrite=True
        )
    assert read_directory(out) == before
    manifest = simulate(write_text_file(script, "s.py"), out, overwrite=True)
    assert [entry.path for entry in read_manifest(manifest)] == list(out.glob("*.nc"))
    assert not list(out.glob(".*"))


def test_simulate_rejects_directory_in_use(write_text_file, tmp_path):
    scenario, errors = write_text_file('machine = "wheel"\nseconds = 0.1'), []

    def simulate_again(done, total):
        with pytest.raises(InputError, match="another run is writing") as raised:
            simulate(scenario, tmp_path / "out", overwrite=True)
        errors.append(raised)

    simulate(scenario, tmp_path / "out", progress=simulate_again)
    assert len(errors) == 1


def test_simulate_accepts_only_complete_dataset_of_other_version(write_text_file, tmp_path):
    scenario, out = write_text_file('machine = "wheel"\nseconds = 0.1\nunits = 2'), tmp_path / "out"
    simulate(scenario, out)
    metadata = json.loads((out / "dataset.json").read_text())
    (out / "dataset.json").write_text(json.dumps(metadata | {"evrig": "0.1.0"}))
    before = read_directory(out)
    assert read_directory(simulate(scenario, out).parent) == before
    next(out.glob("*.nc")).unlink()
    with pytest.raises(InputError, match=r"from evrig 0\.1\.0"):
        simulate(scenario, out)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_simulate_ends_workers_when_killed(write_text_file, tmp_path, spawn, signal_number):
    scenario = write_text_file('machine = "wheel"\nseconds = 5\nunits = 2000')
    process = spawn("evrig", "simulate", scenario, "--out", tmp_path / "out", "--jobs", 2)
    wait_for_recording(tmp_path / "out")
    children = psutil.Process(process.pid).children()
    assert len(children) >= 2
    process.send_signal(signal_number)
    deadline = time.monotonic() + 30
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
