"""The spellings of physical units, and their factors to SI."""

import math

RAD_S_PER_RPM = math.tau / 60
STANDARD_GRAVITY_M_S2 = 9.80665
ACCELERATION, VOLTAGE = "m/s²", "V"

_CONVERSIONS = frozendict(
    {
        length + suffix: (ACCELERATION, metres)
        for length, metres in {"m": 1.0, "mm": 1e-3, "in": 0.0254}.items()
        for suffix in ("/s²", "/s2", "/s^2", "/s**2", "/s/s", "s-2")
    }
    | dict.fromkeys(["g", "gn"], (ACCELERATION, STANDARD_GRAVITY_M_S2))
    | dict.fromkeys(["v", "volt", "volts"], (VOLTAGE, 1.0))
    | {"mg": (ACCELERATION, 9.80665e-3), "mv": (VOLTAGE, 1e-3)}
)


def get_si_conversion(unit: str) -> tuple[str, float]:
    """Return the SI unit for `unit` and the factor to it. An unknown unit converts to itself.

    >>> get_si_conversion("in / s^2"), get_si_conversion("Pa")
    (('m/s²', 0.0254), ('Pa', 1.0))
    """
    return _CONVERSIONS.get(unit.lower().replace(" ", ""), (unit, 1.0))


def get_volts_per_unit(unit: str) -> float | None:
    """Return the factor from `unit` to volts, or None if it is not a voltage. Empty means volts."""
    si_unit, factor = get_si_conversion(unit or VOLTAGE)
    return factor if si_unit == VOLTAGE else None
