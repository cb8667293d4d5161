"""Streaming measurement of firings, in overlapping windows of cycles."""

import copy
from typing import NamedTuple, Self

import numpy as np

from diagnosis.engine.auxiliary import AuxiliaryBuffer
from diagnosis.engine.decoder import NO_TEETH, DecodedSegment, split_sync_segments
from diagnosis.engine.evaluation import evaluate_firings
from diagnosis.engine.firings import FIRING, NO_FIRINGS, PhaseReference
from diagnosis.engine.phase import find_cam_pulse_angle
from diagnosis.engine.runout import Runout
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import RecordArray, TriggerWheel, join_records, select_records
from diagnosis.engine.window import MIN_CYCLES, WindowMeasurement
from evrig_core.arrays import Float64Array
from recordings.nameplate import Nameplate

WINDOW_CYCLES, CONTEXT_CYCLES = 100, 5
MAX_CAM_EDGES = 200 * WINDOW_CYCLES  # bounds the buffer if the cam channel is noise


class Calibration(NamedTuple):
    """The end of an analysed window, from which to measure later firings. Work is in (rad/s)²."""

    firings: RecordArray
    work: Float64Array  # of each of `firings`, without the wheel's errors
    reference: float  # the work of a healthy firing
    limit: float  # the least deficit that is flagged
    centre_rad: float  # of the last firing's interval
    tdc_rad: float  # of the last firing
    cycle_count: int


