"""The ways in which tables state time."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recordings import FormatWarning, InputError

pytestmark = pytest.mark.usefixtures("each_parser")
X = np.random.default_rng(0).normal(size=300).round(3)
START = datetime(2026, 12, 31, 23, 59, 58, 500_000, UTC)  # the year ends at row 150
EPOCH_NS = 1_790_000_000 * 10**9


def format_zoned(n, time):
    """Return local time, with a change to summer time half way."""
    return time.astimezone(timezone(timedelta(hours=1 + (n > 99)))).isoformat(" ", "milliseconds")


# The header of the time columns, and their cells for row n at 100 Hz.
TIME_COLUMNS = {
    "mm:ss.f": ("time", lambda n, t: f"{t:%M:%S.%f}"[:-4]),
    "long minutes": ("time", lambda n, t: f"{123 + n // 6000}:{n / 100:05.2f}"),
    "colon before ms": ("Time", lambda n, t: f"{t:%H:%M:%S:%f}"[:-3]),
    "12-hour clock": ("Time", lambda n, t: f"{t:%m/%d/%Y %I:%M:%S.%f %p}".lower()),
    "day first": ("Zeit", lambda n, t: f"{t:%d.%m.%Y %H:%M:%S.%f}"),
    "month name": ("Time", lambda n, t: f"{t:%d-%b-%Y %H:%M:%S.%f}"),
    "serial date": ("Date", lambda n, t: 46_000.5 + n / 8_640_000),
    "ISO": ("when", lambda n, t: f"{t:%Y-%m-%dT%H:%M:%S.%f}Z"),
    "time zone": ("when", format_zoned),
    "timedelta": ("elapsed", lambda n, t: f"0 days 00:00:{n / 100:06.3f}"),
    "named fields": ("Hour,Minute,Second,Microsecond", lambda n, t: f"{t:%H,%M,%S,%f}"),
    "short names": ("h,m,s,ms", lambda n, t: f"{t:%H,%M,%S,%f}"[:-3]),
    "calendar": ("year,month,day,hour,min,sec", lambda n, t: f"{t:%Y,%m,%d,%H,%M,%S.%f}"),
    "ROS": ("secs,nsecs", lambda n, t: f"{int(t.timestamp())},{t.microsecond * 1000}"),
    "unnamed µs": (None, lambda n, t: f"{t.hour},{t.minute},{t.second},{t.microsecond:.5g}"),
    "unnamed ms": (None, lambda n, t: f"{t.hour},{t.minute},{t.second},{t.microsecond // 1000}"),
    "unnamed fraction": (None, lambda n, t: f"{t:%H,%M,%S.%f}"),
    "epoch ms": ("timestamp", lambda n, t: EPOCH_NS // 10**6 + 10 * n),
    "epoch µs": ("epoch", lambda n, t: EPOCH_NS // 10**3 + 10**4 * n),
    "epoch ns": (None, lambda n, t: EPOCH_NS + 10**7 * n),
    "epoch and elapsed": (
        "time,seconds_elapsed",
        lambda n, t: f"{EPOCH_NS + 10**7 * n + n % 7},{n / 100}",
    ),
    "elapsed and epoch": ("elapsed,unix_time", lambda n, t: f"{n / 100},{int(t.timestamp())}"),
    "start and elapsed": ("epoch,elapsed (s)", lambda n, t: f"1790000000,{n / 100}"),
    "coarse clock first": ("Time,millis", lambda n, t: f"{t:%H:%M:%S},{10 * n}"),
    "two units": ("seconds,milliseconds", lambda n, t: f"{n // 100},{10 * n}"),
    "time and index": ("time,index", lambda n, t: f"{n / 100},{n}"),
    "unit in a phrase": ("Time since start in ms", lambda n, t: 10 * n),
    "unit in cells": ("time", lambda n, t: f"{10 * n} ms"),
    "unit in cells, no header": (None, lambda n, t: f"{n / 100}s"),
    "changing unit": ("t", lambda n, t: f"{10 * n}ms" if n < 100 else f"{n / 100}s"),
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_read_finds_rate_and_no_time_channel(read_text_table, name):
    header, format_time = TIME_COLUMNS[name]
    rows = (f"{format_time(n, START + timedelta(seconds=n / 100))},{x}\n" for n, x in enumerate(X))
    (channel,) = read_text_table(f"{header},x\n" * bool(header) + "".join(rows)).channels.values()
    assert (channel.rate_hz, channel.start_s) == (100, 0)
    assert_array_equal(channel.values, X)


def test_read_rounds_rate_of_split_clock_within_its_resolution(read_text_table):
    rows = (f"10,5,7,{12_500 + n * 10**6 // 25_600},{X[n % 300]},{n % 7}\n" for n in range(2560))
    recording = read_text_table("".join(rows))
    assert [(len(c), c.rate_hz) for c in recording.channels.values()] == 2 * [(2560, 25_600)]


@pytest.mark.parametrize(
    ("header", "template", "channel_count"),
    [
        ("", "1,2,3,{n},{x}", 5),
        ("time,x,dwell time [ms]\n", "{t},{x},{n}", 2),
        ("min,s,x\n", "{x},{x},{x}", 3),
        ("time,5V,12V\n", "{t},{x},{x}", 2),
    ],
)
def test_read_keeps_signals_that_resemble_time(read_text_table, header, template, channel_count):
    rows = (template.format(n=n, t=n / 100, x=x) + "\n" for n, x in enumerate(X))
    recording = read_text_table(header + "".join(rows))
    assert [len(channel) for channel in recording.channels.values()] == channel_count * [300]


def test_read_keeps_seconds_that_are_as_large_as_serial_dates(read_text_table):
    rows = (f"{46_000.5 + n / 100},{x}\n" for n, x in enumerate(X))
    assert read_text_table("time,x\n" + "".join(rows))["x"].rate_hz == 100


def test_read_lists_time_column_after_last_signal(read_text_table):
    rows = (f"{n / 100},{x},{EPOCH_NS + n * 10**7}\n" for n, x in enumerate(X))
    recording = read_text_table("time,x,host_timestamp\n" + "".join(rows))
    assert list(recording.channels) == ["x"]
    assert recording.provenance == {"left_out": ["host_timestamp (another time column)"]}


def test_read_aligns_channels_with_own_epoch_columns(read_text_table):
    rows = (
        f"{1_790_000_002 + n / 100},{x},{1_790_000_000.5 + n / 50},{x}\n" for n, x in enumerate(X)
    )
    recording = read_text_table("time,x,time,y\n" + "".join(rows))
    assert [(c.start_s, c.rate_hz) for c in recording.channels.values()] == [(1.5, 100), (0, 50)]


@pytest.mark.parametrize("separator", [";", "\t", "  "])
def test_read_converts_units_in_cells(read_text_table, separator):
    cells = [("0 us", "500mV"), ("500 us", "1,5V"), ("1 ms", "0"), ("1,5 ms", "-2V")]
    channel = read_text_table("".join(separator.join(r) + "\n" for r in [("t", "u"), *cells]))["u"]
    assert (channel.rate_hz, channel.unit) == (2000, "V")
    assert channel.values.tolist() == [0.5, 1.5, 0, -2]


def test_read_rejects_cell_in_another_quantity(read_text_table):
    with pytest.raises(InputError, match="line 3, column 2: '2 A' is not a number in V"):
        read_text_table("t,u\n0,1 V\n1,2 A\n2,3 V\n3,4 V\n")


@pytest.mark.parametrize("header", ["Time[s], crank, coil\n", ""])
@pytest.mark.parametrize("is_coil_first", [False, True])
def test_read_keeps_edge_times_when_events_are_out_of_order(read_text_table, header, is_coil_first):
    edges_s = 12 + np.cumsum(np.random.default_rng(1).uniform(6e-4, 9e-4, 300)).round(6)
    rows, coil = [], 0
    for n, time_s in enumerate(edges_s):
        if n % 50 == 25 and is_coil_first:
            rows.append((time_s + 4e-5, (n - 1) % 2, coil := 1 - coil))
        rows.append((time_s, n % 2, coil))
        if n % 50 == 25 and not is_coil_first:
            rows.append((time_s - 4e-5, n % 2, coil := 1 - coil))
    with pytest.warns(FormatWarning, match="out of time order"):
        recording = read_text_table(header + "".join(f"{t:.6f}, {a}, {b}\n" for t, a, b in rows))
    coil_edges_s = edges_s[25::50] + (4e-5 if is_coil_first else -4e-5)
    for channel, expected_s in zip(
        recording.channels.values(), (edges_s[1:], coil_edges_s), strict=True
    ):
        assert np.all(np.diff(channel.stamps_s) >= 0)
        assert_allclose(channel.stamps_s[1:][np.diff(channel.values) != 0], expected_s, rtol=1e-12)


def test_read_sorts_swapped_samples(read_text_table):
    rows = [f"{n / 10_000},{x}\n" for n, x in enumerate(X)]
    rows[100:102] = rows[101], rows[100]
    with pytest.warns(FormatWarning, match="out of time order"):
        channel = read_text_table("time,x\n" + "".join(rows))["x"]
    assert channel.rate_hz == 10_000
    assert_array_equal(channel.values, X)


@pytest.mark.parametrize("date_format", ["%d.%m.%Y", "%m/%d/%Y", "%d-%b-%Y", "%Y-%m-%d"])
def test_read_counts_days_of_any_date_format(read_text_table, date_format):
    hours = [0, 1, 24, 75, 76, 100, 124, 130]  # 100 is the last day of January
    times = (datetime(2026, 1, 27, 8) + timedelta(hours=hour) for hour in hours)
    rows = (f"{t:{date_format} %H:%M:%S},{x}\n" for t, x in zip(times, X, strict=False))
    assert_array_equal(read_text_table("time,x\n" + "".join(rows))["x"].stamps_s / 3600, hours)


@pytest.mark.parametrize(
    "date_format", ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%y", "%b %d %Y"]
)
@pytest.mark.parametrize("start", [datetime(2028, 2, 27, 23), datetime(2026, 12, 30, 0, 30)])
def test_read_measures_pause_across_end_of_month(read_text_table, each_parser, date_format, start):
    hours = [0, 1, 2, 75, 76, 800, 1000]
    times = (start + timedelta(hours=hour) for hour in hours)
    rows = "".join(f"{time:{date_format} %H:%M:%S}+02:00;1.5\n" for time in times)
    assert (read_text_table(f"time;x\n{rows}")["x"].times_s / 3600).tolist() == hours
