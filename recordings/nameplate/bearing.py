"""The nameplate keys of a rolling bearing."""

import math
import os
import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from evrig_core.config import Settings, read_toml, validate_config
from evrig_core.errors import InputError, format_suggestion
from recordings.machines import FaultKind, MachineType, NameplateSection

type Ring = Literal["inner", "outer"]


class FaultOrders(Settings):
    """Fault frequencies in orders of shaft speed.

    Parameters
    ----------
    bpfo, bpfi : float, optional
        Ball pass order of the outer and of the inner race.
    bsf : float, optional
        Ball spin order, not doubled.
    ftf : float, optional
        Fundamental train (cage) order.
    """

    bpfo: PositiveFloat | None = None
    bpfi: PositiveFloat | None = None
    bsf: PositiveFloat | None = None
    ftf: PositiveFloat | None = None


class Bearing(Settings):
    """The geometry of a rolling bearing.

    Parameters
    ----------
    elements : int
        Number of rolling elements in one row.
    element_mm, pitch_mm : float
        Diameter of an element and of the pitch circle [mm].
    contact_deg : float, optional
        Contact angle [degrees].

    Raises
    ------
    InputError
        If a value is out of range, or the elements do not fit on the pitch circle.
    """

    elements: Annotated[int, Field(ge=3, le=200)]
    element_mm: PositiveFloat
    pitch_mm: PositiveFloat
    contact_deg: Annotated[float, Field(ge=0, le=90)] = 0.0

    @model_validator(mode="after")
    def _check_element_spacing(self) -> Self:
        if self.element_mm > self.pitch_mm * math.sin(math.pi / self.elements):
            raise ValueError(
                f"{self.elements} elements of {self.element_mm:g} mm do not fit "
                f"on a pitch circle of {self.pitch_mm:g} mm"
            )
        return self

    def orders(self, rotating_ring: Ring = "inner") -> FaultOrders:
        """Compute the fault orders for pure rolling; slip shifts real ones by 1 to 2 %.

        Parameters
        ----------
        rotating_ring : {"inner", "outer"}, optional

        Returns
        -------
        FaultOrders

        Examples
        --------
        >>> round(BEARINGS["6205"].orders().bpfo, 4)
        3.5848
        """
        ratio = self.element_mm / self.pitch_mm * math.cos(math.radians(self.contact_deg))
        return FaultOrders(
            bpfo=self.elements * (1 - ratio) / 2,
            bpfi=self.elements * (1 + ratio) / 2,
            bsf=self.pitch_mm / self.element_mm * (1 - ratio**2) / 2,
            ftf=(1 - ratio if rotating_ring == "inner" else 1 + ratio) / 2,
        )


# Suffixes for seals, shields, snap rings, clearance and precision leave the geometry unchanged.
# Others, such as E, denote another internal design.
SUFFIX = "2?RS[1HLR]?|2?RZ|2?ZR?|ZZ|DDU|LL[BU]|VV|NR?|C[2-5MN]|P[0456]|JEM"
MAKER = "SKF|FAG|NSK|NTN|KOYO|TIMKEN|REXNORD|LDK"
# As published for the CWRU (SKF 6205, 6203), IMS (ZA-2115) and XJTU-SY (UER204) data sets.
BEARINGS = frozendict(
    {
        "6205": Bearing(elements=9, element_mm=7.94, pitch_mm=39.04),
        "6203": Bearing(elements=8, element_mm=6.7462, pitch_mm=28.4988),
        "ZA-2115": Bearing(elements=16, element_mm=8.4074, pitch_mm=71.501, contact_deg=15.17),
        "UER204": Bearing(elements=8, element_mm=7.92, pitch_mm=34.55),
    }
)


def find_bearing(designation: str) -> Bearing:
    """Look a designation up, ignoring case, the maker and suffixes that keep the geometry.

    Parameters
    ----------
    designation : str
        Such as "6205-2RS", or "FILE.toml:NAME" for a catalogue with a table of geometry for each
        name. The catalogue in the variable `EVRIG_BEARINGS` precedes the built-in one.

    Returns
    -------
    Bearing

    Raises
    ------
    InputError
        If the designation is unknown, or the catalogue is invalid.

    Examples
    --------
    >>> find_bearing("SKF 6205-2RSH/C3") == BEARINGS["6205"]
    True
    """
    path, _, name = designation.rpartition(":")
    catalogue = {} if path else dict(BEARINGS)
    if path := path or os.environ.get("EVRIG_BEARINGS", ""):
        for key, table in read_toml(path).items():
            catalogue[key] = validate_config(Bearing, table, f"{path}: {key}")
    text = re.sub(r"[\s_./-]", "", name)
    for key in reversed(sorted(catalogue, key=len)):  # noqa: C413 (of equal lengths, the user's first)
        base = re.escape(re.sub(r"[\s_./-]", "", key))
        if re.fullmatch(f"({MAKER})?{base}({SUFFIX}){{0,5}}", text, re.IGNORECASE):
            return catalogue[key]
    raise InputError(
        f"no geometry is known for {name!r}: give its orders, its geometry or a catalogue file, "
        f"or {format_suggestion('', catalogue)}"
    )


class BearingNameplate(NameplateSection):
    """The nameplate keys of a rolling bearing.

    Parameters
    ----------
    bearing : str or Bearing, optional
        A designation for `find_bearing`, such as "6205-2RS", or the geometry.
    orders : FaultOrders, optional
        Takes precedence over `bearing`.
    rotating_ring : {"inner", "outer"}, optional
    tacho : str, optional
        Name of the channel of pulses, pulse times or shaft speed.
    pulses_per_turn : int, optional
        Tacho pulses for each revolution.
    pole_pairs : int, optional
        Pole pairs of the motor, whose tone at twice the electrical frequency is then no fault.
    """

    IDENTIFYING_KEYS: ClassVar[tuple[str, ...]] = ("bearing", "orders")
    CHANNEL_KEYS: ClassVar[tuple[str, ...]] = ("tacho",)

    bearing: Bearing | None = None
    orders: FaultOrders | None = None
    rotating_ring: Ring = "inner"
    tacho: str | None = None
    pulses_per_turn: Annotated[int, Field(ge=1, le=100_000)] = 1
    pole_pairs: Annotated[int, Field(ge=1, le=1000)] | None = None

    @field_validator("bearing", mode="before")
    @classmethod
    def _look_up_designation(cls, value: object) -> object:
        if not isinstance(value, str | int):
            return value
        return find_bearing(str(value))

    @property
    def fault_orders(self) -> FaultOrders | None:
        """The orders as given, or else from the geometry."""
        if self.orders is None and self.bearing is not None:
            return self.bearing.orders(self.rotating_ring)
        return self.orders


WHEEL = MachineType(
    BearingNameplate,
    frozendict(
        outer=FaultKind("an outer-race defect", is_switchable=False),
        inner=FaultKind("an inner-race defect", is_switchable=False),
        ball=FaultKind("a rolling-element defect", is_switchable=False),
        cage=FaultKind("a cage defect", is_switchable=False),
    ),
    "simulator:Wheel",
)
