import pickle
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants, ndimage

from evrig_core import filesystem, registry
from evrig_core.errors import InputError, add_error_context, format_suggestion
from evrig_core.intervals import find_true_runs
from evrig_core.units import get_si_conversion
from recordings import Nameplate


@given(st.lists(st.booleans(), min_size=1))
def test_find_true_runs_matches_scipy(mask):
    slices = ndimage.find_objects(ndimage.label(mask)[0])
    assert find_true_runs(np.array(mask)).tolist() == [[s.start, s.stop] for (s,) in slices]


@pytest.mark.parametrize(
    ("unit", "factor"), [("G", constants.g), ("mg", constants.g / 1e3), ("in/s²", constants.inch)]
)
def test_get_si_conversion_matches_scipy_constants(unit, factor):
    assert get_si_conversion(unit) == ("m/s²", pytest.approx(factor))


def test_add_error_context_names_file_once_and_keeps_attributes():
    with (
        pytest.raises(InputError) as raised,
        add_error_context("row 2"),
        add_error_context(Path("a.csv")),
    ):
        raise InputError("no rate", path="./a.csv", parameters=["rate_hz"])
    error = pickle.loads(pickle.dumps(raised.value))
    assert (str(error), error.parameters) == ("row 2: ./a.csv: no rate", ("rate_hz",))


def test_settings_constructor_raises_input_error_with_key_path():
    with pytest.raises(InputError, match="rpm: should be greater than 0, got -1"):
        Nameplate(rpm=-1)
    with pytest.raises(InputError) as raised:
        Nameplate(orders={"bpfo": 0})
    assert raised.value.key == "orders.bpfo"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("prefix_length", [0, 300_000])
def test_read_text_decodes_common_encodings(tmp_path, encoding, prefix_length):
    text = "# 1\n" * (prefix_length // 4) + 'unit = "m/s²"  # Prüfstand, 20 °C\n'
    (path := tmp_path / "a.toml").write_bytes(text.encode(encoding))
    assert filesystem.read_text(path) == text


@pytest.mark.parametrize("denial_count", [2, 99])
def test_write_atomically_keeps_result_when_target_is_open(tmp_path, monkeypatch, denial_count):
    (target := tmp_path / "a.html").write_text("old")
    replace_path, denials = Path.replace, iter(range(denial_count))

    def replace_unless_open(source, destination):
        if destination == target and next(denials, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace_path(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(filesystem, "REPLACE_DELAYS_S", (0, 0, 0))
    result_path = target
    try:
        with filesystem.write_atomically(target, overwrite=True) as path:
            path.write_text("new")
    except InputError as error:
        result_path = Path(str(error).partition("the result is in ")[2])
    assert result_path.read_text() == "new"
    assert (result_path == target) == (denial_count == 2)


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (["math:pi"], "pumb", "did you mean 'pump'"),
        (["absent:x"], "pump", "cannot load the machine 'pump' from absent:x"),
        (["math:pi", "math:e"], "pump", "registered as both math:pi and math:e"),
        ([], "pump", "pip install"),
    ],
)
def test_registry_load_names_cause_of_failure(monkeypatch, values, name, message):
    entries = metadata.EntryPoints(metadata.EntryPoint("pump", value, "group") for value in values)
    monkeypatch.setattr(registry, "_scan_entry_points", lambda: entries)
    with pytest.raises(InputError, match=message):
        registry.Registry("group", "machine").load(name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("torque_nm", None),
        ("stator_n_m", None),
        ("depth_mm", None),
        ("max_rpm", "rpm"),
        ("rmp", "rpm"),
        ("widht_mm", "width_mm"),
        ("width", "width_mm"),
        ("width_um", "width_mm"),
        ("widthmm", "width_mm"),
        ("Rotor_N_M", "rotor_n_m"),
    ],
)
def test_format_suggestion_offers_only_same_quantity(name, expected):
    text = format_suggestion(name, ["rotor_n_m", "width_mm", "rpm", "max_rms"])
    assert text == (
        f"did you mean {expected!r}?"
        if expected
        else "choose from rotor_n_m, width_mm, rpm, max_rms"
    )
