"""The text reader, on imitations of instruments' exports that all hold the same two signals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from recordings import Edges, InputError, Recording, Sampled, read, write

ROW_COUNT = 60
A, B = np.random.default_rng(0).normal(size=(2, ROW_COUNT)).round(4)


def format_rows(template, start=0, stop=ROW_COUNT):
    """Fill a template for each sample: number `n`, time `t` at 1 kHz, and signals `a` and `b`."""
    return "".join(
        template.format(n=n, t=n / 1000, ms=n, us=n * 1000, a=A[n], b=B[n], s=n / 1000 + 0.97)
        + "\n"
        for n in range(start, stop)
    )


def add_side_settings(settings, blank, template):
    lines = format_rows(template).splitlines()
    left = settings + [blank] * (ROW_COUNT - len(settings))
    return "".join(line.replace("@", key) + "\n" for key, line in zip(left, lines, strict=True))


def use_decimal_commas(text):
    return text.replace(".", ",")


def format_lvm_header(x0="0", step="0.001000", names="X_Value\tx\ty\tComment"):
    return (
        "Channels\t2\t\t\nSamples\t30\t30\t\nTime\t09:51:40.72\t09:51:40.72\t\n"
        f"Y_Unit_Label\tg\tN\t\nX_Dimension\tTime\tTime\t\nX0\t{x0}\t{x0}\t\n"
        f"Delta_X\t{step}\t{step}\t\n***End_of_Header***\t\t\t\n{names}\n"
    )


LVM = "LabVIEW Measurement\t\nWriter_Version\t2\nReader_Version\t2\n***End_of_Header***\t\n\t\n"
PLAIN = "time,x,y\n" + format_rows("{t},{a},{b}")
XY, COLUMNS_2_3, COLUMNS_1_2 = "x|y", "column 2|column 3", "column 1|column 2"

# The text, the channels' names, their units, and their rate.
LAYOUTS = {
    "plain": (PLAIN, XY, "|", 1000),
    "no last newline": (PLAIN.rstrip(), XY, "|", 1000),
    "crlf": (PLAIN.replace("\n", "\r\n"), XY, "|", 1000),
    "cr": (PLAIN.replace("y\n", "y\n\n").replace("\n", "\r"), XY, "|", 1000),
    "empty rows": (PLAIN.replace("\n", "\n\n,,\n"), XY, "|", 1000),
    "title": ('Rig 3, run 12 of a 5" hub\n\n' + PLAIN, XY, "|", 1000),
    "padded title": ("Run 12,,\n,,\n" + PLAIN + ",,\n,,\n", XY, "|", 1000),
    "long preamble": ("".join(f"key {n},{n}\n" for n in range(900)) + PLAIN, XY, "|", 1000),
    "footer": (PLAIN + "\nMean,0.1,0.2\nEnd of file\n", XY, "|", 1000),
    "comments": (PLAIN.replace("\n0.02,", "\n# load on\n0.02,"), XY, "|", 1000),
    "quoted": ('"time","x","y"\n' + format_rows('"{t}","{a}","{b}"'), XY, "|", 1000),
    "quoted commas": (
        "time,x,y\n" + use_decimal_commas(format_rows('"{t}","{a}","{b}"')),
        XY,
        "|",
        1000,
    ),
    "sep line": (
        "sep=;\nZeit;x;y\n" + use_decimal_commas(format_rows("{t};{a};{b}")),
        XY,
        "|",
        1000,
    ),
    "pipes": (PLAIN.replace(",", " | "), XY, "|", 1000),
    "spaces": (
        "Time (ms)  x (g) y (N)\n" + format_rows("  {ms:4} {a:9} {b:9}"),
        "x (g)|y (N)",
        "g|N",
        1000,
    ),
    "savetxt": ("# t x y\n" + format_rows("{t:e} {a:e} {b:e}"), XY, "|", 1000),
    "microseconds": ("t [µs];x;y\n" + format_rows("{us};{a};{b}"), XY, "|", 1000),
    "unit in name": ("Time_ms,x,y\n" + format_rows("{ms},{a},{b}"), XY, "|", 1000),
    "other language": ("Aika (ms),x,y\n" + format_rows("{ms},{a},{b}"), XY, "|", 1000),
    "wide brackets": ("时间\uff08ms\uff09,x,y\n" + format_rows("{ms},{a},{b}"), XY, "|", 1000),
    "units row": ("time,x,y\nms,g,-\n" + format_rows("{ms},{a},{b}"), XY, "g|", 1000),
    "units row adds nothing": (
        "t,x [g],y\ns,-,-\n" + format_rows("{t},{a},{b}"),
        "x [g]|y",
        "g|",
        1000,
    ),
    "units row without time": ("x,y\ng,m/s^2\n" + format_rows("{a},{b}"), XY, "g|m/s^2", None),
    "unknown unit of time": ("Time,x,y\njiffy,V,V\n" + format_rows("{t},{a},{b}"), XY, "V|V", None),
    "time last": ("x,y,Time\n" + format_rows("{a},{b},{t}"), XY, "|", 1000),
    "pandas index": (",time,x,y\n" + format_rows("{n},{t},{a},{b}"), XY, "|", 1000),
    "pandas numbers": ("0,1\n" + format_rows("{a},{b}"), "0|1", "|", None),
    "sample numbers": ("Sample,x,y\n" + format_rows("{n},{a},{b}"), XY, "|", None),
    "ticks of no unit": ("time,x,y\n" + format_rows("{us},{a},{b}"), XY, "|", None),
    "x is a signal": ("x,y\n" + format_rows("{a},{b}"), XY, "|", None),
    "text columns": ("id,time,x,y,note\n" + format_rows('r{n},{t},{a},{b},"ok, 1"'), XY, "|", 1000),
    "iso stamps": ("when,x,y\n" + format_rows("2024-02-29T12:00:0{s:.3f}Z,{a},{b}"), XY, "|", 1000),
    "date and clock": (
        "Date;Time;x;y\n" + format_rows("01/02/2024;12:00:0{s:.3f};{a};{b}"),
        XY,
        "|",
        1000,
    ),
    "epoch": ("timestamp,x,y\n" + format_rows("170000000{t:.3f},{a},{b}"), XY, "|", 1000),
    "no header": (format_rows("{t}\t{a}\t{b}"), COLUMNS_2_3, "|", 1000),
    "no header or time": (use_decimal_commas(format_rows("{a}\t{b}")), COLUMNS_1_2, "|", None),
    "no header, numbered": (format_rows("{n},{a},{b}"), COLUMNS_2_3, "|", None),
    "channels named error": (
        "Rig,B\nerror,Error\n" + format_rows("{a},{b}"),
        "error|Error",
        "|",
        None,
    ),
    "settings, no header": ("Rig,B\nGain,10.5\n" + format_rows("{a},{b}"), COLUMNS_1_2, "|", None),
    "gain above the header": ("Rig,B\nGain,0.1025\nx,y\n" + format_rows("{a},{b}"), XY, "|", None),
    "title, no header": ("Bearing 4\n" + format_rows("{a},{b}"), COLUMNS_1_2, "|", None),
    "rate in a comment": ("# Sample rate: 1 kHz\nx,y\n" + format_rows("{a},{b}"), XY, "|", 1000),
    "rate, no header": ("Sample Rate (kHz),1\n" + format_rows("{a},{b}"), COLUMNS_1_2, "|", 1000),
    "rate with grouping": ("Sample rate: 1,000 Hz\nx,y\n" + format_rows("{a},{b}"), XY, "|", None),
    "rate gives the unit": ("fs = 1000\ntime,x,y\n" + format_rows("{ms}.5,{a},{b}"), XY, "|", 1000),
    "rigol sequence": (
        "X,CH1,CH2,Start,Increment,\nSequence,VOLT,VOLT,-3.0e-02,1.0e-03\n"
        + format_rows("{n},{a},{b},"),
        *("CH1|CH2", "VOLT|VOLT", 1000),
    ),
    "rigol unnamed time": (
        ",CH1,CH2,\nSecond,Volt,Volt,\n" + format_rows("{t},{a},{b},"),
        *("CH1|CH2", "Volt|Volt", 1000),
    ),
    "rigol increment": (
        "CH1(V),CH2(V),t0 = -0.03s, tInc = 1e-03,\n" + format_rows("{a},{b},,"),
        *("CH1(V)|CH2(V)", "V|V", 1000),
    ),
    "tektronix two tables": (
        "Model,MSO54,,Model,MSO54\nSample Interval,1e-3,,Sample Interval,1e-3\n"
        "Vertical Units,V,,Vertical Units,A\n\nTIME,CH1,,TIME,CH2\n"
        + format_rows("{t},{a},,{t},{b}"),
        *("CH1|CH2", "V|A", 1000),
    ),
    "tektronix settings": (
        "Model,MDO3014\nHorizontal Units,S,\nSample Interval,0.001,\nRecord Length,60,\n"
        "Probe Attenuation,10,10\nVertical Units,V,A\nVertical Scale,1,2\n,,\nLabel,,\n"
        "TIME,CH1,CH2\n" + format_rows("{t},{a},{b}"),
        *("CH1|CH2", "V|A", 1000),
    ),
    "tektronix beside": (
        add_side_settings(
            ["Record Length,60", "Sample Interval,1e-3", ",", "Source,CH1", "Vertical Units,V"],
            ",",
            "@,,{t},{a},,@,,{t},{b},",
        ),
        *("CH1|CH1 (2)", "V|V", 1000),
    ),
    "tektronix beside, with units": (
        add_side_settings(
            ['"Record Length",60,"Points"', '"Sample Interval",1e-3,s', '"Trigger Time",0,s'],
            '"",,',
            "@,{t},{a},{b}",
        ),
        *("column 5|column 6", "|", 1000),
    ),
    "siglent beside": (
        "Record Length,60,,Source,CH1,CH2\nSample Interval,CH1:0.001 CH2:0.001,,Second,Volt,Volt\n"
        + add_side_settings(
            ["Vertical Unit,CH1:V CH2:V", "Horizontal Scale,0.005"], ",", "@,,{t},{a},{b}"
        ),
        *("CH1|CH2", "Volt|Volt", 1000),
    ),
    "siglent values": (
        "Record Length,Analog:60\nVertical Units,CH1:V CH2:V,,\nHorizontal Units,us\n"
        "Source,CH1,CH2\nSecond,Value,Value\n" + format_rows(" {t:.8f},{a},{b}"),
        *("CH1|CH2", "V|V", 1000),
    ),
    "keysight empty ends": (
        "x-axis,1,2\nsecond,Volt,Volt\n-2.0E-03,,\n-1.0E-03,,\n"
        + format_rows("{t:+E},{a:+E},{b:+E}")
        + "+60.0E-03,,\n",
        *("1|2", "Volt|Volt", 1000),
    ),
    "keysight without units": ("x-axis,1,2\n" + format_rows("{t},{a},{b}"), "1|2", "|", 1000),
    "keysight infiniium": (
        "Points:,60,60\nXInc:,1E-3,1E-3\nXOrg:,0,0\nYUnits:,Volt,Amp\nData:,,\n"
        + format_rows("{t},{a},{b}"),
        *(COLUMNS_2_3, "Volt|Amp", 1000),
    ),
    "lecroy": (
        "LECROYWR104Xi,50,Waveform\nSegments,1,SegmentSize,60\nSegment,TrigTime,Since\n"
        "#1,01-Jan-2024 10:00:00,0\nTime,Ampl,Ampl2\n" + format_rows("{t},{a},{b}"),
        *("Ampl|Ampl2", "|", 1000),
    ),
    "picoscope": (
        "Temps\tCanal A\tCanal B\n(us)\t(V)\t(mV)\n\n"
        + use_decimal_commas(format_rows("{us:.2f}\t{a}\t{b}")),
        *("Canal A|Canal B", "V|mV", 1000),
    ),
    "sigrok": (
        "; CSV generated by libsigrok 0.5.2\n; Channels (2/13): A0, A1\n; Samplerate: 1 kHz\n"
        "V DC,V DC\n" + format_rows("{a},{b}"),
        *("A0|A1", "V DC|V DC", 1000),
    ),
    "sigrok with time": (
        "; Channels (2/8): D0, D1\n; Samplerate: 1 kHz\nmilliseconds,logic,logic\n"
        + format_rows("{ms},{a},{b}"),
        *("D0|D1", "|", 1000),
    ),
    "sigrok without labels": (
        "; Channels (2/8): D0, D1\n; Samplerate: 1 kHz\n" + format_rows("{a},{b}"),
        *("D0|D1", "|", 1000),
    ),
    "saleae, a time column each": (
        "Time [s], x, Time [s], y\n" + format_rows("{t}, {a}, {t}, {b}"),
        *(XY, "|", 1000),
    ),
    "labview": (LVM + format_lvm_header() + format_rows("{t}\t{a}\t{b}"), XY, "g|N", 1000),
    "labview, placeholder step": (
        LVM + format_lvm_header(step="1.000000") + format_rows("{t}\t{a}\t{b}"),
        *(XY, "g|N", 1000),
    ),
    "labview segments": (
        LVM
        + (format_lvm_header() + format_rows("{t}\t{a}\t{b}", 0, 5) + "\t\n")
        + (format_lvm_header("0.005") + format_rows("{t}\t{a}\t{b}", 5)),
        *(XY, "g|N", 1000),
    ),
    "labview segments without time": (
        use_decimal_commas(
            LVM
            + (format_lvm_header() + format_rows("\t{a}\t{b}", 0, 20) + "\t\n")
            + (format_lvm_header("0.02") + format_rows("\t{a}\t{b}", 20))
        ),
        *(XY, "g|N", 1000),
    ),
    "labview, a time column each": (
        LVM
        + "Y_Unit_Label\tg\t\tN\t\nDelta_X\t0.001\t\t0.001\t\n***End_of_Header***\n"
        + ("X_Value\tx\tX_Value\ty\tComment\n" + format_rows("{t}\t{a}\t{t}\t{b}")),
        *(XY, "g|N", 1000),
    ),
    "labview, empty channel and a comment": (
        LVM
        + "X_Value\tx\tUntitled\ty\tComment\n"
        + format_rows("{t}\t{a}\t\t{b}").replace("\n", "\tload on\n", 1),
        *(XY, "|", 1000),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.usefixtures("each_parser")
def test_read_returns_signals_of_each_layout(read_text_table, name):
    text, names, units, rate_hz = LAYOUTS[name]
    recording = read_text_table(text)
    assert "|".join(recording.channels) == names
    assert "|".join(channel.unit for channel in recording.channels.values()) == units
    assert not recording.marks
    for channel, expected in zip(recording.channels.values(), (A, B), strict=True):
        assert_array_equal(channel.values, expected)
        assert channel.rate_hz == (rate_hz and pytest.approx(rate_hz, rel=1e-5))
        assert channel.stamps_s is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("size", [3, 5000])
def test_read_decodes_each_encoding(read_text_table, encoding, size):
    body = "".join(f"{n * 50};{n % 7},5\r\n" for n in range(size))
    channel = read_text_table(f"Zeit (µs);Prüfling (m/s²)\r\n{body}", encoding)["Prüfling (m/s²)"]
    assert (channel.unit, channel.rate_hz, len(channel)) == ("m/s²", 20_000, size)


@pytest.mark.parametrize("header", ["", "accel\n"])
def test_read_keeps_single_column_of_decimal_commas(read_text_table, header):
    (channel,) = read_text_table(header + use_decimal_commas(format_rows("{a}"))).channels.values()
    assert_array_equal(channel.values, A)


def test_read_splits_two_integer_columns(read_text_table):
    assert len(read_text_table("1,0\n0,1\n1,1\n0,0\n1,0\n").channels) == 2


def test_read_removes_thousands_separators(read_text_table):
    assert read_text_table("x;y\n1.234,5;1\n-2,25;2\n3;1\n")["x"].values.tolist() == [
        1234.5,
        -2.25,
        3,
    ]
    assert read_text_table('x,y\n"1,234.5",1\n-2.25,2\n3,1\n')["x"].values.tolist() == [
        1234.5,
        -2.25,
        3,
    ]


def test_read_finds_short_table_when_numeric_preamble_is_longer(read_text_table):
    text = "A,1\nB,2\nC,3\nD,4\nE,5\nTIME,CH1\n0,7\n0.5,8\n"
    assert read_text_table(text)["CH1"].values.tolist() == [7, 8]


@pytest.mark.parametrize("digits", ["{:.4f}", "{:.6f}", "{:.3e}"])
def test_read_returns_uniform_rate_when_time_is_rounded(read_text_table, digits):
    text = "time,x\n" + "".join(f"{digits.format(n / 12_000)},{n % 3}\n" for n in range(24_000))
    assert read_text_table(text)["x"].rate_hz == pytest.approx(12_000, rel=1e-4)


def test_read_marks_lost_row_when_rate_is_given(read_text_table):
    text = "time,x\n" + format_rows("{t},{a}", 0, 30) + format_rows("{t},{a}", 31)
    assert read_text_table(text)["x"].rate_hz is None
    recording = read_text_table(text, rate_hz=1000)
    assert_array_equal(recording["x"].values, np.where(np.arange(ROW_COUNT) == 30, np.nan, A))
    assert recording.marks == (("gap", 0.03, 0.031, "x"),)


def test_read_marks_gap_when_sample_numbers_skip(read_text_table):
    text = "sample,x\n" + format_rows("{n},{a}", 0, 30) + format_rows("{n},{a}", 35)
    recording = read_text_table(text, rate_hz=1000)
    assert len(recording["x"]) == ROW_COUNT
    assert [mark.kind for mark in recording.marks] == ["gap"]


def test_read_regularises_jitter_when_rate_is_given(read_text_table):
    times_s = (np.arange(2000) + np.random.default_rng(1).uniform(-0.4, 0.4, 2000)) / 1000
    text = "time,x\n" + "".join(f"{t},{n % 5}\n" for n, t in enumerate(times_s))
    assert read_text_table(text)["x"].rate_hz is None
    regularised = read_text_table(text, rate_hz=1000)
    assert (regularised["x"].rate_hz, len(regularised["x"]), regularised.marks) == (1000, 2000, ())
    with pytest.raises(InputError, match=r"uneven.*rate_hz"):
        read_text_table(text, rate_hz=1200)


def test_read_keeps_timestamps_of_nearly_uniform_event_list(read_text_table):
    times_s = np.arange(200) / 100 + 2e-4 * np.sin(np.arange(200))
    text = "Time [s],tacho\n" + "".join(f"{t},{n % 2}\n" for n, t in enumerate(times_s))
    assert_array_equal(read_text_table(text)["tacho"].stamps_s, times_s)
    with pytest.raises(InputError, match="list of transitions"):
        read_text_table(text, rate_hz=1e6)


def test_read_returns_edges_when_time_is_only_column(read_text_table):
    edges = read_text_table("Time (ms)\n1\n2.5\n3\n7\n")["Time (ms)"]
    assert isinstance(edges, Edges)
    assert_allclose(edges.times_s, [1e-3, 2.5e-3, 3e-3, 7e-3])


def test_read_gives_sparse_column_its_own_rate(read_text_table):
    lines = (f"{n / 1000},{A[n]},{B[n] if n % 10 == 0 else ''}\n" for n in range(ROW_COUNT))
    slow = read_text_table("time,x,y\n" + "".join(lines))["y"]
    assert slow.rate_hz == 100
    assert_array_equal(slow.values, B[::10])


def test_read_marks_missing_and_infinite_cells(read_text_table):
    recording = read_text_table("Time (s);A\n0;1\n1;∞\n2;-∞\n3;2\n4;\n5;NaN\n6;3\n")
    assert_array_equal(recording["A"].values, [1, np.nan, np.nan, 2, np.nan, np.nan, 3])
    assert set(recording.marks) == {("clipped", 1, 3, "A"), ("gap", 4, 6, "A")}


@pytest.mark.parametrize("template", ["{t}\t{a}\t{b}", "\t{a}\t{b}"])
def test_read_marks_gap_when_segment_time_restarts(read_text_table, template):
    recording = read_text_table(LVM + 2 * (format_lvm_header() + format_rows(template)))
    assert_array_equal(recording["x"].values, [*A, *A])
    assert recording["x"].rate_hz == 1000
    assert [(m.kind, round(m.start_s, 9)) for m in recording.marks] == 2 * [("gap", 0.06)]


def test_read_lists_skipped_columns_and_footer(read_text_table):
    text = "index,time,x,state,y\n" + format_rows("{n},{t},{a},on,") + "Mean,,0.1,,\n"
    recording = read_text_table(text)
    assert list(recording.channels) == ["x"]
    assert recording.provenance["left_out"] == [
        "state (text)",
        "line 62 onwards (footer)",
        "y (empty)",
        "index (another time column)",
    ]


def test_read_checks_rate_argument_against_time_column(read_text_table):
    assert read_text_table(format_rows("{a},{b}"), rate_hz=250)["column 1"].rate_hz == 250
    assert read_text_table(PLAIN, rate_hz=1000.2)["x"].rate_hz == 1000
    with pytest.raises(InputError, match=r"states 1000 Hz, not 2000 Hz"):
        read_text_table(PLAIN, rate_hz=2000)


def test_read_requires_rate_when_header_contradicts_time_column(read_text_table):
    text = "Sample Interval,1e-6\n" + PLAIN.replace("time", "time (s)")
    with pytest.raises(InputError, match=r"1000000 Hz.*1000 Hz.*rate_hz"):
        read_text_table(text)
    assert read_text_table(text, rate_hz=1000)["x"].rate_hz == 1000


def test_read_rejects_spectrum(read_text_table):
    text = "Horizontal Units,Hz\nSample Interval,0.001\nTIME,MATH\n" + format_rows("{t},{a}")
    with pytest.raises(InputError, match="spectrum"):
        read_text_table(text)


FIXED = "time,x\n" + format_rows("{t:.3f},{a:.5e}")
INVALID_TABLES = {
    "text": (PLAIN.replace(f",{A[40]},", ",ERR,"), "line 42, column 2: 'ERR'"),
    "early text": (PLAIN.replace(f",{A[2]},", ",ERR,"), "line 4, column 2: 'ERR'"),
    "text in the first row": (PLAIN.replace(f",{A[0]},", ",ERR,"), "line 2, column 2: 'ERR'"),
    "text for the first time": (PLAIN.replace("\n0.0,", "\nabout 0,"), "line 2, column 1"),
    "spreadsheet error": (PLAIN.replace("\n0.02,", "\n#DIV/0!,"), "line 22, column 1"),
    "text in the last row": (PLAIN.replace("\n0.059,", "\n#REF!,"), "line 61, column 1"),
    "early text in one column": ("x\n1.5\n2\nERR\n" + format_rows("{a}"), "line 4, column 1"),
    "early line of text": (PLAIN.replace("\n0.001,", "\nlost,lost,lost\n0.001,"), "line 3"),
    "spreadsheet error below the name": ("x\n#REF!\n" + format_rows("{a}"), "line 2, column 1"),
    "text in the first row, no time": (
        "x,y\nlost,0.1257\n" + format_rows("{a},{b}"),
        "line 2, col",
    ),
    "text last in the first row": ("x,y\n0.1257,lost\n" + format_rows("{a},{b}"), "line 2, col"),
    "text beside an integer": ("x;y\nlost;14\n" + format_rows("{n};{n}"), "line 2, column 1"),
    "text in the first rows": ("x,y\n" + "lost,0.1257\n" * 5 + format_rows("{a},{b}"), "line 2,"),
    "overload in every column": ("x,y\nOVLD,OVLD\n" + format_rows("{a},{b}"), "line 2, column 1"),
    "error below one name": ("Run 3\nx\nERR\n" + format_rows("{a}"), "line 3, column 1"),
    "text after one sample": ("x\n0.1257\nlost\n" + format_rows("{a}"), "line 3, column 1"),
    "text below units": ("x,y\ng,g\nlost,0.1257\n" + format_rows("{a},{b}"), "line 3, column 1"),
    "text in two columns, no header": ("lost,0.1257\n" + format_rows("{a},{b}"), "line 1, col"),
    "text around the first number": ("x\nabout 0.1257\n" + format_rows("{a}"), "line 2, column 1"),
    "text beside the first clock": (
        "when,x\n12:00:00.969,lost\n" + format_rows("12:00:0{s:.3f},{a}"),
        "line 2, column 2",
    ),
    "signal that is text": ("time,x\n" + format_rows("{t},({a})"), "no signal; left out: x (text)"),
    "one number or two": ("1,5\n2,7\n1,9\n" * 20, "'1,5' could be one number or two"),
    "ambiguous dates": (
        "t,x\n01/02/2026 10:00:00,1.5\n01/05/2026 10:00:00,2.5\n01/05/2026 11:00:00,1.5\n",
        "dates from sample 2 on could be read in several ways",
    ),
    "mixed marks": (
        "x;y\n" + use_decimal_commas(format_rows("{a};{b}")) + "1.5;2\n",
        "decimal mark is ','",
    ),
    "extra cell": (
        "time,x,y\n" + format_rows("{t},{a},{b}") * 5 + "1,2,3,4\n",
        "line 302 has 4 cells",
    ),
    "early extra cell": (
        PLAIN.replace(f",{A[9]},", f",{use_decimal_commas(str(A[9]))},"),
        "line 11 has 4",
    ),
    "missing cell between spaces": (
        format_rows("{t} {a} {b}") + "0.06 1\n" + "0.061 1 2\n",
        "line 61",
    ),
    "second table": (PLAIN + "\ntime,p,q\n" + format_rows("{t},{a},{b}"), "line 63"),
    "rate changes": (
        LVM
        + format_lvm_header()
        + format_rows("\t{a}\t{b}")
        + format_lvm_header(step="0.5")
        + format_rows("\t{a}\t{b}"),
        "rate changes at sample 61",
    ),
    "time runs backwards": (PLAIN + format_rows("{t},{a},{b}"), "backwards at sample 61"),
    "invalid timestamp in a column known by its unit": (
        "Source,x,y\nSecond,V,V\n" + format_rows("{t},{a},{b}").replace("0.03,", "0.3,"),
        "backwards at sample 32",
    ),
    "text in the first row, no header": (
        format_rows("{b},{a},{b}").replace(f",{A[0]},", ",?,"),
        "line 1",
    ),
    "truncated between cells": (PLAIN[: PLAIN.rindex(",")], "truncated"),
    "truncated after a separator": (PLAIN[: PLAIN.rindex(",") + 1], "truncated"),
    "truncated before empty cells": ("t,x,y\n" + format_rows("{t},{a},")[:-3], "truncated"),
    "one row": ("time,x\n0,1.5", "only one row"),
    "truncated in an exponent": (FIXED[:-2], "truncated"),
    "truncated before the exponent": (FIXED[:-5], "truncated"),
    "fewer rows than stated": ("Record Length,100\n" + PLAIN, "truncated: 60 of the 100"),
    "zeros from a lost write": ("time,x\n" + format_rows("{t},{a}") * 90 + "\0" * 50, "line 5402"),
    "header only": ("time,x,y\n", "no table of numbers"),
    "prose": ("Rig 3 ran well.\nWe took 4 runs\nand 12 more on\nthe 2nd day.\n", "no table"),
    "script": (
        "def f(a, b):\n    g(x, 2)\n    h(y, 2.0, z)\n    h(w, 3.0, z)\n\nf()\nf()\n",
        "no table",
    ),
    "settings only": ('machine = "engine"\nseconds = 4\nunits = 3\nseed = 1\n', "no table"),
    "manifest": (
        "file,label,rpm\na.wav,ball,1796\nb.wav,outer,1772\nc.wav,ball,1750\n",
        "manifest",
    ),
    "samples along a row": (",".join(["0.5"] * 500_000), "exceeds the limit"),
}


@pytest.mark.parametrize("name", INVALID_TABLES)
@pytest.mark.usefixtures("each_parser")
def test_read_names_cause_when_table_is_invalid(read_text_table, name):
    text, cause = INVALID_TABLES[name]
    with pytest.raises(InputError) as error:
        read_text_table(text)
    assert "export.csv: " in str(error.value)
    assert cause in str(error.value)


@given(
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    time=st.sampled_from([("s", 1), ("ms", 1e3), ("µs", 1e6)]),
    title=st.sampled_from(["", "Run 7\n", "Operator: A. N, rig 2; bay 3\n\n", "# 2024-01-02\n"]),
    units_row=st.booleans(),
    gap=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    values=st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=300),
)
def test_read_is_invariant_to_dialect(
    read_text_table, dialect, time, title, units_row, gap, encoding, values
):
    (separator, mark), (unit, scale) = dialect, time
    header = [["time", "x"], [unit, "g"]] if units_row else [[f"time({unit})", "x"]]
    body = [
        [repr(v).replace(".", mark) for v in (n * scale / 8000, x)] for n, x in enumerate(values)
    ]
    channel = read_text_table(
        title + "".join(separator.join(r) + gap for r in header + body), encoding
    )["x"]
    assert channel.rate_hz == 8000
    assert_array_equal(channel.values, values)


@pytest.mark.parametrize("name", ["Comment", "note", "Start", "fs", "dt", "Remarks"])
@pytest.mark.parametrize("sample_count", [1, 40])
def test_csv_round_trip_keeps_channel_named_like_setting(tmp_path, name, sample_count):
    channels = {"x": Sampled(A, 1000), name: Sampled(B[:sample_count], 1000)}
    write(Recording(channels), tmp_path / "run.csv")
    assert_array_equal(read(tmp_path / "run.csv")[name].values, B[:sample_count])


def test_read_keeps_header_when_first_clock_has_no_sample(read_text_table):
    recording = read_text_table("when,x\n12:00:00.969,\n" + format_rows("12:00:0{s:.3f},{a}"))
    assert_array_equal(recording["x"].values, A)
