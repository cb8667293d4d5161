import json
import math

import pytest

from diagnosis import Finding, Measurement, Verdict, diagnose
from recordings import InputError, Recording, Sampled, write
from tests.support.rigid_engine import simulate_rigid_engine


@pytest.mark.parametrize("path_type", [str, lambda path: path])
def test_diagnose_accepts_path(tmp_path, path_type):
    recording = simulate_rigid_engine(misfires=lambda cycle, cylinder: cylinder == 3)
    write(recording, tmp_path / "file.nc")
    verdict = diagnose(path_type(tmp_path / "file.nc"))
    assert verdict.label == "misfire-3"
    assert verdict == diagnose(recording)


def test_diagnose_names_file_when_machine_type_is_unknown(tmp_path):
    write(Recording({"a": Sampled([0.0, 1.0], 100)}), tmp_path / "file.nc")
    with pytest.raises(InputError, match=r"file\.nc: the machine type is unknown"):
        diagnose(tmp_path / "file.nc")


def test_diagnose_rejects_array():
    with pytest.raises(InputError, match=r"signal must be .* got list"):
        diagnose([0.0, 1.0])


def test_as_json_includes_reason_code_channel_and_measurements():
    verdict = Verdict(
        "fault",
        [Finding("inner", score=3, channel="b"), Finding("outer", None, 9, "a", "rear_right")],
        measurements=[
            Measurement("a", "outer", 0.123456, "m/s²", 9, 5),
            Measurement("a", "cage", math.nan, "m/s²", -math.inf),
        ],
    )
    result = json.loads(json.dumps(verdict.as_json(), allow_nan=False))
    assert result["reason_code"] == "fault_detected"
    assert result["faults"] == [
        {"kind": "outer", "score": 9, "channel": "a", "location": "rear_right"},
        {"kind": "inner", "score": 3, "channel": "b"},
    ]
    assert result["measurements"]["a"] == {
        "outer": {"level": 0.1235, "unit": "m/s²", "score": 9, "threshold": 5},
        "cage": {"level": None, "unit": "m/s²", "score": None, "threshold": None},
    }
    assert verdict.sentence == "Fault: an outer-race defect at rear_right and an inner-race defect."


def test_finding_names_phase():
    finding = Finding("open circuit", phase="b")
    assert (finding.description, finding.as_json()["phase"]) == ("open circuit in phase b", "b")


@pytest.mark.parametrize(
    ("label", "sentence"),
    [
        ("misfire", "Fault: misfire in a cylinder of unknown number."),
        ("late_burn-2", "Fault: late combustion in cylinder 2."),
        ("my own label", "Fault: my own label."),
        ("healthy", "No fault found."),
        ("undecided", "Undecided."),
    ],
)
def test_verdict_round_trips_label(label, sentence):
    verdict = Verdict.of(label)
    assert (verdict.label, verdict.sentence) == (label, sentence)


@pytest.mark.parametrize("arguments", [["pass"], ["fault"], ["undecided", [Finding("outer")]]])
def test_verdict_rejects_inconsistent_arguments(arguments):
    with pytest.raises(InputError, match="verdict"):
        Verdict(*arguments)