class MisfireDetector:
    """Analyses windows of cycles, and carries the estimates of the engine from each to the next.

    Its methods replace arrays and never write into them, so a shallow copy is a snapshot.
    `calibration` describes the end of the signal. Only a flushed copy has one, and only if no load
    ripple was removed.
    """

    def __init__(
        self, nameplate: Nameplate, wheel: TriggerWheel, thresholds: MisfireThresholds
    ) -> None:
        self.nameplate, self.wheel, self.thresholds = nameplate, wheel, thresholds
        self.auxiliary = AuxiliaryBuffer(nameplate)
        self.cylinders = nameplate.cylinder_count
        self.runout: Runout | None = None
        self.teeth, self.cam_s = NO_TEETH, np.empty(0)
        self.calibration: Calibration | None = None
        self._is_first_window = True
        self._reported_rad = -np.inf
        self._origin_rad: float | None = None

    def feed(self, segment: DecodedSegment) -> list[RecordArray]:
        """Process decoded teeth, and return the firings that no later teeth can change."""
        firings, size = [], 2 * self.wheel.tooth_count
        self.cam_s = np.append(self.cam_s, segment.cam_s)
        for teeth in split_sync_segments(segment.teeth):
            if self.teeth.size and self.teeth["sync_segment"][0] != teeth["sync_segment"][0]:
                firings.append(self._analyse_remainder())
                self.teeth, self._reported_rad, self._origin_rad = NO_TEETH, -np.inf, None
                if self.wheel.pattern_count > 1:
                    self.runout = None  # the next segment may count from another tooth
            self.teeth = join_records([self.teeth, teeth])
            while (numbers := self.teeth["tooth"])[-1] > numbers[0] + 1.5 * WINDOW_CYCLES * size:
                stop = numbers[0] + WINDOW_CYCLES * size
                window = self.teeth[: numbers.searchsorted(stop + 2 * CONTEXT_CYCLES * size)]
                firings.append(self._analyse_window(window, self.wheel.compute_angles(stop)))
                self.teeth = self.teeth[numbers.searchsorted(stop - CONTEXT_CYCLES * size) :]
        oldest_s = self.teeth["time_s"][0] if self.teeth.size else -np.inf
        self.cam_s = self.cam_s[self.cam_s >= oldest_s][-MAX_CAM_EDGES:]
        return firings

    def copy_and_flush(self) -> tuple[Self, RecordArray]:
        """Return a copy for which the signal has ended, and the firings that were buffered."""
        detector = copy.copy(self)
        return detector, detector._analyse_remainder(is_final=True)

    def _analyse_remainder(self, *, is_final: bool = False) -> RecordArray:
        """Return the firings of the buffered teeth, if they are enough."""
        is_short = self.teeth.size <= 2 * MIN_CYCLES * self.wheel.tooth_count
        return (
            NO_FIRINGS if is_short else self._analyse_window(self.teeth, np.inf, is_final=is_final)
        )

    def _analyse_window(
        self, teeth: RecordArray, stop_rad: Float64Array | float, *, is_final: bool = False
    ) -> RecordArray:
        """Return the firings of `teeth` up to `stop_rad` that have not been reported yet."""
        segment, nameplate = DecodedSegment(teeth, self.cam_s), self.nameplate
        window = WindowMeasurement(segment, nameplate, self.wheel, self.thresholds, self.cylinders)
        window.measure_work(self.auxiliary, self.runout)
        decisions = evaluate_firings(window, self.thresholds, is_first=self._is_first_window)
        self.cylinders, self.runout, self._is_first_window = window.cylinders, window.runout, False
        reference, origin_rad = self._find_phase_reference(window)
        if decisions.misfired.any():  # the misfires have located the firings
            self._origin_rad = origin_rad
        tdc_rad, interval_rad = window.tdc_rad, window.energy.interval_rad
        count = window.energy.cylinders
        numbers = self.nameplate.firing_sequence * (reference == PhaseReference.CYLINDER_1)
        firings = np.empty(tdc_rad.size, FIRING)
        firings["time_s"] = np.interp(tdc_rad, window.angle_rad, window.times_s)
        firings["lost"], firings["variation"] = decisions.deficits, decisions.variation
        firings["misfired"], firings["status"] = decisions.misfired, decisions.statuses
        firings["position"] = np.rint((tdc_rad - origin_rad) / interval_rad) % count
        firings["cylinder"] = np.append(numbers, [0] * count)[firings["position"]]
        firings["cylinders"], firings["phase_reference"] = count, reference
        firings["sync_segment"] = teeth["sync_segment"][0]
        is_new = (
            np.isfinite(firings["lost"]) & (self._reported_rad < tdc_rad) & (tdc_rad <= stop_rad)
        )
        if is_new.any():
            last = np.flatnonzero(is_new)[-1]
            self._reported_rad = tdc_rad[last] + interval_rad / 2
            if is_final and window.ripple.work is None:
                self.calibration = Calibration(
                    select_records(firings, is_new),
                    (window.work * window.reference)[is_new],
                    float(window.reference[last]),
                    decisions.limit,
                    float(window.energy.angle_rad[last, window.step]),
                    float(tdc_rad[last]),
                    int(window.cycle_count),
                )
        return select_records(firings, is_new)

    def _find_phase_reference(self, window: WindowMeasurement) -> tuple[PhaseReference, float]:
        """Return what position 0 is, and the angle of its top dead centre."""
        tdcs_rad, interval_rad = window.geometry.tdcs_rad, window.energy.interval_rad
        firing_rad, cylinders = window.tdc_rad[0], window.energy.cylinders
        if tdcs_rad.size == 1 or cylinders == 1:
            return PhaseReference.CYLINDER_1, tdcs_rad[0] if tdcs_rad.size == 1 else firing_rad
        if tdcs_rad.size == 2 and cylinders % 2 == 0:
            return PhaseReference.CYLINDER_1_OR_OPPOSITE, tdcs_rad[0]
        origin_rad = firing_rad % interval_rad if self._origin_rad is None else self._origin_rad
        if (pulse_rad := find_cam_pulse_angle(window.cam_rad, window.cycle_count)) is None:
            return PhaseReference.ARBITRARY, origin_rad
        return PhaseReference.CAM_PULSE, pulse_rad + (origin_rad - pulse_rad) % interval_rad
