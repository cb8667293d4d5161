"""The driver that adapts a plain `recordings.Source`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from hil.acquisition import read_user_source
from hil.device_config import VoltageChannelConfig
from hil.devices import AnalogInput
from recordings.recording import Recording
from recordings.source import Source


class SourceDriver(AnalogInput):
    """Renames the channels of an instance of `source_class`, which a subclass sets."""

    source_class: ClassVar[type[Source]]

    def __init__(self, /, **options: Any) -> None:
        self._source = self.source_class(**options).__enter__()

    def configure_inputs(self, channels: Mapping[str, VoltageChannelConfig]) -> None:
        self._names = {str(channel.input): name for name, channel in channels.items()}
        self.input_ranges = {
            name: (0 if channel.unipolar else -channel.range_v, channel.range_v)
            for name, channel in channels.items()
            if channel.range_v
        }

    def read(self, seconds: float) -> Recording:
        block = read_user_source(self._source, seconds)
        if not (names := self._names):
            return block
        marks = tuple(
            mark._replace(channel=mark.channel and names[mark.channel])
            for mark in block.marks
            if mark.channel is None or mark.channel in names
        )
        channels = {name: block[input_name] for input_name, name in names.items()}
        return replace(block, channels=channels, marks=marks, span_s=(block.start_s, block.stop_s))

    def close(self) -> None:
        self._source.__exit__(None, None, None)
