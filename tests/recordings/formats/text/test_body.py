"""Empty rows, padding and rows of statistics."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import recordings
from recordings import InputError, Nameplate
from recordings.formats.text import body

pytestmark = pytest.mark.usefixtures("each_parser")
X, Y = np.random.default_rng(0).normal(1, 0.3, (2, 200)).round(4)
TIMED = "time,x,y\n" + "".join(f"{n / 1000},{X[n]},{Y[n]}\n" for n in range(200))
UNTIMED = "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True))
SINGLE = "x\n" + "".join(f"{x}\n" for x in X)


@pytest.mark.parametrize(
    ("header", "template", "empty_row"),
    [
        ("x\n", "{}\n", "\n"),
        ("", "{}\r\n", "\r\n"),
        ("x\n", "{}\n", '""\n'),
        ("x\n\n", "{}\n\n", "\n\n"),
        ("x,y\n", "{},1\n", ",\n"),
        ("x\ty\n", "{}\t1\n", "\t\n"),
    ],
)
def test_read_marks_empty_rows_when_table_has_no_time(read_text_table, header, template, empty_row):
    rows = [empty_row if 70 <= n < 120 else template.format(x) for n, x in enumerate(X)]
    recording = read_text_table(header + "".join(rows) + 3 * empty_row, rate_hz=100)
    name, channel = next(iter(recording.channels.items()))
    assert_array_equal(channel.values, np.r_[X[:70], np.full(50, np.nan), X[120:]])
    assert ("gap", 0.7, 1.2, name) in recording.marks


@pytest.mark.parametrize(
    "text",
    [
        SINGLE.replace("\n", "\r\r\n"),
        SINGLE.replace(f"\n{X[90]}\n", f"\n\n# load on\n{X[90]}\n"),
        UNTIMED.replace(f"\n{X[90]},", f"\n\n{X[90]},"),
    ],
)
def test_read_skips_blank_lines_that_are_formatting(read_text_table, text):
    assert_array_equal(read_text_table(text)["x"].values, X)


@pytest.mark.parametrize(
    "text",
    [
        TIMED + f",{X.mean():.2f},{Y.mean():.2f}\n",
        TIMED + "0,1.0,0.5\n,,\n",
        TIMED + f"0.0995,{X.mean()},{Y.mean()}\n",
        TIMED + f"19.9,{X.sum():.4f},{Y.sum():.4f}\n",
        TIMED + "0,0,0\n" * 300,
        TIMED + "\nAverage\n0,1,1\n",
        TIMED + "Total,200,199\nMax,2,2\n",
        UNTIMED + f"{X.mean():.4f},{Y.mean():.4f}\n{X.max()},{Y.max()}\n",
        UNTIMED + f"{X.sum():.4f},{Y.sum():.4f},Total\n",
        SINGLE + f"{X.mean():.9f}\n",
        SINGLE + f"\n{X.mean():.3f}\n",
    ],
    ids=lambda text: text[-30:],
)
def test_read_lists_footer_or_padding_instead_of_reading_it(read_text_table, text):
    recording = read_text_table(text, rate_hz=1000)
    assert_array_equal(recording["x"].values, X)
    assert (len(recording.provenance["left_out"]), recording.marks) == (1, ())


@pytest.mark.parametrize("offset", [0, 2.5])
def test_read_keeps_last_sample_of_whole_periods(read_text_table, offset):
    values = (offset + np.sin(np.linspace(0, 8 * np.pi, 201))).round(6)
    text = "x\n" + "".join(f"{value}\n" for value in values)
    assert_array_equal(read_text_table(text)["x"].values, values)


def test_read_keeps_time_that_ends_at_zero(read_text_table):
    assert len(read_text_table("time,x\n-0.3,1\n-0.2,5\n-0.1,2\n0,7\n")["x"]) == 4


def test_read_rejects_samples_whose_time_is_missing(read_text_table):
    with pytest.raises(InputError, match="missing or runs backwards at sample 201"):
        read_text_table(TIMED + "".join(f"0,{x},1\n" for x in X))


@pytest.mark.parametrize("first_column", ["", "sample,"])
def test_read_divides_rate_for_column_filled_in_every_nth_row(read_text_table, first_column):
    rows = (
        f"{f'{n},' * bool(first_column)}{X[n]},{Y[n] if n % 10 == 3 else ''}\n" for n in range(200)
    )
    recording = read_text_table(f"{first_column}x,y\n" + "".join(rows), rate_hz=1000)
    slow = recording["y"]
    assert (recording["x"].rate_hz, slow.rate_hz, slow.start_s) == (1000, 100, 0.003)
    assert_array_equal(slow.values, Y[3::10])


@pytest.mark.parametrize(
    ("selected", "rates_hz"), [((), [1000, None]), ("y", [None, 1000]), (("x", "y"), [1000, 1000])]
)
def test_read_gives_rate_only_to_channels_of_similar_length(read_text_table, selected, rates_hz):
    text = "x,y\n" + "".join(f"{X[n]},{Y[n] if n < 20 else ''}\n" for n in range(200))
    recording = read_text_table(text, rate_hz=1000, nameplate=Nameplate(channel=selected))
    assert [channel.rate_hz for channel in recording.channels.values()] == rates_hz


def test_stream_reads_no_whole_column_of_spooled_table(tmp_path, monkeypatch):
    """With lost rows, empty cells and a slow column, no slice is longer than a chunk."""
    rows = (
        f"{n / 1000},{X[n % 200] if n % 999 else ''},{n if n % 4 == 0 else ''}" for n in range(9000)
    )
    lines = [row for n, row in enumerate(rows) if n != 5001]
    (path := tmp_path / "long.csv").write_text("\n".join(["time,x,slow", *lines, ""]))
    expected = recordings.read(path, rate_hz=1000, nameplate=Nameplate(channel="x"))
    monkeypatch.setattr(body, "MAX_BUFFERED_VALUES", 3000)
    monkeypatch.setattr("recordings.channels.iterate_chunks.__defaults__", (512,))
    monkeypatch.setattr("recordings.formats.chunked.CHUNK_SIZE", 512)
    monkeypatch.setattr("recordings.timestamps.RAMP_SIZE", 512)
    monkeypatch.setattr("recordings.formats.text.time_columns.HEAD_ROWS", 512)
    monkeypatch.setattr("recordings.channels.MAX_VALUE_COUNT", 1100)
    monkeypatch.setattr("recordings.formats.reader.READ_AHEAD_SAMPLES", 1000)
    with recordings.stream(path, rate_hz=1000, nameplate=Nameplate(channel="x")) as source:
        streamed = recordings.join(source.blocks(0.5))
    assert (len(streamed["x"]), streamed["slow"].rate_hz) == (8999, 250)
    assert set(streamed.marks) == set(expected.marks)
    for name in expected:
        assert_array_equal(streamed[name].values, expected[name].values)
