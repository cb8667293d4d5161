"""Draw docs/images/bearing-evidence.png: a simulated wheel with a spall, on a run-up."""

from pathlib import Path

from matplotlib.figure import Figure

from diagnosis import ShaftAngle, diagnose, kurtogram, order_map
from scenarios.plots.bearing import plot_band, plot_envelope_orders, plot_kurtogram, plot_order_map
from simulator import Wheel

wheel = Wheel(rpm=300, shocks_per_s=0, seed=1)
wheel.inject(kind="outer", width_mm=0.3, depth_mm=0.1)
wheel.set(rpm=600, ramp_s=10)
recording = wheel.read(10)
verdict, vibration = diagnose(recording), recording["vibration"]
angle = ShaftAngle.from_tacho(recording["tacho"])

figure = Figure(figsize=(13, 7), layout="constrained")
panels = figure.subplot_mosaic("eee;bko")
plot_envelope_orders(verdict, panels["e"])
plot_band(verdict, panels["b"])
plot_kurtogram(kurtogram(vibration), panels["k"])
plot_order_map(order_map(vibration, angle, 120), panels["o"], unit="m/s²", range_db=80)
figure.savefig(Path(__file__).parents[1] / "images" / "bearing-evidence.png", dpi=75)
