"""LimitCheck: one measured indicator beside its limits."""

from typing import Any, NamedTuple, Self


class LimitCheck(NamedTuple):
    """A measured indicator and its limits.

    Parameters
    ----------
    indicator : str
        The key, as ``channel.indicator``.
    value : float or None
        None if it could not be measured.
    unit : str
    low, high : float, optional
        Inclusive limits, in `unit`.
    """

    indicator: str
    value: float | None
    unit: str
    low: float | None = None
    high: float | None = None

    @property
    def passed(self) -> bool:
        """Whether the value was measured and is within its limits."""
        if self.value is None:
            return False
        is_above_low = self.low is None or self.value >= self.low
        return is_above_low and (self.high is None or self.value <= self.high)

    @property
    def description(self) -> str:
        """The value and its limits as a phrase."""
        unit = f" {self.unit}".rstrip()
        bounds = {"at least": self.low, "at most": self.high}
        limits = [
            f"{text} {bound:.4g}{unit}" for text, bound in bounds.items() if bound is not None
        ]
        value = "not measured" if self.value is None else f"{self.value:.4g}{unit}"
        return f"{self.indicator} is {value} ({', '.join(limits)})"

    def as_json(self) -> dict[str, Any]:
        """Return the fields and `passed` as JSON values."""
        return self._asdict() | {"passed": self.passed}

    @classmethod
    def list_from_details(cls, details: dict[str, Any]) -> list[Self]:
        """Return the checks in the `details` of a verdict against a baseline."""
        rows = details["limits"] if "baseline" in details else ()
        return [cls(*(row[name] for name in cls._fields)) for row in rows]
