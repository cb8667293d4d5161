"""Selection of the vibration and tacho channels of a recording."""

from evrig_core.errors import InputError
from evrig_core.units import ACCELERATION, get_si_conversion
from recordings.channels import Edges, Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording


def find_tacho_channel(block: Recording, nameplate: Nameplate) -> str | None:
    """Return the tacho's name: `nameplate.tacho`, or that of the only edge or `tach*` channel."""
    if nameplate.tacho:
        return nameplate.tacho
    names = [
        name
        for name, channel in block.channels.items()
        if (isinstance(channel, Edges) or name.lower().startswith("tach"))
        and name not in nameplate.channel
    ]
    return names[0] if len(names) == 1 else None


def select_vibration_channels(block: Recording, nameplate: Nameplate) -> dict[str, Sampled]:
    """Return the channels named, or else the only sampled one, or else all accelerations."""
    tacho = find_tacho_channel(block, nameplate)
    sampled = {
        name: channel
        for name, channel in block.channels.items()
        if isinstance(channel, Sampled) and name != tacho
    }
    for name in nameplate.channel:
        if isinstance(block[name], Edges) or name == tacho:
            raise InputError(
                f"channel must name a vibration signal, but {name} is a tacho",
                parameters=["channel"],
            )
    if nameplate.channel:
        return {name: sampled[name] for name in nameplate.channel}
    if len(sampled) == 1:
        return sampled
    selected = {
        name: channel
        for name, channel in sampled.items()
        if get_si_conversion(channel.unit)[0] == ACCELERATION
    }
    if not selected:
        among = f" (one of {', '.join(sampled)})" if sampled else ": no channel is sampled"
        raise InputError(f"channel must name the vibration signal{among}", parameters=["channel"])
    return selected
