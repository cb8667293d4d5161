"""Order-domain features, which mean the same on any rig."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from diagnosis.bearing.attribution import get_order_limits
from diagnosis.bearing.classification import WindowResult
from diagnosis.bearing.measurement import Reason, WindowAnalysis
from diagnosis.bearing.messages import format_result
from diagnosis.bearing.windows import create_buffers
from diagnosis.features.windows import UnusableRecordingError, WindowFeatures, join_windows
from evrig_core.arrays import Float64Array
from recordings.recording import Recording

MIN_WINDOW_S = 4.0
MIN_WINDOW_REVOLUTIONS = 20
DEFECTS = ("outer", "inner", "ball")
MEASURES = ("height", "strength", "depth", "lead")
ORDER_FEATURES = tuple(f"{kind} {measure}" for kind in DEFECTS for measure in MEASURES)


def order_features(recording: Recording) -> Float64Array:
    """Describe the strongest family of envelope lines near the order of each defect.

    Parameters
    ----------
    recording : Recording
        Its nameplate must give fault orders, and a tacho or `rpm`. The first vibration channel
        is cut into windows of at least 4 s and 20 revolutions.

    Returns
    -------
    ndarray, shape (window_count, 12)
        The columns are `ORDER_FEATURES`. For each defect: the mean log significance of the first
        two harmonics (`height`) and of all eight (`strength`), ln(1 + 10 × modulation depth),
        and the lead of `strength` over the median defect's. They are 0 for an unknown order.

    Raises
    ------
    InputError
        If the fault orders are unknown, or no window is usable.
    """
    return extract_order_windows(recording).inputs["order features"]


def extract_order_windows(recording: Recording) -> WindowFeatures:
    """Return `order_features` with the times and speeds of their windows."""
    nameplate = recording.nameplate
    if not nameplate.fault_orders:
        raise UnusableRecordingError(
            "the bearing's fault orders are unknown: the nameplate must set bearing or orders"
        )
    window_s = max(MIN_WINDOW_S, 60 * MIN_WINDOW_REVOLUTIONS / (nameplate.rpm or math.inf))
    count = max(int(recording.seconds / window_s + 1e-6), 1)
    buffer = create_buffers(recording, nameplate)[0]
    buffer.append_block(recording)
    parts, reasons = [], []
    for start_s, stop_s in pairwise(np.linspace(recording.start_s, recording.stop_s, count + 1)):
        analysis = buffer.analyse_interval(start_s, stop_s)
        window = analysis.measurement
        if window.failure or window.speed_source == "vibration" or not window.rpm:
            result = WindowResult(window, window.failure or Reason("speed_unknown"))
            reasons.append(format_result(result, analysis.lines))
            continue
        parts.append(
            WindowFeatures(
                inputs={"order features": _compute_features(analysis)[None]},
                starts_s=np.array([start_s]),
                stops_s=np.array([stop_s]),
                rpm=np.array([window.rpm.mean]),
                speed=window.rpm,
                revolutions=window.revolution_count,
            )
        )
    if not parts:
        raise UnusableRecordingError(reasons[0])
    return replace(join_windows(parts), rejected_count=len(reasons))


def _compute_features(analysis: WindowAnalysis) -> Float64Array:
    """Return one row of ORDER_FEATURES. Saved models depend on the definition of each."""
    detector, ratio = analysis.detector, analysis.speed_ratio
    if ratio:
        detector.mask_lines(detector.get_harmonics(ratio))
    rows = np.zeros((len(DEFECTS), len(MEASURES)))
    for line in analysis.lines:
        if line.kind in DEFECTS:
            family = detector.find_family(*get_order_limits(line, ratio))
            rows[DEFECTS.index(line.kind), :3] = (
                np.log1p(family.significances[:2]).mean(),
                np.log1p(family.significances).mean(),
                math.log1p(10 * family.modulation_depth),
            )
    rows[:, 3] = np.maximum(rows[:, 1] - np.median(rows[:, 1]), 0)
    return rows.ravel()
