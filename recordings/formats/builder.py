"""Assembly of a file's recording, with unique channel names and a list of what is left out."""

from collections.abc import Sequence
from dataclasses import replace

from recordings.channels import Channel, Mark, Sampled
from recordings.formats.names import make_unique_name
from recordings.formats.quality import mark_invalid_samples
from recordings.recording import Recording

MAX_LISTED_NAMES = 20


class RecordingBuilder:
    """Collects the `channels`, `marks`, `left_out` entries and `warnings` of one file."""

    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}
        self.marks: list[Mark] = []
        self.left_out: list[str] = []
        self.warnings: list[str] = []

    def add_channel(self, name: str, channel: Channel, *, is_scanned: bool = True) -> str:
        """Add `channel` and return its unique name. With `is_scanned`, mark its invalid samples."""
        name = make_unique_name(name, self.channels)
        if is_scanned and isinstance(channel, Sampled):
            channel, marks = mark_invalid_samples(name, channel)
            self.marks += marks
        self.channels[name] = channel
        return name

    def add_columns(self, name: str, unit: str, part: Recording, *, is_vector: bool) -> str:
        """Add the columns of the array `name`, with their marks, and return the last name used."""
        for column_name, channel in part.sampled_channels.items():
            full_name = name if is_vector and name else f"{name} {column_name}".strip()
            full_name = self.add_channel(full_name, replace(channel, unit=unit), is_scanned=False)
            self.marks += [
                m._replace(channel=full_name) for m in part.marks if m.channel == column_name
            ]
        self.left_out += [f"{name}: {entry}" for entry in part.provenance.get("left_out", ())]
        self.warnings += [f"{name}: {entry}" for entry in part.provenance.get("warnings", ())]
        return next(reversed(self.channels), "")

    def omit_item(self, name: str, reason: str) -> None:
        """Record that the file's item `name` is not a channel."""
        self.left_out.append(f"{name} ({reason})")

    def build_recording(self) -> Recording:
        """Return all that was added."""
        lists = {"left_out": self.left_out, "warnings": self.warnings}
        provenance = {key: entries for key, entries in lists.items() if entries}
        return Recording(self.channels, marks=tuple(self.marks), provenance=provenance)


def format_names(names: Sequence[str]) -> str:
    """Return `names` separated by commas, with only a count for those past MAX_LISTED_NAMES."""
    excess = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {excess:,} more" * (excess > 0)
