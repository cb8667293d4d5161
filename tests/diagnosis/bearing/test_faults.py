import numpy as np
import pytest

from diagnosis.bearing import fault_lines
from recordings import InputError, Nameplate


@pytest.mark.parametrize(
    ("name", "published"),  # Case Western Reserve University's Bearing Data Center
    [("6205", [3.5848, 5.4152, 4.7135, 0.39828]), ("6203", [3.0530, 4.9469, 3.9874, 0.3817])],
)
def test_fault_lines_match_published_orders(name, published):
    actual = [line.order for line in fault_lines(Nameplate(bearing=name))]
    np.testing.assert_allclose(actual, published, rtol=2e-4)


def test_fault_lines_give_shaft_sidebands_to_rotating_ring():
    outer, inner, ball, cage = fault_lines(Nameplate(bearing="6205", rotating_ring="outer"))
    assert (outer.sideband, inner.sideband, ball.sideband) == (1, 0, cage.order)
    assert cage.order == pytest.approx(1 - 0.39828, abs=1e-4)


def test_fault_lines_rejects_nameplate_without_orders():
    with pytest.raises(InputError, match="bearing or orders") as caught:
        fault_lines(Nameplate(orders={}))
    assert caught.value.parameters == ("bearing", "orders")
