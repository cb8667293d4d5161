import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordings import InputError, Nameplate, Recording, Sampled, write
from recordings.manifest import read_manifest, write_manifest

CLEAN = (
    "file,label,rate_hz,rpm,bpfo,load\n"
    "runs/a.txt,outer,12000,1796.5,3.585,0.5\n"
    "runs/b.txt,prüfen,12000,1772,3.585,2\n"
)
GERMAN = CLEAN.replace(",", ";").replace(".5", ",5")


@pytest.fixture(scope="module")
def load_manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manifest")
    for name, nameplate in ("engine", Nameplate(wheel="60-2", rpm=1500)), ("bare", Nameplate()):
        write(
            Recording({"x": Sampled(np.ones(4), 10)}, nameplate), directory / "runs" / f"{name}.nc"
        )
    for name in "ab":
        (directory / "runs" / f"{name}.txt").write_text("1\n5\n2\n")

    def load_manifest(text, encoding="utf-8", **defaults):
        (directory / "manifest.csv").write_bytes(text.encode(encoding))
        return read_manifest(directory / "manifest.csv", **defaults)

    load_manifest.directory = directory
    return load_manifest


def test_entry_applies_row_to_recording(load_manifest):
    entry = load_manifest(CLEAN)[0]
    recording = entry.read()
    assert (entry.label, entry.columns["load"]) == ("outer", "0.5")
    assert recording["column 1"].rate_hz == 12_000
    assert (recording.nameplate.rpm, recording.nameplate.orders.bpfo) == (1796.5, 3.585)
    with entry.stream() as source:
        assert source.nameplate == recording.nameplate
        assert len(source.read(1)["column 1"]) == 3


DIALECTS = {
    "semicolons and decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("12000", "12.000").replace("1796,5", "1.796,5"),
    "quoted thousands": CLEAN.replace("12000", '"12,000"'),
    "tabs": CLEAN.replace(",", "\t"),
    "title rows": 'File,rig 2\nA 5" hub;;\n\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\r\n,,,,,\r\n\r\n"),
    "header case and spaces": CLEAN.replace("file,label,rate_hz", " File , LABEL,Rate (Hz)"),
    "units row": CLEAN.replace("load\n", "load\n,,Hz,rpm,-,kW\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "comment": CLEAN + "# repeat b on Monday\n",
}


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_read_manifest_is_invariant_to_dialect(load_manifest, name, encoding):
    assert load_manifest(DIALECTS[name], encoding) == load_manifest(CLEAN)


def test_read_manifest_accepts_designation_stored_as_float(load_manifest):
    assert load_manifest("file,bearing\nruns/a.txt,6205.0\n")[0].nameplate == Nameplate(
        bearing=6205
    )


def test_read_manifest_resolves_dbc_against_its_directory(load_manifest):
    (entry,) = load_manifest("file,dbc\nruns/a.txt,runs\\bus.dbc\n")
    assert str(entry.nameplate.dbc) == str(load_manifest.directory / "runs" / "bus.dbc")


def test_read_manifest_accepts_backslashes(load_manifest):
    assert (
        load_manifest("file\nruns\\a.txt\n")[0].path == load_manifest.directory / "runs" / "a.txt"
    )


def test_read_manifest_fills_empty_cells_from_defaults(load_manifest):
    text = "file,rate_hz,rpm\nruns/a.txt,,\nruns/b.txt,5,600\n"
    entries = load_manifest(text, rate_hz=9, nameplate=Nameplate(rpm=100, bearing="6205"))
    assert [(e.label, e.rate_hz, e.nameplate.rpm) for e in entries] == [
        (None, 9, 100),
        (None, 5, 600),
    ]
    assert entries[1].nameplate.machine == "wheel"


def test_read_manifest_parses_engine_columns(load_manifest):
    text = "file,wheel,channel,cylinders,firing_order\nruns/a.txt,0/70/180/250,column 1,4.0,1-3-4-2"
    nameplate = load_manifest(text)[0].nameplate
    assert (nameplate.channel, nameplate.cylinders, nameplate.firing_order) == (
        ("column 1",),
        4,
        (1, 3, 4, 2),
    )


def test_entry_keeps_stored_nameplate_when_columns_are_swept(load_manifest):
    text = "file,label,unit,rpm,bearing\nruns/engine.nc,a,0,0,{}\nruns/engine.nc,a,0,900,\n"
    entries = load_manifest(text + "runs/bare.nc,a,0,900,6205\n")
    assert [entry.read().nameplate.rpm for entry in entries] == [1500, 1500, 900]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("b.txt", "c.txt"), "row 3, column file: no such file"),
        ("Title\n\n" + CLEAN.replace("1772", "fast"), "row 5, column rpm: 'fast' is not a number"),
        (CLEAN.replace("3.585,2", "-1,2"), "row 3, column bpfo: should be greater than 0"),
        (CLEAN.replace("12000", "0"), "row 2, column rate_hz"),
        (CLEAN.replace("1796.5", "1796,5"), "row 2, column 7: more cells"),
        (GERMAN.replace("1772", "1,772"), "'1,772' could be 1772 or about 1"),
        ("file,bearing\nruns/a.txt,9999\n", "row 2, column bearing"),
        ("file,label,Label\nruns/a.txt,a,b\n", "two columns are named label"),
        ('file,label\nruns/a.txt,"outer\nruns/b.txt,inner\n', "quote"),
        ("name,label\nruns/a.txt,outer\n", "`file` column"),
        ("file,label\n", "lists no files"),
    ],
)
def test_read_manifest_names_row_and_column_of_error(load_manifest, text, cause):
    with pytest.raises(InputError) as error:
        load_manifest(text)
    assert cause in str(error.value)
    assert str(error.value).count("manifest.csv") == 1


TEXT = st.text("=+-@'\",;\n\r\t #a1.ü", min_size=1, max_size=8).filter(lambda t: t == t.strip())


@given(labels=st.lists(TEXT | st.just("=HYPERLINK(A1)"), min_size=1, max_size=4))
def test_write_manifest_escapes_formulas_and_round_trips(load_manifest, labels):
    path = load_manifest.directory / "written.csv"
    rows = [{"file": "runs/a.txt", "label": label, "note": label, "gain": -1.5} for label in labels]
    write_manifest(path, rows, ["file", "label", "note", "gain", "absent"], overwrite=True)
    actual = [tuple(entry.columns.values())[1:] for entry in read_manifest(path)]
    assert actual == [(label, label, "-1.5", "") for label in labels]
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["label"][0] in "=+-@":
                float(row["label"].replace(",", "."))  # only a number may start with these


def test_write_manifest_leaves_no_file_when_interrupted(tmp_path):
    def generate_rows():
        yield {"file": "a.nc"}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_manifest(tmp_path / "manifest.csv", generate_rows(), ["file"])
    assert not list(tmp_path.iterdir())


def test_read_manifest_ignores_unknown_designation_when_orders_are_given(load_manifest):
    default = Nameplate(orders={"bpfi": 5.5})
    nameplate = load_manifest("file,bearing,bpfo\nruns/a.txt,X9,3.5\n", nameplate=default)[
        0
    ].nameplate
    assert (nameplate.bearing, nameplate.orders.bpfo, nameplate.orders.bpfi) == (None, 3.5, 5.5)
