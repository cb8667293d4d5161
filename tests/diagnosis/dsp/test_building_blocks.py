import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from diagnosis.dsp.arrays import apply_fir_filter
from diagnosis.dsp.envelope import envelope_spectrum, kurtogram
from diagnosis.dsp.orders import order_map, order_spectrum, resample_by_angle, synchronous_average
from diagnosis.dsp.speed import ShaftAngle, tacho_speed
from recordings import Edges, InputError, Sampled
from tests.support.bearing_signals import SignalGenerator

RATE_HZ = 12_800
TIMES_S = np.arange(4 * RATE_HZ) / RATE_HZ


def compute_revolutions(times_s):
    """A run-up from 600 to 1800 rpm in 4 s."""
    return 10 * times_s + 2.5 * times_s**2


def generate_pulse_times(per_turn=1):
    return (np.sqrt(100 + 10 * np.arange(80 * per_turn) / per_turn) - 10) / 5


def generate_run_up(**amplitudes):
    turns = compute_revolutions(TIMES_S)
    values = sum(a * np.cos(2 * np.pi * order * turns) for order, a in amplitudes.values())
    return Sampled(values, RATE_HZ), ShaftAngle.from_tacho(Edges(generate_pulse_times()))


@pytest.mark.parametrize("squared", [False, True])
def test_envelope_spectrum_matches_fir_filter_and_hilbert_transform(squared):
    generator = SignalGenerator(3, rate_hz=RATE_HZ, seconds=4)
    values = generator.generate_defect("inner") + generator.generate_noise()
    taps = signal.firwin(4001, (2000, 5000), pass_zero=False, fs=RATE_HZ)
    envelope = np.abs(signal.hilbert(signal.fftconvolve(values, taps, "same"))) ** (1 + squared)
    expected = np.abs(np.fft.rfft(envelope - envelope.mean())) * 2 / values.size
    hz, actual = envelope_spectrum(values, RATE_HZ, (2000, 5000), squared=squared)
    assert hz[4000] == 1000
    np.testing.assert_allclose(actual[:4000], expected[:4000], atol=0.01 * expected.max())


def test_kurtogram_matches_kurtosis_of_filtered_bands():
    generator = SignalGenerator(1, rate_hz=RATE_HZ, seconds=4, rpm=300)
    values = 0.5 * generator.generate_defect("outer") + generator.generate_noise()
    actual = kurtogram(values, RATE_HZ)
    assert [row.size for row in actual.rows] == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    for index in (1, 2):
        band_hz = (1600 * index, 1600 * (index + 1))
        taps = signal.firwin(2001, band_hz, pass_zero=False, fs=RATE_HZ)
        real_kurtosis = stats.kurtosis(signal.fftconvolve(values, taps, "same"))
        assert actual.rows[3][index] == pytest.approx(real_kurtosis / 1.5, rel=0.1, abs=0.05)
    assert actual.band_hz.low_hz < generator.resonance_hz < actual.band_hz.high_hz


