"""The conditions that a session or an evaluation tested, and the record of who tested what."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self
lazy from importlib.metadata import version

from diagnosis.condition.limit_check import LimitCheck
from diagnosis.verdict import Verdict

IDENTITY_KEYS = ("idn", "driver", "name", "address", "resource", "devices")


class Check(NamedTuple):
    """A tested condition.

    Parameters
    ----------
    name : str
        The expected condition.
    passed : bool
    seen : str
        The observed value.
    latency_s : float, optional
        Time from the last fault change until the condition held [s].
    """

    name: str
    passed: bool
    seen: str
    latency_s: float | None = None

    @property
    def limit(self) -> LimitCheck | None:
        """The value, the limits and the unit, if this is a check of an indicator."""
        return getattr(self, "_limit", None)

    def as_json(self) -> dict[str, Any]:
        """Return the fields, and those of `limit`, as JSON values."""
        return self._asdict() | (self.limit._asdict() if self.limit else {})


class IndicatorCheck(Check):
    """A Check that has a `limit`. It still unpacks into the four fields of a Check."""

    _limit: LimitCheck

    @classmethod
    def from_limit(cls, limit: LimitCheck, context: str = "", cause: str = "") -> Self:
        """Create the check of `limit`. `context` ends its name; a `cause` fails it."""
        seen = limit.description + f"; {cause}" * bool(cause)
        check = cls(f"{limit.indicator} within limits{context}", limit.passed and not cause, seen)
        check._limit = limit
        return check


def list_verdict_checks(verdict: Verdict, context: str = "") -> list[Check]:
    """Return the check that `verdict` is a pass, and one for each limit of its baseline."""
    seen = f"{verdict.label}: {verdict.reason}"
    limits = LimitCheck.list_from_details(verdict.details)
    return [
        Check(f"no fault found{context}", verdict.verdict == "no-fault-found", seen),
        *(IndicatorCheck.from_limit(limit, context) for limit in limits),
    ]


class Traceability(NamedTuple):
    """Which unit was tested, by whom, when and with what.

    Attributes
    ----------
    serial, operator : str or None
    date : str
        The start of the test, in ISO 8601.
    instruments : dict of str to str
        Each instrument's identity, by its name in the bench file.
    software_version : str
    is_simulated : bool
        Whether the signal came from the simulator or from virtual instruments.
    """

    serial: str | None
    operator: str | None
    date: str
    instruments: Mapping[str, str]
    software_version: str
    is_simulated: bool = False

    @classmethod
    def from_current_time(cls, serial: str | None = None, operator: str | None = None) -> Self:
        """Return the record of a test that starts now."""
        date = datetime.now().astimezone().isoformat(timespec="seconds")
        return cls(serial, operator, date, {}, version("evrig"))

    def add_instruments(self, provenance: Mapping[str, Any]) -> Self:
        """Return a copy with the instruments that a recording's `provenance` names."""
        listed = provenance.get("instruments")
        identities = {
            name: ", ".join(str(settings[key]) for key in IDENTITY_KEYS if key in settings)
            for name, settings in (listed.items() if isinstance(listed, Mapping) else ())
            if isinstance(settings, Mapping)
        }
        is_virtual = bool(re.search(r"(?i)\bvirtual\b", " ".join(identities.values())))
        has_simulator = provenance.get("source") == "simulator" or "plant" in provenance
        return self._replace(instruments=identities, is_simulated=is_virtual or has_simulator)

    def as_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return self._asdict()

    def as_text(self) -> dict[str, str]:
        """Return each field as one line of text, for a table."""
        instruments = "; ".join(f"{name}: {text}" for name, text in self.instruments.items())
        texts = {"instruments": instruments, "is_simulated": str(self.is_simulated).lower()}
        return {key: value or "" for key, value in (self._asdict() | texts).items()}
