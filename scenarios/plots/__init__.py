"""Matplotlib plots. Each function takes its data and an optional `ax`, and returns the axes."""

lazy from scenarios.plots.bearing import (
    plot_band,
    plot_envelope_orders,
    plot_envelope_spectrum,
    plot_kurtogram,
    plot_order_map,
)
lazy from scenarios.plots.condition import (
    plot_distribution,
    plot_health,
    plot_indicator_trend,
    plot_remaining_life,
)
lazy from scenarios.plots.engine import plot_contributions, plot_misfires, plot_speed_against_angle
lazy from scenarios.plots.evaluation import plot_confusion, plot_detection, plot_projection
lazy from scenarios.plots.session import plot_timeline
lazy from scenarios.plots.signal import plot_channel
lazy from scenarios.plots.spectrum import plot_spectrum
lazy from scenarios.plots.study import plot_headlines

__all__ = [
    "plot_band",
    "plot_channel",
    "plot_confusion",
    "plot_contributions",
    "plot_detection",
    "plot_distribution",
    "plot_envelope_orders",
    "plot_envelope_spectrum",
    "plot_headlines",
    "plot_health",
    "plot_indicator_trend",
    "plot_kurtogram",
    "plot_misfires",
    "plot_order_map",
    "plot_projection",
    "plot_remaining_life",
    "plot_spectrum",
    "plot_speed_against_angle",
    "plot_timeline",
]
