"""Limits on a channel, for bench files and sessions."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from evrig_core.config import Settings
from recordings.channels import Sampled
from recordings.recording import Recording


class Limit(Settings):
    """Bounds on a channel, in the channel's unit.

    Parameters
    ----------
    min, max : float, optional
        Bounds on every sample.
    max_rms : float, optional
        Upper bound on the rms value of each checked block.
    max_unmeasured_s : float, optional
        How long a supervised run may go without a reading of the quantity [s]. The default depends
        on the sensor. Lost samples of a channel other than the speed sensor are never tolerated.
    """

    min: float | None = None
    max: float | None = None
    max_rms: PositiveFloat | None = None
    max_unmeasured_s: Annotated[float, Field(gt=0, le=60)] | None = None

    @property
    def has_bounds(self) -> bool:
        return (self.min, self.max, self.max_rms) != (None, None, None)

    def allows_value(self, value: float) -> bool:
        """Return whether a constant `value` violates none of the bounds."""
        return not (
            (self.min is not None and value < self.min)
            or (self.max is not None and value > self.max)
            or (self.max_rms is not None and abs(value) > self.max_rms)
        )

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min must be below max, got {self.min:g} and {self.max:g}")
        return self


def breach(limits: Mapping[str, Limit], block: Recording) -> str | None:
    """Find the first limit violation in a block.

    Parameters
    ----------
    limits : mapping of str to Limit
        Limits by channel name.
    block : Recording
        The samples to check.

    Returns
    -------
    str or None
        A description of the violation, or None if no sample violates a limit.
    """
    for name, limit in limits.items():
        channel = block.channels.get(name)
        if not isinstance(channel, Sampled):
            continue
        for key, bound, compare in (("min", limit.min, np.less), ("max", limit.max, np.greater)):
            if bound is not None and (violations := compare(channel.values, bound)).any():
                index = violations.argmax()
                return (
                    f"{name} reached {channel.values[index]:.4g} {channel.unit} at "
                    f"{channel.times_s[index]:.3f} s, past its {key} of {bound:g}"
                )
        if limit.max_rms and (finite := channel.values[np.isfinite(channel.values)]).size:
            rms = np.sqrt(np.mean(np.square(finite, dtype=np.float64)))
            if rms > limit.max_rms:
                return (
                    f"{name} reached {rms:.4g} {channel.unit} rms at {block.stop_s:.3f} s, "
                    f"past its max_rms of {limit.max_rms:g}"
                )
    return None
