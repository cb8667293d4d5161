"""The plant of a closed loop, under the commands of both a session and a controller."""

import copy
import math
import threading
from collections.abc import Callable, Mapping
from functools import partial

from evrig_core.errors import InputError, add_error_context
from hil.acquisition import shift_block
from hil.errors import InstrumentError
from hil.loop_config import ControlConfig
from recordings.recording import Recording
from recordings.source import Bench, FaultSpec

TIMING_KEYS = ("start_s", "stop_s")


class Plant:
    """A simulator that one thread steps while another commands it.

    It runs from the start of the acquisition, which precedes the run's time 0 by the settling
    time. `values` has the present value of each control that has had a sample.
    """

    def __init__(self, simulator: Bench, controls: Mapping[str, ControlConfig]) -> None:
        self._simulator, self._controls = simulator, controls
        self._lock = threading.RLock()
        self.values: dict[str, float] = {}
        self._valid_at_s = dict.fromkeys(controls, 0.0)
        self._session_faults: list[FaultSpec] = []
        self._control_faults: list[FaultSpec] = []
        self._deferred: list[Callable[[], None]] = []
        self._origin_s: float | None = None
        self._start_s = 0.0  # the simulator's time at the start of the acquisition
        for name, control in controls.items():
            with add_error_context(f"controls.{name}"):
                for bound in (control.min, control.max):
                    faults = [control.fault] if control.fault else []
                    simulator.check({} if bound is None else {name: bound}, faults)

    @property
    def command_delay_s(self) -> float:
        """How far the simulator has integrated ahead, which delays every command [s]."""
        return float(getattr(self._simulator, "command_delay_s", 0.0))

    def warm_up(self, step_s: float) -> Recording:
        """Compile and settle the simulator; return the first step of a copy of it."""
        trial = copy.deepcopy(self._simulator)
        block = trial.read(step_s)
        for control in self._controls.values():
            if control.fault:
                trial.inject(control.fault)
        trial.read(step_s)
        self._start_s = self._simulator.read(0).stop_s
        return shift_block(block, -block.start_s)

    def set_origin(self, origin_s: float) -> None:
        """Begin the run's time 0, and execute the commands whose timing depends on it."""
        with self._lock:
            self._origin_s = origin_s
            while self._deferred:
                self._deferred.pop(0)()

    def set_values(self, values: Mapping[str, float], ramp_s: float) -> None:
        with self._lock:
            if self._origin_s is None and (ramp_s or self._deferred):
                self._deferred.append(partial(self.set_values, values, ramp_s))
            else:
                self._simulator.set(ramp_s=ramp_s, **values)

    def inject_fault(self, fault: FaultSpec) -> None:
        times_s = {key: fault[key] for key in TIMING_KEYS if fault.get(key)}
        with self._lock:
            if self._origin_s is None and (times_s or self._deferred):
                self._deferred.append(partial(self.inject_fault, fault))
                return
            shift_s = self._start_s + (self._origin_s or 0)
            fault = {**fault, **{key: time_s + shift_s for key, time_s in times_s.items()}}
            self._simulator.inject(fault)
            self._session_faults.append(fault)

    def clear_faults(self) -> None:
        """End the session's faults, but not those of the controls."""
        with self._lock:
            if self._deferred:
                self._deferred.append(self.clear_faults)
            else:
                self._session_faults = []
                self._restart_faults()

    def _restart_faults(self) -> None:
        self._simulator.clear()
        for fault in (*self._session_faults, *self._control_faults):
            self._simulator.inject(fault)

    def apply_controls(self, samples: Mapping[str, tuple[float, float]], now_s: float) -> None:
        """Apply each control's newest (time, value); raise InstrumentError if one is too old."""
        setpoints, faults = dict[str, float](), list[FaultSpec]()
        for name, control in self._controls.items():
            time_s, sample = samples[name]
            if math.isfinite(sample):
                self._valid_at_s[name] = time_s
                value = control.offset + sample * control.scale
                if control.min is not None and control.max is not None:
                    value = min(max(value, control.min), control.max)
                    if value != self.values.get(name):
                        setpoints[name] = value
                self.values[name] = value
            if now_s - self._valid_at_s[name] > control.max_age_s:
                raise InstrumentError(
                    f"controls.{name}: {control.channel} has had no valid sample for "
                    f"max_age_s = {control.max_age_s:g} s"
                )
            if control.fault and self.values.get(name, -math.inf) > control.threshold:
                faults.append(control.fault)
        with self._lock:
            if setpoints:
                self._simulator.set(**setpoints)
            previous, self._control_faults = self._control_faults, faults
            if any(fault not in faults for fault in previous):  # a Bench can only clear all
                self._restart_faults()
            else:
                for fault in faults:
                    if fault not in previous:
                        self._simulator.inject(fault)

    def read_step(self, step_s: float) -> Recording:
        with self._lock:
            block = self._simulator.read(step_s)
        if block.seconds <= 0:
            raise InputError("the signal of the plant has ended")
        return shift_block(block, -self._start_s)
