import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnosis.dsp.edges import Crossings, EdgeDetector, find_edges
from recordings import Edges, InputError, Sampled


def generate_run_up(rate_hz=20_000, duration_s=4):
    """Return a pickup voltage whose frequency and amplitude grow eightfold on a drifting offset."""
    t = np.arange(rate_hz * duration_s) / rate_hz
    phase = 200 * t + 175 * t**2 + 0.3
    volts = (0.2 + 0.35 * t) * np.sin(2 * np.pi * phase) + 3 + 0.8 * np.sin(2 * t)
    volts += np.random.default_rng(0).normal(0, 0.005, t.size)
    return Sampled(volts.astype(np.float32), rate_hz), t, phase


def test_find_edges_follows_drift_and_run_up():
    channel, t, phase = generate_run_up()
    edges = find_edges(channel)
    teeth = np.arange(1, int(phase[-1]) + 1)
    np.testing.assert_allclose(np.interp(edges.rising_s, t, phase), teeth, atol=0.04)
    np.testing.assert_allclose(np.interp(edges.falling_s, t, phase), teeth - 0.5, atol=0.04)


@pytest.mark.parametrize("period_s", [0.013, 0.2, 0.45, 0.9])
@pytest.mark.parametrize("sign", [1, -1])
def test_find_edges_returns_one_edge_per_narrow_noisy_pulse(period_s, sign):
    t = np.arange(6 * 12_800) / 12_800
    volts = 5.0 * ((t - 0.011) % period_s < 0.001) + np.random.default_rng(1).normal(
        0, 0.05, t.size
    )
    edges = find_edges(Sampled(sign * volts, 12_800))
    leading = edges.rising_s if sign > 0 else edges.falling_s
    np.testing.assert_allclose(leading, np.arange(0.011, 6, period_s), atol=1 / 12_800)


def test_find_edges_returns_timestamps_of_logic_changes():
    timestamps_s = np.cumsum(np.random.default_rng(2).uniform(1e-6, 0.01, 6000))
    levels = np.arange(6000) // 3 % 2  # the other rows are changes of another channel
    edges = find_edges(Sampled(levels, None, stamps_s=timestamps_s))
    np.testing.assert_array_equal(edges.rising_s, timestamps_s[3::6])
    np.testing.assert_array_equal(edges.falling_s, timestamps_s[6::6])


@given(st.lists(st.floats(0, 4), max_size=12), st.booleans())
def test_edge_detector_is_independent_of_block_boundaries(cuts, has_timestamps):
    channel, t, _ = generate_run_up(rate_hz=8000)
    channel.values[9000:9500] = np.nan
    if has_timestamps:
        channel = Sampled(channel.values, None, stamps_s=t)
    detector, parts = EdgeDetector(), []
    for start_s, stop_s in zip([0, *sorted(cuts)], [*sorted(cuts), 4], strict=True):
        settled_s = detector.settled_s
        parts.append(detector.feed(channel.between(start_s, stop_s)))
        assert (np.concatenate([*parts[-1], *detector.peek_edges()]) >= settled_s).all()
    edges = Crossings.from_parts([*parts, detector.peek_edges()])
    for actual_s, expected_s in zip(edges, find_edges(channel), strict=True):
        np.testing.assert_array_equal(actual_s, expected_s)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_find_edges_skips_non_finite_samples(invalid_value):
    channel, _, _ = generate_run_up()
    expected_s = find_edges(channel).rising_s
    channel.values[20_000:70_000] = invalid_value
    edges = find_edges(channel).rising_s
    np.testing.assert_allclose(edges, expected_s[(expected_s < 1) | (expected_s > 3.5)], atol=1e-4)


def test_find_edges_ignores_noise_when_shaft_is_at_rest():
    channel, _, _ = generate_run_up(duration_s=2)
    rest = channel.values[-200:].mean() + np.random.default_rng(3).normal(0, 0.002, 100_000)
    assert find_edges(Sampled(np.append(channel.values, rest), 20_000)).rising_s[-1] < 2.001


@pytest.mark.parametrize("values", [[], [1.0], np.zeros(9000), np.full(9000, np.nan)])
def test_find_edges_returns_nothing_when_channel_is_flat(values):
    assert not any(map(len, find_edges(Sampled(np.array(values), 1000))))


def test_find_edges_passes_edges_through_and_requires_rate():
    assert find_edges(Edges([1.0, 2.0])).rising_s.tolist() == [1, 2]
    with pytest.raises(InputError, match="rate"):
        find_edges(Sampled(np.zeros(5), None))


@pytest.mark.parametrize("rpm", [150, 900, 6000])
def test_find_edges_keeps_teeth_beside_gap_overshoot(rpm):
    teeth = np.arange(200_000) / 100_000 * rpm + 20.3
    volts = np.sin(2 * np.pi * teeth) * np.where(teeth % 60 > 59, 4, 1)
    rising_s = find_edges(Sampled(volts, 100_000)).rising_s
    assert np.count_nonzero((rising_s > 0.5) & (rising_s < 1.5)) == rpm
