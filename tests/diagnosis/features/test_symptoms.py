import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from diagnosis.features.symptoms import band_pass, symptom_parameters
from recordings import InputError, Sampled
from tests.support.symptoms import compute_reference_symptoms


@pytest.mark.parametrize("size", [8192, 1001])
def test_symptom_parameters_match_scipy(size):
    windows = 3 * np.random.default_rng(0).standard_t(4, (20, size)) + 0.5
    expected = [compute_reference_symptoms(window, 12_800) for window in windows]
    np.testing.assert_allclose(symptom_parameters(windows, 12_800), expected, rtol=1e-10)


def test_symptom_parameters_match_discrete_distribution_when_gain_free():
    window = np.random.default_rng(1).normal(size=256).cumsum()
    _, power = signal.periodogram(window, 1, "boxcar", detrend=False, scaling="spectrum")
    shape = stats.rv_discrete(values=(np.arange(129), power / power.sum())).stats(moments="sk")
    actual = symptom_parameters([window], 1000, gain_free=True)[0, 4:6]
    np.testing.assert_allclose(actual, np.add(shape, [0, 3]))


@given(st.floats(1e-6, 1e6), st.integers(16, 300))
def test_symptom_parameters_scale_with_powers_of_gain(gain, size):
    window = np.random.default_rng(size).normal(size=(1, size))
    plain, scaled = (symptom_parameters(g * window, 1) for g in (1, gain))
    powers = np.array([1, 1, 0, 0, -1, -2, 2, 2])
    np.testing.assert_allclose(scaled / gain**powers, plain, rtol=1e-8, atol=1e-10)
    assert plain[0, 6] == pytest.approx(plain[0, 0] ** 2)


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_symptom_parameters_have_zero_moments_when_signal_is_constant(level):
    actual = symptom_parameters(np.full((1, 999), level), 1000)[0]
    np.testing.assert_array_equal(actual[1:6], 0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_symptom_parameters_name_non_finite_window(value):
    windows = np.ones((3, 64), dtype=np.float32)
    windows[2, 5] = value
    with pytest.raises(InputError, match="window 2"):
        symptom_parameters(windows, 1000)


@pytest.mark.parametrize(
    ("frequency_hz", "gain"), [(200, 0), (1000, 0.5), (2500, 1), (5000, 0.5), (6200, 0)]
)
def test_band_pass_has_butterworth_gain(frequency_hz, gain):
    tone = np.sin(2 * np.pi * frequency_hz * np.arange(4000) / 12_800)
    np.testing.assert_allclose(band_pass(tone, 12_800)[500:-500], gain * tone[500:-500], atol=1e-3)


def test_symptom_functions_take_rate_from_channel():
    values = np.random.default_rng(0).normal(size=999)
    channel = Sampled(values, 12_800)
    np.testing.assert_array_equal(band_pass(channel), band_pass(values, 12_800))
    np.testing.assert_array_equal(symptom_parameters(channel), symptom_parameters([values], 12_800))
    with pytest.raises(InputError, match="rate_hz"):
        band_pass(values)
