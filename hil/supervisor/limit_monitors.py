"""Limit checks over consecutive blocks. A quantity that cannot be measured violates its limit."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from evrig_core.errors import InputError, format_suggestion
from evrig_core.units import ACCELERATION, RAD_S_PER_RPM, get_si_conversion
from hil.acquisition import shift_block
from hil.limits import Limit, breach
from hil.supervisor.speed import SpeedMeter, SpeedReading
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.nameplate.engine import parse_tooth_angles_deg
from recordings.recording import Recording

SPEED = "rpm"
RPM_PER_UNIT = frozendict({"rpm": 1.0, "1/min": 1.0, "r/min": 1.0, "rad/s": 1 / RAD_S_PER_RPM})

# Defaults that `max_unmeasured_s` replaces.
SAMPLE_TIMEOUT_S = 2.0  # two periods of a 1 Hz bus signal
START_TIMEOUT_S = 2.0  # for a drive to start turning
PULSE_TIMEOUT_S = 0.25
DEVIATION_TIMEOUT_S = 3.0
BEYOND_LIMIT_TIMEOUT_S = 1.0

EDGE_DELAY_S = 1e-3  # an edge between two blocks is found only with the second
MAX_MISSED_PULSE_COUNT = 6  # a slow tacho also gets the time of so many pulses
START_PULSE_COUNT = START_REVOLUTION_COUNT = 4  # and of so many, added, for its first reading
MAX_SPEED_DEVIATION = 0.15  # from the set-point; a misfire at idle gives 0.06, motor slip 0.05
MIN_DEVIATION_CHANGE = 0.03  # a deviation that changes so much is a machine still accelerating


class BlockContext(NamedTuple):
    """The time 0 of the run on a block's clock (inf while settling), and the speed set-point."""

    origin_s: float
    commanded_rpm: float | None


class LimitMonitor:
    """Check one sampled channel. A positive `min` applies while settling once it has been met."""

    def __init__(self, name: str, limit: Limit) -> None:
        self.name, self.channel_name, self.limit = name, name, limit
        self._measured_s, self._is_confirmed = 0.0, False
        self._has_met_minimum = limit.min is None or limit.min <= 0

    def find_violation(self, block: Recording, context: BlockContext) -> str | None:
        """Process the next block, and describe how it violates the limit."""
        sampled = [name for name, other in block.channels.items() if isinstance(other, Sampled)]
        _check_channel_name(self.name, sampled)
        channel = block[self.name]
        assert isinstance(channel, Sampled)
        if violation := self._compare_values(channel, block, context):
            return violation
        if _has_gap(block, self.name):
            return self._describe_failure("samples were lost", block, context)
        if _is_clipped(block, self.name, channel, self.limit):
            return self._describe_failure("the input clips", block, context)
        is_acceleration = get_si_conversion(channel.unit)[0] == ACCELERATION
        if not len(channel):
            reason = "no samples arrive"
        elif is_acceleration and context.commanded_rpm and not np.ptp(channel.values):
            reason = "the signal is constant although the machine is driven"
        else:
            self._measured_s, self._is_confirmed = block.stop_s, True
            return None
        if block.stop_s - self._measured_s > (self.limit.max_unmeasured_s or SAMPLE_TIMEOUT_S):
            return self._describe_failure(reason, block, context)
        return None

    def find_final_violation(self) -> str | None:
        """Describe why the whole run is no evidence that the limit held."""
        return None if self._is_confirmed else f"{self.name} was never measured, so its limit fails"

    def _compare_values(
        self, channel: Sampled, block: Recording, context: BlockContext
    ) -> str | None:
        limit, is_settling = self.limit, math.isinf(context.origin_s)
        if is_settling and not self._has_met_minimum:
            self._has_met_minimum = bool(len(channel) and channel.values.min() >= (limit.min or 0))
            limit = limit.model_copy(update={"min": None})
        values = Recording({self.name: channel}, span_s=(block.start_s, block.stop_s))
        if is_settling:
            violation = breach({self.name: limit}, values)
            return violation and f"{violation}, while settling"
        return breach({self.name: limit}, shift_block(values, -context.origin_s))

    def _describe_failure(self, reason: str, block: Recording, context: BlockContext) -> str:
        time_s = block.stop_s - context.origin_s
        when = "while settling" if math.isinf(time_s) else f"at {time_s:.3f} s"
        return f"{self.name} cannot be measured {when}, so its limit fails: {reason}"


