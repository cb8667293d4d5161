"""The simulated CWRU rig beside the real recordings: the table and figure of docs/physics.md."""

import os
from pathlib import Path

import numpy as np
lazy from matplotlib.figure import Figure
lazy from scipy import signal, stats

import recordings
from benchmarks.harness import register_study
from evrig_core.units import STANDARD_GRAVITY_M_S2
from simulator import Wheel
lazy from tests.support.simulator_validation import (
    CWRU_ORDERS,
    apply_band_pass,
    compute_envelope_spectrum,
    compute_sideband_ratio,
    find_peak,
)

RATE_HZ, RPM, SPECIMEN_COUNT = 12_000, 1797, 12
FORMATS = {
    "rms, m/s²": ".2f",
    "Kurtosis": ".1f",
    "Line order": ".3f",
    "SNR": ".0f",
    "Sidebands": ".2f",
}
REAL = {
    "healthy": ("DE_normal_097.wav", 1796),
    "inner": ("DE_IR007_105.wav", 1797),
    "outer": ("DE_OR007_130.wav", 1796),
    "ball": ("DE_B007_118.wav", 1796),
}


def load_real_record(kind):
    """Return the acceleration [m/s²], taking CWRU's values to be in g, and the speed."""
    path = Path(os.environ["EVRIG_DATA"], "bearings", "cwru", REAL[kind][0])
    (channel,) = recordings.read(path).channels.values()
    resampled = signal.resample_poly(channel.values, 1, round(channel.rate_hz / RATE_HZ))
    return resampled * STANDARD_GRAVITY_M_S2, REAL[kind][1]


def simulate_record(kind, unit=None):
    wheel = Wheel({"preset": "cwru", "scatter": unit is not None}, unit=unit or 0)
    if kind != "healthy":
        wheel.inject({"kind": kind})
    return wheel.read(5)["vibration"].values, RPM


def compute_statistics(kind, values, rpm):
    """Return the band's rms and kurtosis, and the fault line's order, SNR and sidebands."""
    values = apply_band_pass(values, RATE_HZ)
    measured = [values.std(), stats.kurtosis(values, fisher=False)]
    if kind != "healthy":
        orders, spectrum = envelope = compute_envelope_spectrum(values, RATE_HZ, rpm)
        order, line_power = find_peak(*envelope, CWRU_ORDERS[kind], 0.012)
        spacing = CWRU_ORDERS["cage"] if kind == "ball" else 1
        floor = np.median(spectrum[abs(orders / order - 1) < 0.3])
        measured += [order, line_power / floor, compute_sideband_ratio(envelope, order, spacing)]
    return measured


def draw_spectrum(axes, kind, values, rpm):
    orders, spectrum = compute_envelope_spectrum(apply_band_pass(values, RATE_HZ), RATE_HZ, rpm)
    mask = (orders > 0.2) & (orders < 12)
    axes.plot(orders[mask], spectrum[mask] / np.median(spectrum[mask]), "k", linewidth=0.6)
    for order in np.arange(1, 4) * CWRU_ORDERS.get(kind, np.nan):
        axes.axvline(order, color="0.85", linewidth=5, zorder=0)
    axes.set_xlim(0, 12)


@register_study
def measure_simulated_cwru():
    """Yield the table, and write the figure to docs/images."""
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    sources = {"real": load_real_record, "simulated": simulate_record}
    for kind, row in zip(REAL, figure.subplots(4, 2, sharex=True, sharey="row"), strict=True):
        for (name, source), axes in zip(sources.items(), row, strict=True):
            measured = compute_statistics(kind, *(record := source(kind)))
            draw_spectrum(axes, kind, *record)
            axes.set_title(f"{kind}, {name}: kurtosis {measured[1]:.1f}", fontsize=10, loc="left")
            cells = zip(FORMATS.items(), measured, strict=False)
            yield {"State": kind, "Signal": name} | {h: format(x, spec) for (h, spec), x in cells}
        specimens = [
            compute_statistics(kind, *simulate_record(kind, unit)) for unit in range(SPECIMEN_COUNT)
        ]
        columns = zip(FORMATS.items(), np.transpose(specimens), strict=False)
        ranges = {h: f"{x.min():{spec}} to {x.max():{spec}}" for (h, spec), x in columns}
        yield {"State": kind, "Signal": f"{SPECIMEN_COUNT} specimens"} | ranges
    figure.supxlabel(
        "Order of shaft speed; grey bars are the fault's order and its multiples", fontsize=10
    )
    figure.supylabel("Squared-envelope spectrum over its median, 1-5 kHz", fontsize=10)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "simulated_cwru.png", dpi=90)
