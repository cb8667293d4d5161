"""Draw docs/images/misfire.png."""

from pathlib import Path

from matplotlib.figure import Figure

from diagnosis.monitor import diagnose
from scenarios.plots.engine import plot_contributions, plot_misfires, plot_speed_against_angle
from simulator import Engine

engine = Engine(rpm=2000, channels=Engine.WIRED)
engine.inject(kind="misfire", cylinder=3, start_s=1.5)
verdict = diagnose(engine.read(4))
figure = Figure((8, 7), layout="constrained")
plots = plot_speed_against_angle, plot_contributions, plot_misfires
for plot, ax in zip(plots, figure.subplots(3), strict=True):
    plot(verdict, ax)
figure.savefig(Path(__file__).parents[1] / "images" / "misfire.png", dpi=80)
