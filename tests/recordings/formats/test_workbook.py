"""Workbooks written by openpyxl, as recordings and as manifests."""

from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from recordings import InputError, describe, read, read_manifest
from recordings.formats import workbook

X = np.random.default_rng(0).normal(size=100).round(9)
SAMPLES = [["Time (ms)", "x [g]"], *([10 * n, x] for n, x in enumerate(X.tolist()))]
START = datetime(2026, 3, 1)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


LAYOUTS = {
    "plain": SAMPLES,
    "title and offset": [["Run 7,\nrig 2"], [], *([None, None, *row] for row in SAMPLES)],
    "total row": [*SAMPLES, [], ["Total", X.sum()]],
    "numbers as text": [[str(cell) for cell in row] for row in SAMPLES],
    "dates": [["When", "x [g]"], *([START + timedelta(milliseconds=t), x] for t, x in SAMPLES[1:])],
    "durations": [["Time", "x [g]"], *([timedelta(milliseconds=t), x] for t, x in SAMPLES[1:])],
    "date and time": [["Date", *SAMPLES[0]], *([START.date(), *row] for row in SAMPLES[1:])],
    "rate above": [["Sample rate", 100, "Hz"], ["x [g]"], *(row[1:] for row in SAMPLES[1:])],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_read_returns_signal_of_each_layout(tmp_path, name):
    (channel,) = read(write_workbook(tmp_path / "no suffix", data=LAYOUTS[name])).channels.values()
    assert (channel.rate_hz, channel.unit) == (100, "g")
    assert_array_equal(channel.values, X)


def test_describe_covers_every_sheet(tmp_path):
    flags = [["t [s]", "on"], *([n / 4, n % 3 == 0] for n in range(9))]
    path = write_workbook(
        tmp_path / "a.xlsx", notes=[["Rig 2"]], a=SAMPLES, blank=[], b=SAMPLES, c=flags
    )
    description = describe(path)
    channels = [(channel["name"], channel["rate_hz"]) for channel in description["channels"]]
    assert channels == [("x [g]", 100), ("b/x [g]", 100), ("on", 4)]
    assert description["provenance"] == {"left_out": ["sheet notes (no table of samples)"]}


def test_read_marks_empty_and_unavailable_cells(tmp_path):
    rows = [["x"], [1.5], [None], ["#N/A"], [2.5], [3.5], [1]]
    recording = read(write_workbook(tmp_path / "a.xlsx", data=rows), rate_hz=1)
    assert recording.marks == (("gap", 1, 3, "x"),)


def test_read_names_sheet_and_cell_of_error_value(tmp_path):
    rows = [[], *([None, *row] for row in SAMPLES)]
    rows[41][2] = "#DIV/0!"
    with pytest.raises(InputError, match="sheet 'data': line 42, column 3: '#DIV/0!'"):
        read(write_workbook(tmp_path / "a.xlsx", data=rows))


@pytest.mark.parametrize("load", [read, read_manifest])
def test_load_rejects_truncated_workbook(tmp_path, load):
    path = write_workbook(tmp_path / "a.xlsx", data=SAMPLES)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"a\.xlsx: truncated or damaged"):
        load(path)


def test_read_sheets_rejects_workbook_beyond_unpacked_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacked exceeds the limit of 1,000"):
        next(workbook.read_sheets(write_workbook(tmp_path / "a.xlsx", data=SAMPLES)))


def test_read_manifest_matches_csv(tmp_path):
    (tmp_path / "7").write_text("1\n5\n2\n")
    (tmp_path / "m.csv").write_text(
        "file,label,rpm,bearing,rig\n7,outer,1796.5,6205,2\n7,ball,,6203,\n"
    )
    rows = [["Runs"], [], ["File", "Label", "RPM", "Bearing", "Rig"], [7, "outer", 1796.5, 6205, 2]]
    rows += [[7, "ball", "n/a", 6203], ["Total", None, 1796.5]]
    path = write_workbook(tmp_path / "m.xlsx", notes=[["Rig 2"]], runs=rows)
    assert read_manifest(path) == read_manifest(tmp_path / "m.csv")
    rows[3][1] = "#REF!"
    with pytest.raises(InputError, match="row 4, column label: holds the spreadsheet error #REF!"):
        read_manifest(write_workbook(path, runs=rows))


def test_read_returns_every_row_of_long_sheet(tmp_path):
    values = np.random.default_rng(0).normal(size=1300) * 10.0 ** (np.arange(1300) % 30 - 15)
    values = np.array([float(f"{value:.9g}") for value in values])
    rows = [[None, n / 100, None if n == 1100 else x] for n, x in enumerate(values.tolist())]
    values[1100] = np.nan
    channel = read(write_workbook(tmp_path / "a.xlsx", data=[[None, "time", "x"], *rows]))["x"]
    assert channel.rate_hz == 100
    assert_array_equal(channel.values, values)
