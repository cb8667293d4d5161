"""The nameplate keys of a piston engine and its trigger wheel."""

import re
from itertools import pairwise
from typing import Annotated, ClassVar, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from evrig_core.errors import InputError
from recordings.machines import FaultKind, MachineType, NameplateSection

MAX_TEETH = 720
MAX_ENCODER_LINES = 10_000  # of an N-0 wheel
MAX_CYLINDERS = 16


def parse_tooth_angles_deg(wheel: str) -> tuple[float, ...]:
    """Return the angles of a crank wheel's teeth from its reference tooth, in increasing order.

    `N-M` lacks the last M of N even positions, and `N-M-K` also the K before the half turn.

    >>> parse_tooth_angles_deg("6-1"), parse_tooth_angles_deg("8-2-1")
    ((0.0, 60.0, 120.0, 180.0, 240.0), (0.0, 45.0, 90.0, 180.0, 225.0))
    >>> parse_tooth_angles_deg("0/70/180/250")
    (0.0, 70.0, 180.0, 250.0)
    """
    if re.fullmatch(r"\s*\d{1,9}(\s*-\s*\d{1,9})+\s*", wheel):
        return _compute_tooth_angles_deg(wheel, *map(int, wheel.split("-")))
    if not re.fullmatch(r"\s*\d+(\.\d*)?(\s*/\s*\d+(\.\d*)?)+\s*", wheel):
        raise InputError(
            f"{wheel!r:.60} is no crank wheel; give positions minus missing teeth (60-2, 36-2-1, "
            "24-0) or the teeth's angles in degrees (0/70/180/250)"
        )
    angles = tuple(map(float, wheel.split("/")))
    if len(angles) > MAX_TEETH:
        raise InputError(f"a wheel has at most {MAX_TEETH} teeth, got {len(angles)}")
    if any(b <= a for a, b in pairwise(angles)) or angles[-1] - angles[0] >= 360:
        raise InputError(f"tooth angles must rise and span less than 360 degrees: {wheel!r:.60}")
    return tuple(angle - angles[0] for angle in angles)


def _compute_tooth_angles_deg(wheel: str, positions: int, *gaps: int) -> tuple[float, ...]:
    """Return the tooth angles of `positions` equal positions with `gaps` missing teeth."""
    if len(gaps) > 2:
        raise InputError(
            f"makers place the gaps of a {wheel:.60} wheel differently; "
            "give its teeth's angles in degrees, as in 0/10/20/50"
        )
    maximum = MAX_TEETH if any(gaps) else MAX_ENCODER_LINES
    if not 1 <= positions <= maximum:
        raise InputError(f"such a wheel has 1 to {maximum} positions, got {positions}")
    if len(gaps) == 2 and positions % 2:
        raise InputError(f"the two gaps of {wheel} need an even number of positions")
    sector = positions // len(gaps)
    if max(gaps) >= sector:
        raise InputError(f"{wheel} leaves no teeth between its gaps")
    return tuple(
        360 * (part * sector + tooth) / positions
        for part, gap in enumerate(reversed(gaps))
        for tooth in range(sector - gap)
    )


class EngineNameplate(NameplateSection):
    """A four-stroke engine that fires at even intervals.

    Parameters
    ----------
    wheel : str, optional
        Trigger wheel: "60-2", or tooth angles such as "0/70/180/250". The reference tooth, at 0
        degrees, is the first after the gap, or the first listed.
    cam : str, optional
        Name of the cam sensor's channel.
    cylinders : int, optional
    firing_order : sequence of int or str, optional
        Such as "1-3-4-2".
    tdc_deg : float, optional
        Crank angle from the reference tooth to the top dead centre of cylinder 1 [degrees].
    cam_deg : float, optional
        Crank angle from cylinder 1's firing top dead centre to the rising cam edge [degrees].
    inertia_kg_m2 : float, optional
        Moment of inertia of all parts that rotate with the crankshaft [kg m²].
    displacement_l : float, optional
        Displacement of all cylinders [l].
    torque, manifold, fuel : str, optional
        Names of the channels of the load torque on the crankshaft, of the absolute intake manifold
        pressure, and of the fuel command, which is 0 in a fuel cut and 1 otherwise. By default
        `generator_torque`, `manifold_pressure` and `fuel_command`, where they exist.
    generator_pole_pairs : int, optional
        If set, `channel` names two or three phase currents of a synchronous generator on the
        crankshaft, whose phase replaces the trigger wheel.
    """

    IDENTIFYING_KEYS: ClassVar[tuple[str, ...]] = ("wheel", "generator_pole_pairs")
    CHANNEL_KEYS: ClassVar[tuple[str, ...]] = ("cam", "torque", "manifold", "fuel")

    wheel: str | None = None
    cam: str | None = None
    cylinders: Annotated[int, Field(ge=1, le=MAX_CYLINDERS)] | None = None
    firing_order: tuple[int, ...] | None = None
    tdc_deg: Annotated[float, Field(ge=0, lt=360)] | None = None
    cam_deg: Annotated[float, Field(ge=0, lt=720)] | None = None
    inertia_kg_m2: PositiveFloat | None = None
    displacement_l: PositiveFloat | None = None
    torque: str | None = None
    manifold: str | None = None
    fuel: str | None = None
    generator_pole_pairs: Annotated[int, Field(ge=1, le=100)] | None = None

    @field_validator("wheel")
    @classmethod
    def _validate_wheel(cls, wheel: str | None) -> str | None:
        if wheel is not None:
            parse_tooth_angles_deg(wheel)
        return wheel

    @field_validator("firing_order", mode="before")
    @classmethod
    def _split_text(cls, order: object) -> object:
        return re.split(r"[-,/\s]+", order.strip()) if isinstance(order, str) else order

    @model_validator(mode="after")
    def _validate_firing_order(self) -> Self:
        if (order := self.firing_order) is not None:
            count = self.cylinders or min(max(len(order), 1), MAX_CYLINDERS)
            if sorted(order) != list(range(1, count + 1)):
                raise ValueError(
                    f"firing_order must name each of cylinders 1 to {count} once, "
                    f"got {list(order)!s:.60}"
                )
        return self

    @property
    def cylinder_count(self) -> int | None:
        """`cylinders`, or as many as the firing order names."""
        return self.cylinders or len(self.firing_order or ()) or None

    @property
    def firing_sequence(self) -> tuple[int, ...]:
        """The known part of the firing order, from cylinder 1."""
        if order := self.firing_order:
            return order[order.index(1) :] + order[: order.index(1)]
        return (1, 2) if self.cylinders == 2 else (1,)


ENGINE = MachineType(
    EngineNameplate,
    frozendict(
        misfire=FaultKind("misfire", has_cylinder=True),
        compression_loss=FaultKind(
            "compression loss", has_cylinder=True, is_diagnosed=False, is_switchable=False
        ),
        late_burn=FaultKind("late combustion", has_cylinder=True, is_diagnosed=False),
    ),
    "simulator:Engine",
)
