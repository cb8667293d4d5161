"""IndicatorSet: how a machine type extends the general condition indicators."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from diagnosis.verdict import Measurement
from recordings.recording import Recording

type Levels = dict[str, tuple[float, str]]  # value and unit, by indicator


class MachineIndicators(NamedTuple):
    """What a machine type measures in a window of its signals.

    Parameters
    ----------
    levels : mapping of str to dict
        For each channel, the value and the unit of each indicator. A baseline and a trend take an
        indicator as a positive amplitude that rises with damage.
    load : float, optional
        The load, in any unit, if the signals give it.
    """

    levels: Mapping[str, Levels] = frozendict()
    load: float | None = None


class IndicatorSet:
    """The condition indicators of one machine type. A monitor names its own in `INDICATORS`.

    By default, each sampled channel that has no other role in the nameplate gets the statistical,
    spectral and order levels, and each measurement of the verdict gives a level and a score.

    Attributes
    ----------
    HAS_TACHO : bool
        Whether a channel of pulses is a tacho, with evenly spaced pulses.
    HAS_VERDICT_SPEED : bool
        Whether the speed in a verdict is a measurement, which replaces the nominal one.
    """

    HAS_TACHO: ClassVar[bool] = True
    HAS_VERDICT_SPEED: ClassVar[bool] = True

    def split_parts(self, window: Recording) -> Sequence[Recording]:
        """Return the parts of an assembly, each with its own nameplate; empty for one machine.

        The first part gives the speed and the load of the assembly.
        """
        return ()

    def select_waveforms(self, window: Recording) -> Sequence[str] | None:
        """Return the channels that get the general indicators, or None for the default ones."""
        return None

    def measure_window(self, window: Recording) -> MachineIndicators:
        """Return the further indicators of a window that is in memory."""
        return MachineIndicators()

    def convert_measurement(self, measurement: Measurement) -> Levels:
        """Return the indicators for one measurement of a verdict."""
        name = format_fault_name(measurement.fault)
        return {
            f"{name}_level": (measurement.level, measurement.unit),
            f"{name}_score": (measurement.score, ""),
        }


def format_fault_name(label: str) -> str:
    """Return a fault's label as it appears in an indicator's name."""
    return label.replace("-", "_").replace(".", "_")
