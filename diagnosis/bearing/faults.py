"""The characteristic orders of a bearing's faults."""

from typing import NamedTuple

from evrig_core.errors import InputError
from recordings.nameplate import Nameplate

PARTS = frozendict(outer="outer race", inner="inner race", ball="rolling element", cage="cage")


class FaultLine(NamedTuple):
    """The spectral line of one bearing fault.

    Attributes
    ----------
    kind : str
        `outer`, `inner`, `ball` or `cage`.
    order : float
        Impacts per shaft revolution.
    sideband : float
        The order at which the defect passes through the load zone; 0 if it does not.
    """

    kind: str
    order: float
    sideband: float


def fault_lines(nameplate: Nameplate) -> tuple[FaultLine, ...]:
    """Return the order and sideband spacing of each fault whose order is known.

    Parameters
    ----------
    nameplate : Nameplate
        Must set `bearing` or `orders`.

    Returns
    -------
    tuple of FaultLine
        A rolling element strikes both races, so its order is twice `bsf`.

    Raises
    ------
    InputError
        If `nameplate` gives no fault order.

    Examples
    --------
    >>> [round(line.order, 3) for line in fault_lines(Nameplate(bearing="6205"))]
    [3.585, 5.415, 4.713, 0.398]
    """
    orders = nameplate.fault_orders
    if not orders or not (orders.bpfo or orders.bpfi or orders.bsf or orders.ftf):
        raise InputError(
            "the bearing's fault orders are unknown: the nameplate must set bearing or orders",
            parameters=("bearing", "orders"),
        )
    inner_rotates = nameplate.rotating_ring == "inner"
    cage = orders.ftf
    if not cage and orders.bpfo and orders.bpfi:
        cage = (orders.bpfo if inner_rotates else orders.bpfi) / (orders.bpfo + orders.bpfi)
    lines = (
        FaultLine("outer", orders.bpfo or 0, float(not inner_rotates)),
        FaultLine("inner", orders.bpfi or 0, float(inner_rotates)),
        FaultLine("ball", 2 * (orders.bsf or 0), cage or 0),
        FaultLine("cage", orders.ftf or 0, 0),
    )
    return tuple(line for line in lines if line.order)
