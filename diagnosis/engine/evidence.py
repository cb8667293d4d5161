"""The measurements that an engine's verdict carries, for plots and for users' own analysis."""

from dataclasses import dataclass
from functools import cached_property

from diagnosis.engine.angle import CrankAngle, build_crank_angle
from diagnosis.engine.detector import MisfireDetector
from diagnosis.engine.firings import Misfire
from diagnosis.engine.wheel import RecordArray
from recordings.nameplate import Nameplate


@dataclass(frozen=True, eq=False)
class EngineEvidence:
    """The measurements behind an engine's verdict.

    Attributes
    ----------
    firings : structured ndarray
        One row per firing: `time_s`, `lost` (work deficit, as a fraction of a healthy firing's
        work), `misfired`, `cylinder` (0 if unknown), `position` (from 0) and `status` (0 if
        evaluated).
    turns : structured ndarray
        One row per revolution: its end, `time_s`, and its duration, `seconds`.
    nameplate : Nameplate
    """

    firings: RecordArray
    turns: RecordArray
    nameplate: Nameplate
    _detector: MisfireDetector

    @property
    def misfires(self) -> list[Misfire]:
        """Each flagged firing, in time order."""
        rows = self.firings[self.firings["misfired"]][["time_s", "cylinder", "position", "lost"]]
        return [Misfire(t, number or None, k + 1, lost) for t, number, k, lost in rows.tolist()]

    @cached_property
    def angle(self) -> CrankAngle | None:
        """The crank angle over the latest cycles in sync, at most 150; None if there are none."""
        teeth, cam_s = self._detector.teeth, self._detector.cam_s
        return build_crank_angle([(teeth, self._detector)], cam_s) if teeth.size > 1 else None
