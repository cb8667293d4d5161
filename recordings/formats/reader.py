"""A file of any registered format as a Source."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike, validate_input_path
from recordings.channels import CHUNK_SIZE, Edges, LazyArray, Sampled, check_value_count
from recordings.formats import FormatWarning, ReadContext, detect_format
from recordings.formats.timebase import apply_sample_rate
from recordings.nameplate import Nameplate
from recordings.recording import Recording, map_lazy_arrays
from recordings.source import Replay

READ_AHEAD_SAMPLES = 1 << 21  # of all channels together


class FileSource(Replay):
    """An open file. `recording` has `rate_hz` and `nameplate` applied, and may have lazy arrays."""

    def __init__(
        self, path: PathLike, rate_hz: float | None = None, nameplate: Nameplate | None = None
    ) -> None:
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            raise InputError(f"rate_hz must be above 0 Hz, got {rate_hz}", parameters=("rate_hz",))
        self.path = validate_input_path(path)
        self.format = ""
        with ExitStack() as stack, self.translate_errors():
            file_format = detect_format(self.path)
            self.format = file_format.name
            with np.errstate(all="ignore"):
                context = ReadContext(stack, rate_hz, nameplate or Nameplate())
                # Libraries would expand a relative path such as `file:1.csv` or `~1.csv`.
                path = self.path.absolute() if re.search("[:~]", str(self.path)) else self.path
                recording = file_format.load(path, context)
            _check_channels(recording, context.nameplate)
            if not recording.span_s:  # evrig's files have one, and may have no edges at standstill
                if not any(map(len, recording.channels.values())):
                    raise InputError("contains no samples")
                for message in recording.provenance.get("warnings", ()):
                    warnings.warn(f"{self.path}: {message}", FormatWarning, stacklevel=3)
            self.stored_nameplate = recording.nameplate
            if nameplate is not None:
                recording = recording.described(nameplate)
            if rate_hz is not None:
                recording = apply_sample_rate(recording, float(rate_hz))
            recording = _convert_pulse_times(recording)
            self._stored_span_s = recording.span_s
            recording = replace(recording, span_s=(recording.start_s, recording.stop_s))
            self._page_size = min(CHUNK_SIZE, READ_AHEAD_SAMPLES // len(recording.channels))
            super().__init__(map_lazy_arrays(recording, self._guard_array))
            self._stack = stack.pop_all()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any exception of a format's library to an InputError that names the file."""
        with add_error_context(self.path):
            try:
                yield
            except InputError, FormatWarning:
                raise
            except PermissionError as error:
                raise InputError(str(error.strerror)) from None
            except Exception as error:  # libraries raise every type of exception on damaged files
                text = " ".join(str(getattr(error, "strerror", None) or error).split())[:150]
                reason = text or type(error).__name__
                raise InputError(
                    f"this {self.format} file is truncated or damaged ({reason})"
                ) from error

    def _guard_array(self, array: LazyArray) -> LazyArray:
        """Return `array` with the errors of its reads translated, and short reads buffered."""
        guarded = LazyArray(array.size, self.translate_errors()(array.read_slice))
        return guarded.read_ahead(self._page_size)

    def read_all(self) -> Recording:
        """Return the entire recording in memory, independently of the read position."""
        with self.translate_errors():
            value_count = sum(map(len, self.recording.channels.values()))
            check_value_count(value_count, " to load at once; stream the file")
        return replace(map_lazy_arrays(self.recording, np.asarray), span_s=self._stored_span_s)

    def read(self, seconds: float) -> Recording:
        """Return the next `seconds` [s]. Channels without a time base are empty in every block."""
        untimed = {
            name: Sampled(np.empty(0), unit=channel.unit)
            for name, channel in self.recording.sampled_channels.items()
            if not channel.has_time_base
        }
        if not untimed:
            return super().read(seconds)
        timed = {name: c for name, c in self.recording.channels.items() if name not in untimed}
        if not timed:
            message = "the file does not state its sample rate; specify rate_hz"
            raise InputError(message, path=self.path, parameters=("rate_hz",))
        block = replace(self.recording, channels=timed).between(*self._advance_position(seconds))
        return replace(block, channels={**self.recording.channels, **block.channels, **untimed})

    def close(self) -> None:
        """Close the file."""
        self._stack.close()


def _check_channels(recording: Recording, nameplate: Nameplate) -> None:
    """Raise InputError with the reason if all channels, or one in `nameplate`, were left out."""
    left_out = recording.provenance.get("left_out", ())
    if not recording.channels:
        raise InputError(
            "contains no signal" + f"; left out: {'; '.join(left_out[:3])}" * bool(left_out)
        )
    requested = {*nameplate.channel, *nameplate.channel_keys.values()} if left_out else set()
    for name in requested - recording.channels.keys():
        if entry := next((e for e in left_out if str(e).startswith(f"{name} (")), None):
            raise InputError(f"a requested channel is left out: {entry}")


def _convert_pulse_times(recording: Recording) -> Recording:
    """Convert a tacho or cam vector without a time base to Edges, if it lists pulse times [s]."""
    channels = dict(recording.channels)
    for name, channel in recording.sampled_channels.items():
        is_candidate = not channel.has_time_base and channel.unit in ("", "s") and len(channel) > 1
        if is_candidate and name in recording.nameplate.channel_keys.values():
            times_s = np.asarray(channel.values, np.float64)
            if (np.diff(times_s) > 0).all() and recording.start_s <= times_s[1] < recording.stop_s:
                channels[name] = Edges(times_s)
    return replace(recording, channels=channels)