def test_kurtogram_is_0_for_noise_and_minus_1_for_tone():
    noise = kurtogram(np.random.default_rng(0).standard_normal(100_000), RATE_HZ, levels=3)
    assert np.abs(np.concatenate(noise.rows)).max() < 0.12
    assert kurtogram(np.sin(2000 * np.pi * TIMES_S), RATE_HZ).rows[0] == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: envelope_spectrum(TIMES_S, RATE_HZ, (5000, 7000)), "between 0 and 6400"),
        (lambda: envelope_spectrum(TIMES_S, RATE_HZ, (3000, 2000)), "wide"),
        (lambda: envelope_spectrum(np.full(999, np.nan), RATE_HZ), "NaN"),
        (lambda: kurtogram(np.ones((2, 999)), RATE_HZ), "1-D"),
        (lambda: kurtogram(TIMES_S, 0), "rate"),
        (lambda: tacho_speed(Edges([0.0, 1.0])), "2 pulses"),
        (lambda: tacho_speed(Edges(generate_pulse_times()), 0), "pulses_per_turn"),
        (lambda: tacho_speed(Edges(np.sort(np.random.default_rng(0).random(99)))), "irregular"),
        (lambda: order_map(*generate_run_up(a=(1, 1)), turns=500), "turns"),
        (
            lambda: order_spectrum(Sampled(TIMES_S, RATE_HZ), ShaftAngle.steady(1)),
            "whole revolution",
        ),
    ],
)
def test_building_blocks_reject_invalid_input(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_tacho_speed_tracks_run_up_from_voltage():
    volts = 2.5 + 2.5 * np.tanh(5 * np.sin(2 * np.pi * 4 * compute_revolutions(TIMES_S)))
    times_s, rpm = tacho_speed(Sampled(volts, RATE_HZ), pulses_per_turn=4)
    np.testing.assert_allclose(rpm, 600 + 300 * times_s, rtol=2e-4)


def test_tacho_speed_is_constant_when_pulse_spacing_is_uneven():
    times_s = (np.arange(240) + 0.1 * (np.arange(240) % 8 == 3)) / 80
    np.testing.assert_allclose(tacho_speed(Edges(times_s), 8)[1], 600)


@given(st.integers(3, 35), st.integers(42, 75), st.floats(0.001, 0.9), st.booleans())
def test_from_pulses_repairs_missed_spurious_and_bouncing_pulses(
    missed, spurious, position, bounce
):
    true_s = generate_pulse_times()
    extra_s = true_s[spurious] + position * (true_s[spurious + 1] - true_s[spurious])
    times_s = np.concatenate([np.delete(true_s, missed), [extra_s], true_s[39:40] + 1e-4 * bounce])
    angle = ShaftAngle.from_pulses(np.sort(times_s))
    np.testing.assert_allclose(angle.turns_at(true_s), np.arange(80), atol=0.11)


@given(st.lists(st.floats(0.8, 1.25), min_size=3, max_size=40))
def test_shaft_angle_interpolates_knots_monotonically(changes):
    times_s = np.cumsum(np.cumprod(changes))
    angle = ShaftAngle(times_s, np.arange(times_s.size, dtype=float))
    assert (np.diff(angle.turns_at(np.linspace(-1, times_s[-1] + 1, 999))) > 0).all()
    np.testing.assert_allclose(angle.time_at(angle.turns), times_s)


def test_resample_by_angle_removes_orders_above_nyquist():
    rows = resample_by_angle(
        *generate_run_up(kept=(7, 1.0), too_high=(57, 1.0)), samples_per_turn=64
    )
    assert len(rows) in (79, 80)
    expected = np.cos(2 * np.pi * 7 * np.arange(64) / 64)
    assert np.abs(rows[2:-2] - expected).max() < 0.005


def test_order_spectra_give_amplitudes_during_run_up():
    channel, angle = generate_run_up(a=(3, 2.0), b=(11, 0.5))
    orders, amplitudes = order_spectrum(channel, angle, highest_order=20)
    np.testing.assert_allclose(np.interp([3, 7, 11], orders, amplitudes), [2, 0, 0.5], atol=0.005)
    actual = order_map(*generate_run_up(a=(3.06, 2.0)), highest_order=20)
    np.testing.assert_allclose(actual.rpm, 600 + 300 * actual.times_s, rtol=1e-3)
    np.testing.assert_allclose(actual.track(3.06), 2, rtol=0.01)


def test_synchronous_average_separates_shaft_harmonics():
    average, residual = synchronous_average(
        *generate_run_up(shaft=(2, 1.0), bearing=(3.585, 0.7)), 128
    )
    np.testing.assert_allclose(average, np.cos(4 * np.pi * np.arange(128) / 128), atol=0.02)
    assert residual.std() == pytest.approx(0.7 / np.sqrt(2), rel=0.01)


def test_envelope_spectrum_and_kurtogram_take_rate_from_channel():
    values = SignalGenerator(1, rate_hz=RATE_HZ, seconds=1, rpm=1500).generate_faulty_signal(
        "outer"
    )
    channel = Sampled(values, RATE_HZ)
    assert kurtogram(channel).band_hz == kurtogram(values, RATE_HZ).band_hz
    np.testing.assert_array_equal(envelope_spectrum(channel), envelope_spectrum(values, RATE_HZ))
    with pytest.raises(InputError, match="rate_hz"):
        kurtogram(values)


def test_order_functions_and_tacho_speed_take_arrays():
    channel, angle = generate_run_up(a=(3, 1.0))
    for function in (resample_by_angle, order_spectrum, order_map, synchronous_average):
        actual = function(channel.values, angle, rate_hz=RATE_HZ)
        np.testing.assert_array_equal(actual[-1], function(channel, angle)[-1])
        with pytest.raises(InputError, match="rate_hz"):
            function(channel.values, angle)
    volts = np.sin(2 * np.pi * compute_revolutions(TIMES_S))
    for times_s, rpm in (tacho_speed(generate_pulse_times()), tacho_speed(volts, rate_hz=RATE_HZ)):
        np.testing.assert_allclose(rpm[1:-1], 600 + 300 * times_s[1:-1], rtol=2e-4)


@given(st.integers(1, 700), st.integers(0, 150), st.integers(1, 9))
def test_apply_fir_filter_matches_convolution(count, half_width, decimation):
    random = np.random.default_rng(count)
    values, taps = random.standard_normal(count + 2 * half_width), np.hanning(2 * half_width + 1)
    expected = np.convolve(values, taps, "valid")[::decimation]
    np.testing.assert_allclose(apply_fir_filter(values, taps, decimation), expected, atol=1e-9)
