"""One verdict on a machine, from the verdicts on its parts."""

from collections.abc import Sequence
from dataclasses import replace

from diagnosis.verdict import UNDECIDED, Verdict


def combine_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """Return `fault` if any part has one, `no-fault-found` if all parts pass, else `undecided`.

    The reason is that of the parts that decide. The speed and the evidence are those of the last
    part that has them.
    """
    outcomes = {verdict.verdict for verdict in verdicts}
    outcome = next(name for name in ("fault", UNDECIDED, "no-fault-found") if name in outcomes)
    deciding = [verdict for verdict in verdicts if verdict.verdict == outcome]
    return replace(
        deciding[0],
        faults=[*verdict.faults for verdict in deciding],
        reason="; ".join(verdict.reason for verdict in deciding),
        measurements=[*verdict.measurements for verdict in verdicts],
        details={**verdict.details for verdict in verdicts},
        **{
            name: value
            for verdict in verdicts
            for name in ("rpm", "turns", "evidence")
            if (value := getattr(verdict, name)) is not None
        },
    )