class SpeedMonitor(LimitMonitor):
    """Check the shaft speed, and check its sensor against the speed set-point."""

    def __init__(self, limit: Limit, nameplate: Nameplate) -> None:
        super().__init__(SPEED, limit)
        self.channel_name, pulse_angles_deg = _select_speed_sensor(nameplate)
        self._meter = SpeedMeter(pulse_angles_deg)
        self._nameplate = nameplate
        self._rpm: float | None = None  # None until the shaft is seen turning
        self._unmeasured_s = self._due_pulse_count = 0.0  # since the last reading, while driven
        self._deviation: tuple[float, float] | None = None  # its value, and since when
        self._has_pulses, self._reason = True, "the run ended too early"

    def find_violation(self, block: Recording, context: BlockContext) -> str | None:
        if not self.channel_name:
            candidates = block.channels.keys() - {self._nameplate.cam}
            if len(candidates) != 1:
                raise InputError("limits.rpm: the nameplate's channel must name the speed sensor")
            (self.channel_name,) = candidates
        if _has_gap(block, self.channel_name) and not self.limit.max_unmeasured_s:
            return self._describe_failure(
                f"samples of {self.channel_name} were lost", block, context
            )
        if reading := self._read_sensor(block):
            self._rpm, self._due_pulse_count = reading.rpm, 0.0
            self._unmeasured_s = block.stop_s - reading.time_s
            speed = Sampled(np.array([reading.rpm]), 1.0, SPEED, reading.time_s)
            if self.limit.allows_value(reading.rpm):
                self._has_met_minimum = True
            elif violation := self._compare_values(speed, block, context):
                return violation
            has_failed = self._has_steady_deviation(reading, context.commanded_rpm)
        else:
            has_failed = self._is_overdue(block.seconds, context.commanded_rpm)
        return self._describe_failure(self._reason, block, context) if has_failed else None

    def find_final_violation(self) -> str | None:
        if self._is_confirmed:
            return None
        return f"{self.name} was not confirmed, so its limit fails: {self._reason}"

    def _read_sensor(self, block: Recording) -> SpeedReading | None:
        """Return the reading that `block` gives, or else set `_reason`."""
        channel = block[name := self.channel_name]
        if isinstance(channel, Sampled) and (factor := RPM_PER_UNIT.get(channel.unit.lower())):
            self._has_pulses, self._reason = False, f"{name} gives no samples, or clips"
            values = channel.values[np.isfinite(channel.values)]
            if not values.size or _is_clipped(block, name, channel, Limit(max_rms=1)):
                return None
            return SpeedReading(factor * float(np.median(np.abs(values))), block.stop_s)
        reading = self._meter.measure_speed(channel, block.stop_s)
        self._reason = f"{name} {self._meter.failure_reason}"
        return reading if reading and reading.time_s > block.start_s - EDGE_DELAY_S else None

    def _is_overdue(self, duration_s: float, commanded_rpm: float | None) -> bool:
        """Return whether a turning shaft would have given a reading since the last one."""
        if commanded_rpm == 0:  # standstill gives no pulses
            self._rpm = None
            return False
        pulse_count = self._meter.pulse_count
        if self._rpm is None:
            self._is_confirmed = False
            expected_rpm = commanded_rpm or self._nameplate.rpm or math.inf
            timeout_s = START_TIMEOUT_S
            max_count = START_PULSE_COUNT + START_REVOLUTION_COUNT * pulse_count
        else:
            is_beyond = self._is_beyond_limit(commanded_rpm)
            expected_rpm = (max if is_beyond else min)(self._rpm, commanded_rpm or self._rpm)
            timeout_s, max_count = PULSE_TIMEOUT_S, MAX_MISSED_PULSE_COUNT
        self._unmeasured_s += duration_s
        self._due_pulse_count += expected_rpm / 60 * pulse_count * duration_s
        if not self._has_pulses:
            timeout_s, max_count = SAMPLE_TIMEOUT_S, -1
        is_late = self._unmeasured_s > (self.limit.max_unmeasured_s or timeout_s)
        return is_late and self._due_pulse_count > max_count

    def _is_beyond_limit(self, rpm: float | None) -> bool:
        return bool(rpm and not self.limit.allows_value(rpm))

    def _has_steady_deviation(self, reading: SpeedReading, commanded_rpm: float | None) -> bool:
        """Return whether a lasting deviation from the set-point could hide a violation."""
        deviation = reading.rpm / commanded_rpm - 1 if commanded_rpm else 0.0
        max_deviation = MAX_SPEED_DEVIATION if self.limit.min else math.inf  # reading high is safe
        if is_beyond := self._is_beyond_limit(commanded_rpm):
            self._is_confirmed = False
        elif -MAX_SPEED_DEVIATION <= deviation <= max_deviation:
            self._is_confirmed, self._deviation = True, None
            return False
        if not self._deviation or abs(deviation - self._deviation[0]) > MIN_DEVIATION_CHANGE:
            self._deviation = deviation, reading.time_s
        self._reason = (
            f"{self.channel_name} gives {reading.rpm:.0f} rpm at a set-point of "
            f"{commanded_rpm:.0f} rpm; check the nameplate, the sensor and the drive"
        )
        timeout_s = BEYOND_LIMIT_TIMEOUT_S if is_beyond else DEVIATION_TIMEOUT_S
        return reading.time_s - self._deviation[1] > (self.limit.max_unmeasured_s or timeout_s)


