"""TunerStudio logs, generated from the edges of an engine that misfires."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diagnosis
from recordings import FormatWarning, Nameplate, describe, read
from tests.support.rigid_engine import simulate_rigid_engine

ENGINE = Nameplate(wheel="36-1", cylinders=4)
HEADER = (
    "#Firmware: example\nPriLevel,SecLevel,Trigger,Sync,RefTime,MaxTime,ToothTime,Time\n"
    "Flag,Flag,Flag,Flag,ms,ms,ms,ms\n"
)


@pytest.fixture(scope="module")
def teeth_us():
    """Rising edges [µs], nine minutes after the controller started."""
    recording = simulate_rigid_engine(
        wheel="36-1", rpm=1200, cycles=30, misfires=lambda _, c: c == 3
    )
    return np.rint(recording["crank"].times_s * 1e6).astype(int) + 560_000_000


def format_composite_rows(teeth_us):
    times_us = np.column_stack([teeth_us, teeth_us + 400]).ravel()
    times_ms, intervals_ms = (times_us / 1000).astype("f4"), np.diff(times_us, prepend=0) / 1000
    return [
        f"{1 - n % 2}.0,0.0,0.0,1.0,{time!s},{time!s},{interval},{time!s}\n"
        for n, (time, interval) in enumerate(zip(times_ms, intervals_ms, strict=True))
    ]


def assert_misfire(path, nameplate=ENGINE):
    verdict = diagnosis.diagnose(read(path, nameplate=nameplate))
    assert [finding.kind for finding in verdict.faults] == ["misfire"]


@pytest.mark.parametrize(
    "separator",
    [
        "",
        "MARK 007\n",
        "0.0,0.0,0.0,0.0,0.0,5.5,-5.5,0.0\n" * 40 + "MARK 007,,\n",
        "0,0,0,0,{0},{0},0.0,{0}\n" * 3,
    ],
    ids=["plain", "marks", "zero padding", "repeated time"],
)
def test_read_restores_exact_edges_of_composite_log(tmp_path, teeth_us, separator):
    rows = format_composite_rows(teeth_us)
    rows[126::127] = [row + separator.format(row.split(",")[4]) for row in rows[126::127]]
    (path := tmp_path / "log.csv").write_text(HEADER + "".join(rows) + separator.format(0))
    recording = read(path)
    assert list(recording.channels) == ["PriLevel", "SecLevel", "Trigger", "Sync"]
    stamps_s = recording["PriLevel"].stamps_s[::2]
    assert_allclose(stamps_s - stamps_s[0], (teeth_us - teeth_us[0]) / 1e6, atol=1e-8)
    assert_misfire(path)


def test_read_uses_time_column_when_intervals_lag_by_one_row(tmp_path):
    times_ms = np.cumsum(np.random.default_rng(0).uniform(4, 30, 50)).round(3)
    intervals_ms = [np.nan, np.nan, *np.diff(times_ms)]
    rows = (f"{t},{n % 2},1,{intervals_ms[n]:.3f},{t}\n" for n, t in enumerate(times_ms))
    header = "#Firmware: example\nRefTime,PriLevel,Sync,ToothTime,Time\nms,Flag,Flag,ms,ms\n"
    (path := tmp_path / "log.csv").write_text(header + "".join(rows))
    assert_allclose(read(path)["PriLevel"].stamps_s, times_ms / 1000)


def test_read_marks_gap_where_composite_time_restarts(tmp_path, teeth_us):
    rows = "".join(format_composite_rows(teeth_us[:100]))
    (path := tmp_path / "log.csv").write_text(f"{HEADER}{rows}MARK 000\n{rows}")
    recording = read(path)
    (mark,) = recording.marks
    assert mark == ("gap", *recording["PriLevel"].stamps_s[199:201], None)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r"), ("utf-16", "\r\n")])
def test_read_returns_edges_of_tooth_log(tmp_path, teeth_us, encoding, newline):
    intervals_us = np.diff(teeth_us, prepend=0)
    rows = [
        f"{a},{b:.0f}\n"
        for a, b in zip(intervals_us, np.cumsum(intervals_us.astype("f4")), strict=True)
    ]
    rows[126::127] = [f"{row}0,{row.split(',')[1]}MARK 001\n" for row in rows[126::127]]
    (path := tmp_path / "log.csv").write_text(
        "#\nToothTime,Time\nuS,uS\nMARK 000\n" + "".join(rows), encoding, newline=newline
    )
    times_s = read(path)["teeth"].times_s
    assert_allclose(times_s - times_s[0], (teeth_us - teeth_us[0]) / 1e6, atol=1e-8)
    assert describe(path)["provenance"] == {"left_out": [f"{len(rows) // 127} rows (padding)"]}
    assert_misfire(path)


def test_read_skips_marks_of_data_log(tmp_path):
    rows = [f"{n / 10}\t{900 + n % 7}\t14.7\n" for n in range(50)]
    rows[20] += "MARK 001 - Manual - 12:00:00\n"
    header = '"MS3 Format 0566.05"\n"Capture Date: Mon May 31"\nTime\tRPM\tAFR\ns\tRPM\t:1\n'
    (path := tmp_path / "log.msl").write_text(header + "".join(rows))
    channel = read(path)["RPM"]
    assert channel.rate_hz == 10
    assert_array_equal(channel.values, 900 + np.arange(50) % 7)


def test_diagnose_finds_misfire_in_event_log_with_rows_out_of_order(tmp_path, teeth_us):
    rows = [f"{t / 1e6:.6f}, 1, 0\n{t / 1e6 + 4e-4:.6f}, 0, 0\n" for t in teeth_us]
    rows[9::70] = [
        f"{t / 1e6 + 4e-5:.6f}, 0, 1\n{row}"
        for t, row in zip(teeth_us[9::70], rows[9::70], strict=True)
    ]
    (path := tmp_path / "log.teeth").write_text("Time[s], Primary, Coils\n" + "".join(rows))
    with pytest.warns(FormatWarning, match="out of time order"):
        assert_misfire(path, ENGINE.updated(Nameplate(channel="Primary")))
