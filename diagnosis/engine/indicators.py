"""The condition indicators of an engine."""

from diagnosis.indicator_set import IndicatorSet, Levels, format_fault_name
from diagnosis.verdict import Measurement
from evrig_core.units import ACCELERATION, get_si_conversion
from recordings.recording import Recording


class EngineIndicators(IndicatorSet):
    """The cylinder contributions, and the general indicators of each acceleration."""

    HAS_TACHO = False  # a trigger wheel has missing teeth

    def select_waveforms(self, window: Recording) -> list[str]:
        """Return the channels that are in a unit of acceleration."""
        return [
            name
            for name, channel in window.sampled_channels.items()
            if get_si_conversion(channel.unit)[0] == ACCELERATION
        ]

    def convert_measurement(self, measurement: Measurement) -> Levels:
        """Return the indicators of a measurement; a work deficit becomes a contribution."""
        levels, name = (
            super().convert_measurement(measurement),
            format_fault_name(measurement.fault),
        )
        if (cylinder := name.removeprefix("misfire_")) != name:
            deficit_percent, unit = levels.pop(f"{name}_level")
            return {f"cylinder_{cylinder}_contribution": (100 - deficit_percent, unit)} | levels
        return levels
