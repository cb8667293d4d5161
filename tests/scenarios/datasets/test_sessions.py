"""Labels from the event log of a session on a real bench, whose recording has no ground truth."""

import json

import numpy as np
import pytest

import recordings
import scenarios
from recordings import InputError, Nameplate, Recording, Sampled
from scenarios.datasets.labelled import read_labelled_manifest
from scenarios.training import read_examples

MISFIRE = {"event": "inject", "time_s": 2, "fault": {"kind": "misfire", "cylinder": 2}}
OUTER = {"event": "inject", "time_s": 2, "fault": {"kind": "outer"}}
CLEAR = {"event": "clear", "time_s": 5}


@pytest.fixture
def write_session(tmp_path):
    def write_session(label, *events, tail=""):
        noise = Sampled(np.random.default_rng(0).normal(size=8 * 12_800), 12_800, "g")
        recording = Recording({"a": noise}, Nameplate(bearing="6205", rpm=1500))
        recordings.write(recording, tmp_path / "recording.nc")
        (tmp_path / "events.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events) + tail)
        (tmp_path / "m.csv").write_text(f"file,label\nrecording.nc,{label}\n")
        return tmp_path / "m.csv"

    return write_session


def load_labels(manifest):
    """Return the label of each second, with `-` for a window that is left out."""
    _, y, _, metadata = scenarios.load(manifest, window_s=1, return_metadata=True)
    labels = dict(zip(metadata["start_s"].round().tolist(), y.tolist(), strict=True))
    return " ".join(labels.get(second, "-") for second in range(8)).replace("healthy", "h")


@pytest.mark.parametrize(
    ("label", "events", "expected"),
    [
        ("misfire-2", [MISFIRE, CLEAR], "h h - misfire-2 misfire-2 - h h"),
        ("", [MISFIRE, CLEAR], "h h - misfire-2 misfire-2 - h h"),
        ("misfire", [MISFIRE, CLEAR], "h h - misfire misfire - h h"),
        ("injector cut", [MISFIRE, CLEAR], "h h - injector cut injector cut - h h"),
        ("", [MISFIRE | {"delay_s": 1.0}, CLEAR], "h h h - misfire-2 - h h"),
        ("", [MISFIRE | {"time_s": 6}, CLEAR | {"delay_s": None}], "h h h h h h - misfire-2"),
        ("cage", [MISFIRE | {"time_s": 6}], "cage " * 6 + "- cage+misfire-2"),
        ("", [MISFIRE | {"mounted": True}, CLEAR], " ".join(["misfire-2"] * 8)),
        ("outer", [OUTER, CLEAR], " ".join(["outer"] * 8)),
        ("outer", [OUTER | {"mounted": False}, CLEAR], "h h - outer outer - h h"),
        ("inner", [], " ".join(["inner"] * 8)),
    ],
)
def test_load_labels_session_by_event_log(write_session, label, events, expected):
    assert load_labels(write_session(label, *events, tail='{"event": "cle')) == expected


def test_read_examples_labels_session_by_event_log(write_session):
    [entry] = read_labelled_manifest(write_session("outer", OUTER | {"mounted": False}).parent)
    result = read_examples("apmdp-svdd", entry)
    assert {*result.labels[result.windows.stops_s <= 2]} == {"healthy"}
    assert {*result.labels[result.windows.stops_s > 2]} == {"outer"}
    assert result.windows.starts_s[result.labels == "outer"].min() >= 2.3


@pytest.mark.parametrize(
    ("label", "events", "message"),
    [
        ("normal", [MISFIRE], "is labelled 'normal', but the session injects misfire-2"),
        ("", [], "condition is unknown"),
        ("outer", [[1]], "not a session's event log"),
    ],
)
def test_read_labelled_manifest_rejects_session(write_session, label, events, message):
    with pytest.raises(InputError, match=message):
        read_labelled_manifest(write_session(label, *events))
