"""The text of each reason code of the bearing diagnosis."""

from itertools import product

from diagnosis.bearing.attribution import MAX_SLIP
from diagnosis.bearing.classification import WindowResult
from diagnosis.bearing.faults import PARTS, FaultLine

_IMPACTS = "impacts repeat at order {c.order:.2f}"
_RATE = "the sample rate of {m.rate_hz:g} Hz is too low"
MESSAGES = frozendict(
    fault_detected="{part}: impacts at order {c.order:.2f} ({c.expected_order:.2f} expected) in "
    "the {c.band_hz.low_hz:.0f}–{c.band_hz.high_hz:.0f} Hz envelope of {m.channel}, "
    "{c.harmonic_count} of 8 harmonics, up to {c.snr_db:.0f} dB over the noise{sidebands}",
    no_fault_detected="no train of impacts at the fault orders ({orders})",
    intermittent=_IMPACTS + ", that of the {part}, but only near {m.start_s:.0f} s and weakly",
    borderline="the lines at the order of the {part} are too weak for a fault and too strong for "
    "a pass (score {c.score:.0f})",
    cage_modulation="the vibration is modulated at order {c.order:.2f}, that of the cage; a worn "
    "element or cage does this, but so do some healthy bearings and other shafts",
    coincident_source=_IMPACTS + ", which fits both the {part} and {source}",
    ambiguous_part=_IMPACTS + ", which fits the {part} and the {source} alike",
    speed_mismatch=_IMPACTS + ", which fits the {part} if the speed is about {implied_rpm:.0f} "
    "rpm, not {m.rpm.mean:.0f}; no shaft harmonics confirm either",
    unattributed_impacts=_IMPACTS + ", {relation}",
    speed_unknown="the speed is unknown; specify rpm or a tacho channel",
    speed_varies="the speed changes by {value:.0%}, which needs a tacho channel",
    tacho_invalid="the speed is unknown: {value}",
    tacho_incomplete="the tacho gives no speed for {value:.0%} of the time",
    too_short="too short: {value:.1f} revolutions, where 10 are needed",
    rate_too_low=_RATE
    + " for the fault lines at {m.rpm.max:.0f} rpm, which need {value:.0f} Hz or more",
    bandwidth_too_low=_RATE + " to rule a fault out: impacts excite resonances of several "
    "kilohertz, so use {value:g} Hz or more",
    mains_hum="{value:.0%} of the power of {m.channel} is mains hum; is its sensor connected?",
    outliers="{value:.2%} of the samples of {m.channel} are outliers",
    transients="rough road or other shocks fill {value:.0%} of the time, and could hide a fault",
    **dict.fromkeys(["signal_lost", "no_signal", "clipped"], "{m.channel} {value}"),
)
SOURCES = PARTS | {
    "mains": "a multiple of the mains frequency",
    "shaft": "shaft harmonic {:.2g}",
    "motor": "twice the motor's electrical frequency",
}


def format_result(result: WindowResult, lines: tuple[FaultLine, ...]) -> str:
    """Return the message for `result`; `lines` are the faults that were sought."""
    measurement, (code, value), candidate = result
    values: dict[str, object] = {"m": measurement, "c": candidate, "value": value}
    values["orders"] = ", ".join(f"{PARTS[line.kind]} {line.order:.2f}" for line in lines)
    if candidate:
        values["relation"] = _describe_harmonic(
            candidate.order, lines
        ) or f"which is no fault order ({values['orders']})" + "; the rpm may be wrong" * (
            measurement.speed_source != "tacho"
        )
    if candidate and candidate.kind and measurement.rpm:
        carrier = "cage" if candidate.kind == "ball" else "shaft"
        values |= {
            "part": PARTS[candidate.kind],
            "source": SOURCES.get(candidate.conflict, "").format(candidate.order),
            "sidebands": f", with {carrier} sidebands" * candidate.has_sidebands,
            "implied_rpm": measurement.rpm.mean * candidate.order / candidate.expected_order,
        }
    return MESSAGES[code].format_map(values)


def _describe_harmonic(order: float, lines: tuple[FaultLine, ...]) -> str:
    """Return which harmonic of a fault `order` is, or "" if it is none of the first three."""
    for harmonic, line in product((1, 2, 3), lines):
        if abs(order / line.order / harmonic - 1) < MAX_SLIP / 2:
            return f"harmonic {harmonic} of the {PARTS[line.kind]}, without a clear fundamental"
    return ""
