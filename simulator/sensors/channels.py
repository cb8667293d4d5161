"""Specifications of the channels that a machine can record."""

from typing import NamedTuple


class ChannelSpec(NamedTuple):
    """A channel and its sensor.

    Parameters
    ----------
    description : str
    unit : str, optional
        Physical unit of the samples. None for a channel of edge times.
    noise : float
        White sensor noise, rms, in `unit`.
    span : (float, float), optional
        Sensor range in `unit`. None for an internal state, which is recorded exactly.
    gain_percent, offset : float
        Variation between specimens of the gain [%] and of the offset (in `unit`), both rms.
    is_filtered : bool
        Whether the anti-aliasing filter applies. Disable it for a wrapped angle.
    rate_divisor : int
        The channel's sample rate is the machine's `rate_hz` divided by this.
    """

    description: str
    unit: str | None = None
    noise: float = 0.0
    span: tuple[float, float] | None = None
    gain_percent: float = 0.0
    offset: float = 0.0
    is_filtered: bool = True
    rate_divisor: int = 1


def define_voltage(description: str) -> ChannelSpec:
    """Return the specification of a ±10 V signal."""
    return ChannelSpec(description, "V", 0.005, (-10, 10))


def define_accelerometer(description: str) -> ChannelSpec:
    """Return the specification of a ±500 m/s² accelerometer."""
    return ChannelSpec(description, "m/s²", 0.05, (-500, 500), 3)


TACHO_CHANNELS = frozendict(
    tacho=ChannelSpec("Rising edges of the tacho"),
    tacho_voltage=define_voltage("The tacho's 5 V pulses, with a duty cycle of 25 %"),
)
