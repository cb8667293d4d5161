import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnosis.features.orders import ORDER_FEATURES, order_features
from diagnosis.models.model import Model
from recordings import Bearing, InputError, Nameplate
from scenarios.studies.transfer import infer_geometry, train_from_nameplate
from tests.support.bearing_signals import SignalGenerator


@given(st.integers(6, 30), st.floats(0.3, 0.9), st.floats(0, 50))
def test_infer_geometry_reproduces_fault_orders(elements, fill, contact_deg):
    element_mm = 40 * fill * np.sin(np.pi / elements)
    bearing = Bearing(
        elements=elements, element_mm=element_mm, pitch_mm=40, contact_deg=contact_deg
    )
    inferred = infer_geometry(Nameplate(orders=bearing.orders()))
    assert inferred.orders().model_dump() == pytest.approx(bearing.orders().model_dump())


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"bearing": "6205"}, "rpm"), ({"orders": {"bpfo": 3}, "rpm": 900}, "bpfi")],
)
def test_train_from_nameplate_rejects_incomplete_nameplate(keys, message):
    with pytest.raises(InputError, match=message):
        train_from_nameplate(Nameplate(**keys), rate_hz=12_000)


def test_order_features_identify_defect_in_each_window():
    generator = SignalGenerator(0, rate_hz=10_000, seconds=9, rpm=900)
    features = order_features(
        generator.create_recording(generator.generate_noise() + generator.generate_defect("inner"))
    )
    assert features.shape == (2, len(ORDER_FEATURES))
    leads = features[:, [name.endswith("lead") for name in ORDER_FEATURES]]
    assert leads.argmax(axis=1).tolist() == [1, 1]


def test_train_from_nameplate_generalises_to_independent_signals(tmp_path):
    generator = SignalGenerator(2, rate_hz=10_000, seconds=2, rpm=1420, bearing="6205")
    nameplate = Nameplate(orders=generator.bearing.orders(), rpm=1420)
    train_from_nameplate(nameplate, rate_hz=10_000, seconds=2, units=5).save(tmp_path / "model")
    model = Model.load(tmp_path / "model")

    def diagnose_with_noise(values):
        return model.diagnose(generator.create_recording(generator.generate_noise() + values))

    for kind in ("outer", "inner", "ball"):
        assert diagnose_with_noise(2 * generator.generate_defect(kind)).label == kind
    without_lines = diagnose_with_noise(0)
    assert (without_lines.label, without_lines.reason_code) == ("undecided", "low_confidence")
    assert "1 without a known fault" in without_lines.reason
    assert "NaN" in diagnose_with_noise(np.nan).reason
