"""The base class for a machine that is written in NumPy, such as a plug-in."""

from abc import abstractmethod
from collections.abc import Mapping

from numpy.typing import ArrayLike

from simulator.base import SimulatedBench
from simulator.parameters import MachineParameters
lazy from simulator.integrator import SimulationContext
lazy from simulator.steps import StepIntegrator, Steps


class SimulatedMachine[P: MachineParameters](SimulatedBench[P]):
    """A rotating machine whose signals are a vectorised function of time and shaft angle.

    A subclass sets the class attributes of `SimulatedBench`, and implements `describe_machine`
    and `compute_signals`. Its `Setpoints` must have the field `rpm`, and its `Parameters` must
    derive from `Setpoints` and `MachineParameters`.

    The base class provides the validation of parameters and faults, set-point ramps, the shaft
    angle, the sensors with their faults, the ground truth and the provenance. It also generates
    the channels `tacho` and `tacho_voltage`, with one pulse per revolution, if `CHANNELS` includes
    `TACHO_CHANNELS`.
    """

    @abstractmethod
    def compute_signals(self, steps: Steps) -> Mapping[str, ArrayLike]:
        """Compute the true value of each sampled channel at consecutive time steps.

        Successive calls continue in time, so a model may keep state between them. The number of
        steps per call varies, and must not affect the values.

        Parameters
        ----------
        steps : Steps
            Times, shaft angles, set-points and faults.

        Returns
        -------
        mapping of str to array_like
            Values with the shape of `steps.times_s`, in the channel's unit, by channel name.
        """

    def _create_integrator(self, context: SimulationContext) -> StepIntegrator[P]:
        return StepIntegrator(self.parameters, context, self.compute_signals)
