from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from diagnosis.dsp.envelope import kurtogram
from diagnosis.dsp.orders import order_map
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.monitor import diagnose
from diagnosis.verdict import Verdict
from recordings import InputError
from scenarios.plots.bearing import plot_band, plot_envelope_orders, plot_kurtogram, plot_order_map
from tests.support.bearing_signals import SignalGenerator


def render_plot(plot, data):
    ax = plot(data, Figure().subplots())
    ax.figure.draw_without_rendering()
    return ax


def get_cursors(ax):
    """Return the ascending orders of each fault's cursors."""
    return [np.sort([line[0, 0] for line in each.get_segments()]) for each in ax.collections]


@pytest.fixture
def generator():
    return SignalGenerator(0, rate_hz=12_000, seconds=3, rpm=1420, bearing="6205", ramp=0.3)


def test_plot_envelope_orders_marks_peak_and_escapes_channel_name(generator):
    recording = generator.create_recording(
        generator.generate_noise() + generator.generate_defect("inner"), tacho=True
    )
    channels = {r"$\bad{$": recording["vibration"], "tacho": recording["tacho"]}
    verdict = diagnose(replace(recording, channels=channels))
    ax = render_plot(plot_envelope_orders, verdict)
    orders, snr_db = ax.lines[0].get_data()
    inner_cursors = get_cursors(ax)[1]
    assert np.abs(inner_cursors - orders[snr_db.argmax()]).min() < 0.02
    assert inner_cursors[:5] - inner_cursors[2] == pytest.approx([-2, -1, 0, 1, 2])
    hz, density = render_plot(plot_band, verdict).lines[0].get_data()
    assert density.sum() * (hz[1] - hz[0]) == pytest.approx(2, rel=0.05)  # the signal's variance


def test_plot_envelope_orders_marks_all_fault_orders_when_healthy(generator):
    ax = render_plot(
        plot_envelope_orders,
        diagnose(generator.create_recording(generator.generate_noise(), tacho=True)),
    )
    assert "orders sought" in ax.get_title("left")
    for cursors, order in zip(get_cursors(ax), [3.585, 5.415, 4.713, 0.398, 1], strict=True):
        assert np.abs(cursors - order).min() < 1e-3


def test_plot_band_rejects_verdict_without_spectra():
    with pytest.raises(InputError, match="too short"):
        render_plot(plot_band, Verdict("undecided", reason="too short"))


def test_plot_order_map_uses_speed_axis_when_speed_is_monotonic(generator):
    recording = generator.create_recording(generator.generate_noise(), tacho=True)
    channel, angle = recording["vibration"], ShaftAngle.from_tacho(recording["tacho"])
    assert render_plot(plot_order_map, order_map(channel, angle)).get_ylabel() == "Speed [rpm]"
    steady = order_map(channel, ShaftAngle.steady(900))
    assert render_plot(plot_order_map, steady).get_ylabel() == "Time [s]"
    assert render_plot(plot_kurtogram, kurtogram(channel.values, 12_000)).get_xlim() == (0, 6000)
