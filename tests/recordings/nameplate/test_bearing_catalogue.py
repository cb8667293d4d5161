import pytest

from recordings import Bearing, InputError, Nameplate

CATALOGUE = """
    [6205]
    elements = 10
    element_mm = 7
    pitch_mm = 39
    ["NU 206 E"]
    elements = 13
    element_mm = 9
    pitch_mm = 46.5
"""


@pytest.mark.parametrize(
    "name", ["6205-2RS", "6205 zz", "62052Z", "SKF 6205-2RSH/C3", "6205LLU", 6205]
)
def test_nameplate_ignores_maker_and_seal_suffixes(name):
    assert Nameplate(bearing=name).bearing == Nameplate(bearing="6205").bearing


@pytest.mark.parametrize("name", ["6205-ETN9", "62051", "16205", "6206-2RS", ""])
def test_nameplate_rejects_designation_of_another_geometry(name):
    with pytest.raises(InputError, match="no geometry is known"):
        Nameplate(bearing=name)


def test_nameplate_reads_geometry_from_catalogue(write_text_file, monkeypatch):
    path = write_text_file(CATALOGUE, "bearings.toml")
    expected = Bearing(elements=13, element_mm=9, pitch_mm=46.5)
    assert Nameplate(bearing=f"{path}:nu206e-c3").bearing == expected
    monkeypatch.setenv("EVRIG_BEARINGS", str(path))
    counts = [Nameplate(bearing=name).bearing.elements for name in ("NU206E", "6205-Z", "6203")]
    assert counts == [13, 10, 8]


def test_nameplate_names_invalid_catalogue_entry(write_text_file):
    path = write_text_file(CATALOGUE.replace("pitch_mm = 39", ""), "bearings.toml")
    with pytest.raises(InputError, match=r"bearings\.toml: 6205: pitch_mm: is required"):
        Nameplate(bearing=f"{path}:6205")
