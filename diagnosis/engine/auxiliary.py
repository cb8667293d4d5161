"""Optional channels of an engine: load torque, manifold pressure and fuel command."""

import math
from typing import NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording

DEFAULT_NAMES = frozendict(
    torque="generator_torque", manifold="manifold_pressure", fuel="fuel_command"
)
# Factors to N m, Pa and a fraction, by unit in lower case without separators
UNIT_FACTORS = frozendict(
    torque={"nm": 1.0, "knm": 1e3, "lbfft": 1.35582, "lbft": 1.35582},
    manifold={"pa": 1.0, "hpa": 1e2, "mbar": 1e2, "kpa": 1e3, "bar": 1e5, "psi": 6894.76},
    fuel={"": 1.0, "1": 1.0, "%": 0.01},
)
MAX_RATE_HZ = 2000.0  # faster channels are decimated; a firing interval lasts 2 ms or more
MAX_BUFFER_S = 60.0  # an analysis window lasts at most 36 s


class OperatingPoint(NamedTuple):
    """The mean of each optional channel over each firing interval; NaN where it is unknown."""

    torque_nm: Float64Array
    manifold_pa: Float64Array
    fuel: Float64Array


class AuxiliaryBuffer:
    """The recent samples of the optional channels. A shallow copy is a snapshot."""

    def __init__(self, nameplate: Nameplate) -> None:
        self._nameplate = nameplate
        self._samples: dict[str, Float64Array] = {}  # rows of times [s] and values, by key
        self._counts = dict.fromkeys(DEFAULT_NAMES, 0)
        if nameplate.torque and not (nameplate.inertia_kg_m2 and nameplate.displacement_l):
            message = f"torque = {nameplate.torque!r} requires inertia_kg_m2 and displacement_l"
            raise InputError(message, parameters=("nameplate",))

    @property
    def is_empty(self) -> bool:
        """Whether no optional channel has been fed."""
        return not self._samples

    def feed(self, block: Recording) -> None:
        """Buffer the channels that the nameplate names, or that have their default name."""
        for key, default_name in DEFAULT_NAMES.items():
            name = getattr(self._nameplate, key)
            channel = block[name] if name else block.channels.get(default_name)
            if channel is None:
                continue
            unit = getattr(channel, "unit", "edges")
            factor = UNIT_FACTORS[key].get("".join(c for c in unit.lower() if c not in " .·*-"))
            if isinstance(channel, Sampled) and factor:
                stride = math.ceil((channel.rate_hz or 1) / MAX_RATE_HZ)
                kept = slice(-self._counts[key] % stride, None, stride)
                samples = np.stack([channel.times_s[kept], factor * channel.values[kept]])
                previous = self._samples.get(key, np.empty((2, 0)))
                self._samples = self._samples | {key: np.hstack([previous, samples])}
                self._counts[key] += len(channel)
            elif name:
                units = ", ".join(map(repr, UNIT_FACTORS[key]))
                message = f"{key} = {name!r} must be sampled in one of {units}, got {unit!r}"
                raise InputError(message, parameters=(key,))

    def discard_before(self, time_s: float) -> None:
        """Discard the samples before `time_s`, except the last one."""
        self._samples = {
            key: samples[:, max(samples[0].searchsorted(time_s) - 1, 0) :]
            for key, samples in self._samples.items()
        }

    def compute_means(self, times_s: Float64Array) -> OperatingPoint:
        """Average each channel over the rows of `times_s`, with shape (firing, step)."""
        means = np.full((len(DEFAULT_NAMES), len(times_s)), np.nan)
        for row, key in zip(means, DEFAULT_NAMES, strict=True):
            if (samples := self._samples.get(key)) is not None and samples.size:
                row[:] = np.interp(times_s, *samples).mean(axis=1)
        return OperatingPoint(*np.where(np.isfinite(means), means, np.nan))
