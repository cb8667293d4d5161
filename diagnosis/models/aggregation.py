"""The one rule that turns the predictions for a recording's windows into a verdict."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from diagnosis.verdict import UNDECIDED, Verdict
from recordings.faults import HEALTHY, faults_of, label_of

MIN_FAULT_FRACTION = 0.6  # of all windows
MIN_RUN_LENGTH = 3  # consecutive windows that count as a sustained prediction
MIN_SUSTAINED_FRACTION = 0.8  # of the windows with any fault, for a fault that starts part-way
DEFAULT_MIN_HEALTHY_FRACTION = 0.75  # of all windows
MIN_HEALTHY_FRACTIONS = frozendict(engine=0.99)  # one faulty window may be an occasional misfire
HEALTHY_PATTERN = re.compile(  # on the lower-case letters of a label
    "(healthy?|normal|nominal|good|ok|okay|intact|baseline|undamaged|none|nonfaulty"
    "|no(fault|defect|damage)s?(found)?|(fault|defect|damage)free)"
    "(baseline|bearing|engine|motor|machine|condition|state|operation|data|hp|rpm)*"
)


def normalise_label(label: str) -> str:
    """Return the canonical form of a label, in which the usual synonyms are `healthy`.

    >>> [normalise_label(label) for label in ("Normal_1", "no fault", "abnormal", "Outer + inner")]
    ['healthy', 'healthy', 'abnormal', 'inner+outer']
    """
    is_healthy = HEALTHY_PATTERN.fullmatch("".join(filter(str.isalpha, label.lower())))
    return HEALTHY if is_healthy else label_of(faults_of(label))


def aggregate_predictions(
    labels: Sequence[str],
    machine: str | None,
    rejected_count: int = 0,
    unusable: Sequence[str] = (),
    abstention: tuple[str, str] = ("method_abstained", UNDECIDED),
) -> Verdict:
    """Return the verdict on consecutive windows, for built-in methods and users' estimators alike.

    A fault needs a clear majority, or sustained runs with no competing fault. `no-fault-found`
    needs nearly all windows healthy, and most of the recording analysed.

    Parameters
    ----------
    labels : sequence of str
        The prediction for each valid window, in time order; `undecided` where there is none.
    machine : str or None
        The machine type, which selects the required fraction of healthy windows.
    rejected_count : int
        Number of windows that were excluded as invalid.
    unusable : sequence of str
        The reason for each block of the recording that gave no window.
    abstention : tuple of str
        The reason code and the phrase for the `undecided` windows.

    Returns
    -------
    Verdict
    """
    labels = list(map(normalise_label, labels))
    counts, total = Counter(labels), len(labels)
    runs = (list(run) for _, run in itertools.groupby(labels))
    sustained = Counter(*run for run in runs if len(run) >= MIN_RUN_LENGTH)
    abstained_count = counts.pop(UNDECIDED, 0)
    parts = [*counts.most_common(), (abstention[1], abstained_count)]
    summary = ", ".join(f"{count} {label}" for label, count in parts if count)
    notes = [f"of {total} window{'s' * (total != 1)}: {summary}"] if total else []
    notes += unusable[:1]
    if rejected_count:
        notes.append(f"{rejected_count} windows excluded as clipped, NaN, flat or out of sync")
    reason = "; ".join(notes) or "the recording is too short for one window"
    healthy_count = counts.pop(HEALTHY, 0)
    for label, count in counts.most_common(1):
        is_sustained = sustained[label] >= MIN_SUSTAINED_FRACTION * counts.total()
        if count >= MIN_FAULT_FRACTION * total or (is_sustained and count > abstained_count):
            return Verdict.of(label, reason, count / total)
    min_fraction = MIN_HEALTHY_FRACTIONS.get(machine or "", DEFAULT_MIN_HEALTHY_FRACTION)
    is_healthy = healthy_count >= min_fraction * total and set(sustained) <= {HEALTHY}
    if unusable or rejected_count > total:
        return Verdict.of(UNDECIDED, reason, reason_code="signal_unusable")
    if total and is_healthy:
        return Verdict.of(HEALTHY, reason)
    reason_code = abstention[0] if abstained_count > counts.total() else "windows_disagree"
    return Verdict.of(UNDECIDED, reason, reason_code=reason_code if total else "too_short")