def find_first_violation(
    monitors: Sequence[LimitMonitor], block: Recording, context: BlockContext
) -> str | None:
    """Pass `block` to each of `monitors`, until one describes a violation."""
    violations = (monitor.find_violation(block, context) for monitor in monitors)
    return next(filter(None, violations), None)


def _select_speed_sensor(nameplate: Nameplate) -> tuple[str, Sequence[float]]:
    """Return the speed sensor's channel, or "" if it is not named, and its pulse angles [°]."""
    first_channel = next(iter(nameplate.channel), "")
    if "locations" in nameplate.model_fields_set:
        message = "a vehicle has several shafts; limit a channel of speed by its name instead"
        raise InputError(f"limits.rpm: {message}")
    if nameplate.generator_pole_pairs:  # `channel` then names phase currents, even with `wheel`
        name, count = first_channel, nameplate.generator_pole_pairs
    elif nameplate.wheel:
        return first_channel, parse_tooth_angles_deg(nameplate.wheel)
    elif nameplate.tacho:
        name, count = nameplate.tacho, nameplate.pulses_per_turn
    else:
        message = "the nameplate has no wheel, tacho or generator_pole_pairs to measure it by"
        raise InputError(f"limits.rpm: {message}")
    return name, [360 * index / count for index in range(count)]


def create_limit_monitor(
    name: str, limit: Limit, nameplate: Nameplate, channel_names: Collection[str] | None
) -> LimitMonitor:
    """Return the monitor of one limit; raise InputError if it could never be measured."""
    if name == SPEED and name not in (channel_names or ()):
        return SpeedMonitor(limit, nameplate)
    _check_channel_name(name, channel_names or [name])
    return LimitMonitor(name, limit)


def _check_channel_name(name: str, channel_names: Collection[str]) -> None:
    if name not in channel_names:
        suggestion = format_suggestion(name, [SPEED, *channel_names])
        raise InputError(f"limits.{name}: no sampled channel has that name; {suggestion}")


def _has_gap(block: Recording, name: str) -> bool:
    if isinstance(channel := block[name], Sampled) and not np.isfinite(channel.values).all():
        return True
    return any(mark.kind == "gap" and mark.channel in (None, name) for mark in block.marks)


def _is_clipped(block: Recording, name: str, channel: Sampled, limit: Limit) -> bool:
    """Return whether channel `name` clips on a side on which `limit` could be violated unseen."""
    for mark in block.marks:
        if mark.kind != "clipped" or mark.channel not in (None, name):
            continue
        if not (values := channel.between(mark.start_s, mark.stop_s).values).size:
            continue
        # A mark begins and ends on a rail. A rail at 0 is the rest level of a unipolar input.
        rail = max(abs(values[0]), abs(values[-1]))
        is_high, is_low = values.max() >= 0.99 * rail > 0, values.min() <= -0.99 * rail < 0
        if (is_high and limit.max is not None) or ((is_high or is_low) and limit.max_rms):
            return True
        if (is_low or not rail) and limit.min is not None and limit.min < values.min():
            return True
    return False
