"""UFF files that pyuff writes."""

import pytest
import pyuff
from numpy.testing import assert_allclose

from recordings import (
    InputError,
    read,
)
from tests.support.files import T, X, Y, get_left_out, get_rates


def create_uff_function(values, node, *, kind=1, axis=17, binary=0):
    return pyuff.prepare_58(
        **{"binary": binary, "func_type": kind, "id1": "Run 1", "data": values, "x": T},
        **{"rsp_node": node, "rsp_dir": 3, "ref_node": 0, "ref_dir": 0, "abscissa_spacing": 1},
        **{"abscissa_spec_data_type": axis, "ordinate_spec_data_type": 12},
        **{"orddenom_spec_data_type": 0, "ordinate_axis_units_lab": "g"},
    )


@pytest.mark.parametrize("binary", [0, 1])
def test_uff_reads_time_histories_and_skips_spectra(tmp_path, binary):
    spectrum = create_uff_function(X, 3, kind=9, axis=18)
    histories = [create_uff_function(X, 1, binary=binary), create_uff_function(Y, 2, binary=binary)]
    file = pyuff.UFF(str(path := tmp_path / "a.uff"))
    file.write_datasets([spectrum, *histories], mode="overwrite")
    recording = read(path)
    assert get_rates(recording) == {"Run 1 1+Z": 200, "Run 1 2+Z": 200}
    assert "spectrum" in get_left_out(recording)["Run 1"]
    assert_allclose(recording["Run 1 2+Z"].values, Y, rtol=1e-10)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read(path)
    file.write_datasets([spectrum], mode="overwrite")
    with pytest.raises(InputError, match="no time history"):
        read(path)


def test_uff_signature_excludes_integer_column(tmp_path):
    (tmp_path / "a.txt").write_text("    -1\n    58\n    12\n    -1\n")
    assert read(tmp_path / "a.txt")["column 1"].values.tolist() == [-1, 58, 12, -1]
