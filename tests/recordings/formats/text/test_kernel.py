"""The compiled parser and formatter, against Python's `float`, `str` and the interpreted parser."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordings import InputError, Recording, Sampled, read, write
from recordings.formats.text import writer
from recordings.formats.text.cells import LineKind
from recordings.formats.text.layout import detect_layout
from recordings.formats.text.rows import RowParser


def create_parser(line):
    return RowParser(detect_layout(9 * [line]))


@pytest.mark.parametrize("template", ["{!r}", "{:.18e}", "{:.6E}", "{:+.4f}", "{:.15g}"])
def test_kernel_rounds_as_float_does(template):
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(*(-3, 9) if "f" in template else (-200, 200), 20_000)
    cells = [template.format(value) for value in (rng.normal(size=scales.size) * scales).tolist()]
    _, (values,), kinds, _ = create_parser("1.5")._parse_with_kernel("\n".join(cells).encode())
    is_parsed = kinds == LineKind.DATA
    assert is_parsed.mean() > 0.99
    assert values[is_parsed].tolist() == np.array([*map(float, cells)])[is_parsed].tolist()


NUMBERS = st.from_regex(
    r' ?"?[-+]?[0-9]{0,21}[.,]?[0-9]{0,21}(e[-+]?[0-9]{0,3})?"? ?', fullmatch=True
)
CLOCKS = st.datetimes().flatmap(
    lambda time: st.sampled_from(["", "Z", "+05:30", "-0100", " PM"]).map(f"{time}".__add__)
)
CELLS = (
    NUMBERS
    | CLOCKS
    | st.sampled_from(
        ["", "1", "2.5", "NaN", "n/a", "9007199254740993", "12:00:01,5", '"a;b"', "\t"]
    )
)


@pytest.mark.parametrize(
    "sample", ["1.5,2.5", "1,5;2,5", "1.5 2.5", "a\t1.5", "12:00:00;2.5", ",1.5"]
)
@given(
    rows=st.lists(st.lists(CELLS | st.text(' \t",;.-e1:', max_size=4), max_size=3), max_size=8),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_kernel_agrees_with_python_on_lines_that_it_accepts(sample, rows, line_end):
    parser = create_parser(sample)
    lines = [parser._dialect.separator.join(row) for row in [*rows, [sample]]]
    _, values, kinds, _ = parser._parse_with_kernel(line_end.join(lines).encode())
    assert kinds[-1] == LineKind.DATA
    for index in np.flatnonzero(kinds != LineKind.OTHER):
        kind, expected = parser.parse_line(lines[index], 1)
        assert (kinds[index], values[:, index].tobytes()) == (kind, np.array(expected).tobytes())


def test_read_rejects_line_beyond_length_limit(read_text_table):
    with pytest.raises(InputError, match="a line exceeds the limit"):
        read_text_table("x\n" + "1.5\n" * 300_000 + "7" * 3_000_000)


@given(
    name=st.text("a=+-@'\";\t ,", min_size=1, max_size=6).filter(lambda n: n == n.strip())
    | st.just("a;=1+1")
)
def test_write_escapes_formulas_for_any_list_separator(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write(Recording({name: Sampled(np.array([1.5, 3, 2]), 10)}), path, overwrite=True)
    assert list(read(path).channels) == [name]
    for separator in ",;\t":
        cells = next(csv.reader(io.StringIO(path.read_text()), delimiter=separator))
        assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_formatter_writes_short_text_that_reads_back_exactly(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    with np.errstate(all="ignore"):
        powers = np.r_[10.0 ** np.arange(-220, 220), 2.0 ** np.arange(-700, 700)].astype(dtype)
        any_bits = np.frombuffer(rng.bytes(80_000), dtype)
        extremes = [*powers, *np.nextafter(powers, 0), *np.nextafter(powers, np.inf), limits.eps]
        extremes += [*any_bits[np.abs(np.log10(np.abs(any_bits))) < 220], -0.0, np.nan, -np.inf]
    ordinary = np.r_[rng.normal(size=9999), np.arange(1, 9999) / 12_800, np.arange(-99, 99) * 1e3]
    for values in np.array(extremes, dtype), ordinary.astype(dtype):
        cells = bytes(writer.format_compiled([values])).decode().split()
        assert np.array([*map(float, cells)], dtype).tobytes() == values.tobytes()
    assert [*map(len, cells)] == [len(str(value).removesuffix(".0")) for value in values]


def test_write_gives_same_recording_when_compiled(tmp_path, everything, assert_same, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INTERPRETED_VALUES", 0)
    monkeypatch.setattr(writer, "CHUNK_VALUES", 300)
    write(Recording(everything.channels), tmp_path / "a.csv")
    assert_same(read(tmp_path / "a.csv"), everything, header=False)
