import json

import pytest

import recordings
import scenarios
from diagnosis import diagnose, monitor_for
from recordings import InputError
from scenarios.methods import resolve_method
from simulator import Engine

WRAPPER_SOURCE = """
from diagnosis import monitor_for

class Wrapper:
    def __init__(self, nameplate, memory_s=None):
        self.monitor = monitor_for(nameplate, memory_s=memory_s)

    def feed(self, block):
        assert block.truth is None and not block.provenance
        self.monitor.feed(block)

    def verdict(self):
        return self.monitor.verdict()
"""
SESSION = """
machine = "engine"
rpm = 1800
step = [
    { expect = "healthy", within_s = 3 },
    { inject = { kind = "misfire", cylinder = 2 } },
    { expect = "misfire-2", within_s = 2 },
    { clear = true },
    { expect = "healthy", within_s = 5 },
]
"""


class ConstantMonitor:
    def __init__(self, nameplate):
        assert nameplate.machine == "engine"

    def feed(self, block):
        pass

    def verdict(self):
        return "healthy"


@pytest.fixture
def manifest(tmp_path):
    for label in "healthy", "misfire-3":
        with Engine({"rpm": 2000}, seed=1, channels=("crank", "cam")) as bench:
            for fault in recordings.faults_of(label):
                bench.inject(fault._asdict())
            recordings.write(bench.read(2.0), tmp_path / f"{label}.nc")
    (path := tmp_path / "manifest.csv").write_text(
        "file,label\nhealthy.nc,healthy\nmisfire-3.nc,misfire-3\n"
    )
    return path


def test_streaming_method_has_latency_of_builtin_monitor(tmp_path, write_text_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = write_text_file(SESSION, "session.toml")
    write_text_file(WRAPPER_SOURCE, "wrapped_monitor.py")

    builtin = scenarios.run(session, out=tmp_path / "builtin")
    options = {"replay": builtin.folder / "recording.nc"}
    wrapped = scenarios.run(
        session, method="wrapped_monitor:Wrapper", out=tmp_path / "wrapped", **options
    )
    polled = scenarios.run(
        session, method=lambda window: diagnose(window), out=tmp_path / "polled", **options
    )

    assert builtin.passed
    assert wrapped.checks == builtin.checks
    assert wrapped.checks[1].latency_s < polled.checks[1].latency_s


def test_streaming_method_gives_builtin_verdicts_on_files(manifest, write_text_file, evrig):
    write_text_file(WRAPPER_SOURCE, "wrapped_monitor.py")
    path = manifest.with_name("misfire-3.nc")

    output = evrig("diagnose", path, "--json", "--method", "wrapped_monitor:Wrapper").stdout
    evaluation = scenarios.evaluate(manifest, "wrapped_monitor:Wrapper", timeout_s=float("inf"))

    assert json.loads(output) == {"file": str(path)} | diagnose(path).as_json()
    assert evaluation.answers == scenarios.evaluate(manifest).answers
    assert evaluation.accuracy == 1


def test_streaming_method_may_subclass_builtin_monitor():
    nameplate = recordings.Nameplate(bearing="6205", rpm=1500)
    builtin = monitor_for(nameplate, memory_s=2.0)
    members = {"get_update_interval_s": lambda self, rate_hz: 6000 / rate_hz}
    method = resolve_method(type("Subclass", (type(builtin),), members))

    monitor = method.create_monitor(nameplate, 2.0)

    assert monitor.get_update_interval_s(12_000) == 0.5


@pytest.mark.parametrize(
    ("overrides", "answer", "reason"),
    [
        ({}, "healthy", ""),
        ({"__init__": lambda self, nameplate, memory_s: None}, "healthy", ""),
        ({"__init__": lambda self, nameplate, memory_s=2: float(memory_s) and None}, "healthy", ""),
        ({"__init__": lambda self: None}, "error", "TypeError"),
        ({"feed": lambda self, block: 1 / 0}, "error", "ZeroDivisionError"),
        ({"verdict": lambda self: None}, "error", "returned None"),
    ],
)
def test_evaluate_reports_streaming_method_result(manifest, overrides, answer, reason):
    result = scenarios.evaluate(manifest, type("Monitor", (ConstantMonitor,), overrides), jobs=1)
    assert [prediction.answer for prediction in result.answers] == [answer] * 2
    assert reason in result.answers[0].reason


@pytest.mark.parametrize(
    "spec", [object.__new__(ConstantMonitor), type("Partial", (), {"feed": print})]
)
def test_resolve_method_rejects_instance_or_incomplete_class(spec):
    with pytest.raises(InputError, match="must be a class, not an instance, with feed and verdict"):
        resolve_method(spec)
