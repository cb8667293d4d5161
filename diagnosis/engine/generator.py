"""The phase of a generator's currents as a shaft encoder."""

import math
from dataclasses import replace

import numpy as np

from diagnosis.engine.phase import compute_cam_angles
from diagnosis.engine.statistics import ComplexArray
from diagnosis.engine.wheel import CYCLE_RAD, RecordArray
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from evrig_core.intervals import find_true_runs
from recordings.channels import Edges, Mark, Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording

CHANNEL = "generator_phase"
LINE_COUNT = 36  # of the virtual encoder, per revolution
MIN_SAMPLES_PER_LINE = 2  # with fewer, adjacent edges share their noise, which is underestimated
NOISE_SAMPLES = 32  # estimate the noise to about 20 %
MIN_CURRENT_SNR = 8.0  # current over its rms noise: 0.125 rad of phase noise per sample
MAX_SUM_RATIO = 0.3  # rms of the currents' sum over their amplitude; about 1 with a dead sensor
MAX_ADVANCE_RAD = math.pi / 2  # per sample; a reversal of the torque or a dead sensor gives π
MIN_CHECK_CYCLES = 6  # from which the pole-pair count can be checked
CAM_TOLERANCE_RAD = math.radians(10)  # from one cycle to the next
MIN_CAM_MATCH_FRACTION = 0.7
MAX_POLE_PAIR_ERROR = 0.4  # of the count that `rpm` implies; under half the step to the next


class CurrentEncoder:
    """Converts two or three phase currents to the edges of an encoder without an index.

    Where the currents have no reliable phase, the encoder stops and a gap is marked.

    Attributes
    ----------
    nameplate : Nameplate
        Describes the converted blocks.
    """

    def __init__(self, nameplate: Nameplate) -> None:
        names = nameplate.channel
        if len(names) not in (2, 3) or len(set(names)) < len(names):
            message = "with generator_pole_pairs, channel must name two or three phase currents"
            raise InputError(f"{message}, got {list(names)}", parameters=("channel",))
        self._names, self._pole_pairs = names, nameplate.generator_pole_pairs or 1
        keys = nameplate.model_dump(exclude_unset=True, exclude={"tdc_deg"})
        self.nameplate = Nameplate(**keys | {"wheel": f"{LINE_COUNT}-0", "channel": CHANNEL})
        self._history = np.empty((len(names) + 1, 0))  # rows of times [s] and currents
        self._pending = np.empty((2, 0))  # times [s] and positions [lines] of the incomplete line
        self._phase_rad, self._interval_s = 0.0, 0.0

    def convert_block(self, block: Recording) -> Recording:
        """Return `block` with the encoder's edges in place of the currents."""
        currents = [c for name in self._names if isinstance(c := block[name], Sampled)]
        if len(currents) < len(self._names) or not all(
            np.array_equal(current.times_s, currents[0].times_s) for current in currents[1:]
        ):
            message = f"the currents {', '.join(self._names)} must be sampled at the same times"
            raise InputError(message, parameters=("channel",))
        values = np.nan_to_num([current.values for current in currents], posinf=0, neginf=0)
        samples = np.hstack([self._history, np.vstack([currents[0].times_s, values])])
        self._history, edges_s = samples[:, -NOISE_SAMPLES - 1 :].copy(), np.empty(0)
        marks = [
            m._replace(channel=CHANNEL) if m.channel in self._names else m for m in block.marks
        ]
        if samples.shape[1] > NOISE_SAMPLES + 1:
            times_s, (advances_rad, is_reliable) = (
                samples[0, NOISE_SAMPLES:],
                _demodulate_phase(samples),
            )
            self._interval_s = float(np.median(np.diff(samples[0])))
            phases_rad = np.cumsum(np.append(self._phase_rad, advances_rad * is_reliable))
            self._phase_rad = phases_rad[-1]
            # The magnitude serves either phase sequence.
            positions = np.abs(phases_rad) * LINE_COUNT / (math.tau * self._pole_pairs)
            edges_s = self._compute_edges(times_s, positions)
            runs = find_true_runs(~is_reliable)
            marks += [Mark("gap", times_s[i], times_s[j], CHANNEL) for i, j in runs]
        channels = {name: c for name, c in block.channels.items() if name not in self._names}
        channels[CHANNEL] = Edges(edges_s)
        span_s = block.start_s, block.stop_s
        return replace(block, channels=channels, marks=tuple(marks), span_s=span_s)

    def find_undersampling(self, max_rpm: float) -> str | None:
        """Return why the sample rate is too low for `max_rpm`, or None."""
        min_rate_hz = MIN_SAMPLES_PER_LINE * LINE_COUNT * max_rpm / 60
        if self._interval_s * min_rate_hz <= 1:
            return None
        return (
            f"the currents are sampled at {1 / self._interval_s:.0f} Hz, "
            f"and {max_rpm:.0f} rpm requires {min_rate_hz:.0f} Hz"
        )

    def _compute_edges(self, times_s: Float64Array, positions: Float64Array) -> Float64Array:
        """Return the mean time [s] over each completed line, so that their noise is independent."""
        times_s, positions = np.hstack([self._pending, [times_s, positions]])
        positions = np.maximum.accumulate(positions)
        bounds = np.arange(math.ceil(positions[0]), positions[-1])
        indices = positions.searchsorted(bounds, "right") - 1
        start = indices[-1] if bounds.size else 0
        # Of samples at one position, only the first and the last affect the integral.
        is_step = np.diff(positions[start:], prepend=-np.inf, append=np.inf) > 0
        self._pending = np.array([times_s, positions])[:, start:][:, is_step[:-1] | is_step[1:]]
        # The integral of the time over the position, by the trapezoidal rule
        elapsed_s = times_s - times_s[0]
        areas = np.append(0, np.cumsum(np.diff(positions) * (elapsed_s[1:] + elapsed_s[:-1]) / 2))
        means_s = (elapsed_s[indices] + np.interp(bounds, positions, elapsed_s)) / 2
        edges_s = times_s[0] + np.diff(areas[indices] + (bounds - positions[indices]) * means_s)
        if bounds.size:  # the next call starts exactly at the last bound
            self._pending[:, 0] = np.interp(bounds[-1], positions, times_s), bounds[-1]
        return np.asarray(edges_s)


