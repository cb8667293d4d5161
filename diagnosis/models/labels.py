"""The true label of each window of a recording."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recordings.faults import HEALTHY, Fault, Truth, faults_of, label_of


def label_windows(
    truth: Truth | None, label: str, starts_s: ArrayLike, stops_s: ArrayLike
) -> NDArray[np.str_]:
    """Return the label of each window, in time order, of a recording labelled `label`.

    If `truth` has fault spans, a window has the faults whose span overlaps it by at least half of
    the shorter of the two. A window with all of the recording's faults keeps `label`.

    >>> from recordings import FaultSpan
    >>> truth = Truth("outer", (FaultSpan(Fault("outer"), 1.2, 3.0),))
    >>> label_windows(truth, "outer", [0, 1, 2], [1, 2, 3]).tolist()
    ['healthy', 'outer', 'outer']
    """
    starts, stops = np.asarray(starts_s, dtype=np.float64), np.asarray(stops_s, dtype=np.float64)
    label = label_of(faults_of(label))
    if truth is None or not truth.spans:
        return np.full(len(starts), label)
    active: list[set[Fault]] = [set() for _ in starts]
    for fault, start_s, stop_s in truth.spans:
        for index in range(stops.searchsorted(start_s), starts.searchsorted(stop_s, "right")):
            overlap_s = min(stop_s, stops[index]) - max(start_s, starts[index])
            if overlap_s >= min(stop_s - start_s, stops[index] - starts[index]) / 2:
                active[index].add(fault)
    all_faults = {span.fault for span in truth.spans} if label != HEALTHY else None
    return np.array([label if faults == all_faults else label_of(faults) for faults in active], str)
