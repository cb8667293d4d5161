"""The parts of a vehicle, each as a stand-alone machine with its own channels and speed source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from diagnosis.verdict import Verdict
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.nameplate.bearing import BearingNameplate
from recordings.nameplate.engine import EngineNameplate
from recordings.nameplate.motor import MotorNameplate
from recordings.nameplate.vehicle import VehicleNameplate
from recordings.recording import Recording

ENGINE = "engine"
MIN_SPEED_KMH = 25.0  # a slower wheel has too few revolutions in a window, and a weak back-EMF


@dataclass(frozen=True)
class Part:
    """A machine that is diagnosed on its own: a wheel, the engine, or all that a source records.

    Attributes
    ----------
    name : str
    nameplate : Nameplate
        Describes the part as a stand-alone machine.
    channels : mapping of str to str
        The source's name of each channel, by the part's name: `vibration_rear_left` by `vibration`.
    location : str or None
        Its location on a vehicle.
    gate : tuple of (str, float) or None
        A channel of the source, and the value that it exceeds while the part operates.
    """

    name: str
    nameplate: Nameplate
    channels: Mapping[str, str]
    location: str | None = None
    gate: tuple[str, float] | None = None

    @property
    def condition(self) -> str:
        """The condition under which the part is diagnosed, as text."""
        return "{} above {:g}".format(*self.gate) if self.gate else "any signal"

    def is_operating(self, block: Recording) -> bool:
        """Return whether the part operates throughout `block` of the source."""
        if not (self.gate and isinstance(channel := block.channels.get(self.gate[0]), Sampled)):
            return True
        return not np.any(channel.values <= self.gate[1])

    def extract_signal(self, block: Recording) -> Recording:
        """Return the part's channels of `block`, with the part's names and nameplate."""
        names: dict[str | None, str | None] = {v: k for k, v in self.channels.items()}
        names[None] = None  # a mark of all channels
        marks = [m._replace(channel=names[m.channel]) for m in block.marks if m.channel in names]
        channels = {name: block[source] for name, source in self.channels.items()}
        span_s = block.start_s, block.stop_s
        return Recording(channels, self.nameplate, tuple(marks), span_s=span_s)

    def locate_verdict(self, verdict: Verdict) -> Verdict:
        """Return a verdict on `extract_signal` with the location, and the source's channels."""
        if not self.location:
            return verdict
        names = self.channels
        faults = [
            f._replace(location=self.location, channel=names.get(f.channel or "", f.channel))
            for f in verdict.faults
        ]
        levels = [m._replace(channel=names.get(m.channel, m.channel)) for m in verdict.measurements]
        return replace(verdict, faults=faults, measurements=levels)


def list_vehicle_parts(nameplate: Nameplate, block: Recording) -> list[Part]:
    """Return each part that `block` has signals of; raise InputError if there is none."""
    vehicle, parts = nameplate.get_section(VehicleNameplate), []
    for location in vehicle.locations:
        suffix = f"_{location}"
        channels = {n.removesuffix(suffix): n for n in block.channels if n.endswith(suffix)}
        if channels.keys() & {"vibration", "current_a"}:
            section = MotorNameplate if "current_a" in channels else BearingNameplate
            keys = vehicle.model_dump(exclude_unset=True, include=set(section.model_fields))
            keys |= {key: key for key in section.CHANNEL_KEYS if key in channels}
            keys |= {"channel": tuple(channels.keys() & {"vibration"})}
            keys |= {"rpm": nameplate.rpm} if nameplate.rpm and not vehicle.wheel else {}
            gate = "vehicle_speed", MIN_SPEED_KMH
            parts.append(Part(location, Nameplate(**keys), channels, location, gate))
    if vehicle.wheel and "crank" in block.channels:
        keys = vehicle.model_dump(exclude_unset=True, include=set(EngineNameplate.model_fields))
        channels = {name: name for name in block.channels if not name.endswith(vehicle.locations)}
        engine = Nameplate(**keys, channel=("crank",))
        parts.append(Part(ENGINE, engine, channels, ENGINE, ("fuel_command", 0)))
    if not parts:
        raise InputError(
            "no channel is named crank, vibration_<location> or current_a_<location>, for the "
            f"locations {', '.join(vehicle.locations)}"
        )
    return parts
