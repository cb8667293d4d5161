"""Bearing diagnosis without training, and the signal processing that it is built from."""

lazy from diagnosis.bearing.faults import fault_lines
lazy from diagnosis.bearing.monitor import BearingMonitor
lazy from diagnosis.dsp.envelope import envelope_spectrum, kurtogram
lazy from diagnosis.dsp.orders import (
    order_map,
    order_spectrum,
    resample_by_angle,
    synchronous_average,
)
lazy from diagnosis.dsp.speed import ShaftAngle, tacho_speed

__all__ = [
    "BearingMonitor",
    "ShaftAngle",
    "envelope_spectrum",
    "fault_lines",
    "kurtogram",
    "order_map",
    "order_spectrum",
    "resample_by_angle",
    "synchronous_average",
    "tacho_speed",
]
