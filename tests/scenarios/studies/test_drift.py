import numpy as np

from diagnosis.estimators.cp import cp_decompose
from scenarios.studies import drift
from scenarios.studies.tables import ResultCells


def create_tensors(phases_deg):
    """Return unit-norm tensors of a half-order sinusoid, whose last point is at 720°."""
    angles_rad = np.radians(np.linspace(0, 720, 73) - np.asarray(phases_deg)[:, None]) / 2
    return np.sin(angles_rad)[:, None, :, None].repeat(3, axis=3) / np.sqrt(108)


def test_shift_phase_matches_shifted_tensors():
    shifted = drift._shift_phase(cp_decompose(create_tensors([0, 50])), np.array([180, 20]))
    np.testing.assert_allclose(shifted.tensors(), create_tensors([180, 70]), atol=1e-5)


def test_score_drift_degrades_frozen_model_only_under_phase_drift():
    states = np.arange(4).repeat(16)
    cells = ResultCells(drift.score_drift(cp_decompose(create_tensors(180 * states)), states, 0))

    def get_final_accuracy(kind, method):
        return cells.get_mean(drift.ACCURACY.format(kind), method, "last third")

    assert get_final_accuracy("speed", "frozen") == 100
    assert get_final_accuracy("speed and phase", "frozen") == 0
    assert get_final_accuracy("speed and phase", "online, as evrig update") == 100
    size_table = drift.SIZE.format("speed and phase")
    assert cells.get_mean(size_table, "online, as evrig update", "last third") <= len(states)
