"""The integrator of a `SimulatedMachine`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evrig_core.arrays import BoolArray, Float32Array, Float64Array
from simulator.integrator import Integrator, SimulationContext
from simulator.parameters import MachineParameters
from simulator.sensors.channels import TACHO_CHANNELS


class Steps(NamedTuple):
    """The inputs of `SimulatedMachine.compute_signals`. Every array has the shape (step,).

    Attributes
    ----------
    times_s : ndarray
        Time of each step [s]. It is negative while the machine settles.
    angles_rad : ndarray
        Cumulative shaft angle [rad].
    setpoints : mapping of str to ndarray
        Value of each set-point.
    faults : list of (TimedFault, ndarray of bool)
        Each injected fault, with the mask of the steps at which it is active.
    rng : numpy.random.Generator
        This run's noise. Draw from it once per call, with the step as the first axis, so that the
        samples do not depend on the block size.
    """

    times_s: Float64Array
    angles_rad: Float64Array
    setpoints: Mapping[str, Float64Array]
    faults: list[tuple[Any, BoolArray]]
    rng: np.random.Generator


class StepIntegrator[P: MachineParameters](Integrator[P]):
    """Drives the shaft at the set speed, and evaluates `model` at every step."""

    def __init__(
        self, params: P, context: SimulationContext, model: Callable[[Steps], Mapping[str, Any]]
    ) -> None:
        super().__init__(params, context, [n for n in context.channels if n not in TACHO_CHANNELS])
        self._model, self._rng = model, context.create_rng("model")
        self.start_shaft(context.create_rng("start").uniform(0, math.tau) * params.random_start)
        self.add_tacho(1)

    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        self.advance_shaft(times_s)
        angles, times_s = self.shaft.angles[-times_s.size : -1], times_s[:-1]
        setpoints = {name: ramp.evaluate(times_s) for name, ramp in self.context.setpoints.items()}
        faults = [(fault.spec, fault.is_active(times_s)) for fault in self.context.faults]
        signals = self._model(Steps(times_s, angles.copy(), setpoints, faults, self._rng))
        rows = [np.broadcast_to(signals[name], times_s.shape) for name in self.signals]
        return np.array(rows, np.float32).reshape(-1, times_s.size)