def _demodulate_phase(samples: Float64Array) -> tuple[Float64Array, BoolArray]:
    """Return the phase advance [rad] to each sample after the history, and which are reliable."""
    a, b, c = samples[1:] if len(samples) == 4 else (*samples[1:], -samples[1] - samples[2])
    vector: ComplexArray = (2 * a - b - c) / 3 + 1j * (b - c) / math.sqrt(3)
    amplitude, kernel = np.abs(vector), np.full(NOISE_SAMPLES, 1 / NOISE_SAMPLES)
    # The amplitude has the same noise as the phase, and shows it also with two sensors.
    noise_power = np.convolve(np.diff(amplitude, 2) ** 2 / 6, kernel, "valid")
    sum_power, power = (np.convolve(x[2:] ** 2, kernel, "valid") for x in (a + b + c, amplitude))
    advances_rad = np.angle(vector[1:] * vector[:-1].conj())[NOISE_SAMPLES:]
    is_reliable = amplitude[NOISE_SAMPLES + 1 :] ** 2 > MIN_CURRENT_SNR**2 * noise_power
    is_reliable &= sum_power < MAX_SUM_RATIO**2 * power
    return advances_rad, is_reliable & (np.abs(advances_rad) < MAX_ADVANCE_RAD)


def find_pole_pair_mismatch(
    nameplate: Nameplate, teeth: RecordArray, cam_s: Float64Array, mean_rpm: float
) -> str | None:
    """Return why neither the cam nor `rpm` confirms `generator_pole_pairs`, or None.

    A wrong count scales the angle, and the currents alone cannot show that: with twice the count,
    a twin with one dead cylinder looks like a healthy twin. `teeth` is one sync segment.
    """
    times_s, angle_rad = teeth["time_s"], teeth["tooth"] * math.tau / LINE_COUNT
    if teeth.size > 2 * LINE_COUNT * MIN_CHECK_CYCLES:
        cam_rad = compute_cam_angles(cam_s, times_s, angle_rad)
        if cam_rad.size > 2 and not _is_periodic(cam_rad, CYCLE_RAD):
            return "the cam signal does not repeat every two revolutions"
        if cam_rad.size > 2 and not any(_is_periodic(cam_rad, CYCLE_RAD / k) for k in range(2, 9)):
            return None
    if nameplate.rpm is None:
        return "no cam signal confirms it, so specify rpm, the mean speed"
    pole_pairs = nameplate.generator_pole_pairs or 1
    if abs(pole_pairs * mean_rpm / nameplate.rpm - pole_pairs) > MAX_POLE_PAIR_ERROR:
        return f"it gives a mean speed of {mean_rpm:.0f} rpm, but rpm = {nameplate.rpm:g}"
    return None


def _is_periodic(angles_rad: Float64Array, period_rad: float) -> bool:
    """Return whether most of the sorted `angles_rad` recur `period_rad` later."""
    expected_rad = angles_rad[angles_rad + period_rad < angles_rad[-1]] + period_rad
    following_rad = angles_rad[angles_rad.searchsorted(expected_rad - CAM_TOLERANCE_RAD)]
    match_count = np.count_nonzero(following_rad < expected_rad + CAM_TOLERANCE_RAD)
    return bool(match_count > MIN_CAM_MATCH_FRACTION * expected_rad.size)
