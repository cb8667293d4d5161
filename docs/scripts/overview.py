"""Draw docs/images/overview.png."""

from pathlib import Path

from matplotlib.figure import Figure

from diagnosis import diagnose
from scenarios.plots import plot_envelope_orders, plot_speed_against_angle
from simulator import Engine, Wheel

figure = Figure((13, 3.8), layout="constrained")
cases = (
    (Engine(), {"kind": "misfire", "cylinder": 2}, plot_speed_against_angle),
    (Wheel(rpm=500), {"kind": "outer"}, plot_envelope_orders),
)
for (machine, fault, plot), ax in zip(cases, figure.subplots(1, 2), strict=True):
    machine.inject(fault)
    plot(verdict := diagnose(machine.read(6)), ax)
    ax.set_title(f"{verdict.sentence} (simulated)", loc="left")
figure.savefig(Path(__file__).parents[1] / "images" / "overview.png", dpi=85)
