"""Scoring a live diagnosis by events: each fault's onset, each false alarm and each firing."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import gammaincinv

from diagnosis.models.aggregation import normalise_label
from diagnosis.verdict import UNDECIDED
from evrig_core.display import Displayable
from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.faults import Fault, FaultSpan, faults_of, label_of
from recordings.manifest import Entry
from recordings.nameplate import Nameplate
from scenarios import methods
from scenarios.checks import Check
from scenarios.datasets import labelled
from scenarios.datasets.sessions import SessionEntry
from scenarios.evaluation.runner import resolve_timeout
from scenarios.evaluation.scores import Proportion
from scenarios.monitoring.polling import PolledMonitor, get_default_memory_s
from scenarios.sessions.runner import LIVE_BLOCK_S
from scenarios.workers import Progress, Workers

RELEASE_S = 1.0  # an alarm may outlast its fault by memory_s and this, for the verdict's interval
MAX_UNDECIDED_FRACTION = 0.5  # of the time, for the absence of false alarms to count
FIRING_TOLERANCE_S = 0.0015  # under half the firing interval of six cylinders at 6000 rpm


class FaultEvent(NamedTuple):
    """The onset of a fault, or one misfired firing.

    Attributes
    ----------
    file, label : str
    time_s : float
        When it began [s].
    latency_s : float or None
        Time until the method reported it [s]; None if it did not.
    """

    file: str
    label: str
    time_s: float
    latency_s: float | None


@dataclass
class FileEvents:
    """The events of one file. `reports_firings` says whether any verdict listed firings."""

    file: str
    onsets: list[FaultEvent] = field(default_factory=list)
    firings: list[FaultEvent] = field(default_factory=list)
    reports_firings: bool = False
    false_firing_count: int = 0
    false_alarm_count: int = 0
    wrong_fault_count: int = 0
    fault_free_s: float = 0.0
    undecided_s: float = 0.0
    duration_s: float = 0.0
    cpu_s: float = 0.0


@dataclass(frozen=True)
class EventEvaluation(Displayable):
    """One method's live verdicts on a manifest, scored by events.

    Attributes
    ----------
    method : str
    files : sequence of FileEvents
        One per file, in the manifest's order.
    """

    method: str
    files: Sequence[FileEvents]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig evaluate --events --json` prints."""

        def sum_field(name: str) -> Any:
            return sum(getattr(file, name) for file in self.files)

        alarm_count, hours = sum_field("false_alarm_count"), sum_field("fault_free_s") / 3600
        firings = None
        if sum_field("reports_firings"):
            firings = _summarise_events([*file.firings for file in self.files])
            firings["false"] = sum_field("false_firing_count")
        loads = [file.cpu_s / file.duration_s for file in self.files]
        return {
            "method": self.method,
            "onsets": _summarise_events([*file.onsets for file in self.files]),
            "firings": firings,
            "false_alarms": {
                "count": alarm_count,
                "hours": hours,
                "per_hour": alarm_count / hours if hours else None,
                # The one-sided 95 % bound on the rate of a Poisson process.
                "upper_per_hour": gammaincinv(alarm_count + 1, 0.95) / hours if hours else None,
            },
            "wrong_faults": sum_field("wrong_fault_count"),
            "undecided_fraction": sum_field("undecided_s") / sum_field("duration_s"),
            "cpu_load": {"median": float(np.median(loads)), "max": max(loads)},
        }

    def check_bounds(
        self,
        *,
        min_detection: float | None = None,
        max_latency_s: float | None = None,
        max_alarms_per_hour: float | None = None,
    ) -> list[Check]:
        """Check the scores against the bounds of a regression test. What is unmeasured fails.

        Parameters
        ----------
        min_detection : float, optional
            The least fraction of the onsets that is detected.
        max_latency_s : float, optional
            The longest latency of an onset [s]. Without `min_detection`, a missed onset fails too.
        max_alarms_per_hour : float, optional
            The highest measured rate of false alarms. It fails if the method is undecided for
            more than half of the time.

        Returns
        -------
        list of Check
            One for each bound that is given.
        """
        score, checks = self.as_json(), []
        onsets, alarms = score["onsets"], score["false_alarms"]
        detected = Proportion(onsets["detected"]["count"], onsets["detected"]["total"])
        actual = f"detected {detected}" if detected.total else "the manifest has no fault"
        if min_detection is not None:
            passed = detected.rate is not None and detected.rate >= min_detection
            checks.append(Check(f"onsets detected at least {min_detection:g}", passed, actual))
        if max_latency_s is not None:
            latency_s = onsets["latency_s"].get("max", math.inf)
            is_complete = min_detection is not None or detected.rate == 1
            actual += f", the latest after {latency_s:g} s" * bool(detected.rate)
            passed = bool(detected.rate) and is_complete and latency_s <= max_latency_s
            checks.append(Check(f"latency at most {max_latency_s:g} s", passed, actual))
        if max_alarms_per_hour is not None:
            fraction = score["undecided_fraction"]
            passed = bool(alarms["hours"]) and alarms["per_hour"] <= max_alarms_per_hour
            actual = (
                f"{alarms['count']} in {3600 * alarms['hours']:.0f} s without a fault; "
                f"undecided for {100 * fraction:.0f} % of the time"
            )
            name = f"false alarms at most {max_alarms_per_hour:g} an hour"
            checks.append(Check(name, passed and fraction <= MAX_UNDECIDED_FRACTION, actual))
        return checks

    @property
    def file_checks(self) -> list[Check]:
        """For each file, a check of each onset, and a check that it has no other alarm."""
        checks = []
        for each in self.files:
            for _, label, time_s, latency_s in each.onsets:
                name = f"{each.file}: detects {label} from {time_s:.2f} s"
                actual = "missed" if latency_s is None else f"after {latency_s:g} s"
                checks.append(Check(name, latency_s is not None, actual, latency_s))
            counts = each.false_alarm_count, each.wrong_fault_count
            is_decided = each.undecided_s < each.duration_s - TIME_TOLERANCE_S
            actual = "false alarms: {}, wrong faults: {}".format(*counts)
            actual = actual if is_decided else "undecided throughout"
            checks.append(
                Check(f"{each.file}: no other alarm", is_decided and not any(counts), actual)
            )
        return checks


def _summarise_events(events: Sequence[FaultEvent]) -> dict[str, Any]:
    """Return the detection rate and the distribution of latency, with each event."""
    latencies_s = [event.latency_s for event in events if event.latency_s is not None]
    levels = {"min": 0.0, "median": 0.5, "p95": 0.95, "max": 1.0} if latencies_s else {}
    return {
        "detected": Proportion(len(latencies_s), len(events)).as_json(),
        "latency_s": {k: round(float(np.quantile(latencies_s, q)), 6) for k, q in levels.items()},
        "events": [event._asdict() for event in events],
    }


def evaluate_events(
    manifest: PathLike,
    method: methods.MethodSpec = None,
    *,
    memory_s: float | None = None,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout_s: float | None = None,
    progress: Progress | None = None,
) -> EventEvaluation:
    """Feed each file of a manifest to a method as a session does, and score its live verdicts.

    Parameters
    ----------
    manifest : path-like
        A manifest with a `label` column, or a dataset's directory. A file's ground truth gives the
        times of its faults. If it has none, the faults of its label last for the whole file.
    method : optional
        A streaming class, a function, a `Model` or the Path of one. By default the training-free
        diagnosis.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default that of a session.
    rate_hz, nameplate, jobs, scheduler, timeout_s, progress : optional
        As for `evaluate`.

    Returns
    -------
    EventEvaluation

    Raises
    ------
    InputError
        If the method needs training, raises an exception or times out, or a file is unreadable.
    """
    if memory_s is not None and not 0 < memory_s < math.inf:
        raise InputError(f"memory_s must be above 0 s and finite, got {memory_s}")
    workers = Workers(jobs, scheduler, progress)
    resolved = methods.resolve_trained_method(method, None)
    entries = labelled.read_labelled_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    duration_s = labelled.estimate_duration_s(entries)
    timeout_s = resolve_timeout(timeout_s, resolved, workers, duration_s)
    score = partial(_score_file, resolved, memory_s)
    files = workers.map(score, entries, len(entries), duration_s, timeout_s)
    return EventEvaluation(resolved.name, list(files))


def _score_file(method: methods.TrainedMethod, memory_s: float | None, entry: Entry) -> FileEvents:
    """Feed one file to a new monitor, and score its verdicts."""
    result = FileEvents(entry.columns.get("file", entry.path.name))
    spans: set[FaultSpan] = set()
    alarms: list[tuple[float, set[Fault]]] = []  # the faults named at the end of each block
    flagged: dict[float, tuple[Fault, float]] = {}  # by a firing's time: its fault, first report
    with add_error_context(entry.path), entry.stream() as source:
        memory_s = memory_s or get_default_memory_s(source.nameplate)
        method = method.apply_columns(entry.columns)
        monitor = PolledMonitor(method.create_monitor(source.nameplate, memory_s))
        for block in source.blocks(LIVE_BLOCK_S):
            spans.update(block.truth.spans if block.truth else ())
            blind_block, started_s = block.blind(), time.process_time()
            monitor.feed_block(blind_block)
            verdict = monitor.verdict
            result.cpu_s += time.process_time() - started_s
            result.duration_s += block.seconds
            result.undecided_s += block.seconds * (verdict.verdict == UNDECIDED)
            alarms.append((block.stop_s, {Fault(f.kind, f.cylinder) for f in verdict.faults}))
            if (misfires := getattr(verdict.evidence, "misfires", None)) is not None:
                result.reports_firings = True
                for each in misfires:
                    flagged.setdefault(each.time_s, (Fault("misfire", each.cylinder), block.stop_s))
        if not alarms:
            raise InputError("has no samples")
    name, stop_s = result.file, alarms[-1][0]
    start_s, faults = stop_s - result.duration_s, faults_of(normalise_label(str(entry.label)))
    # Neither a label nor a session's commands say which firings misfired.
    is_commanded = isinstance(entry, SessionEntry) and spans & {*entry.spans}
    if (spans or not faults) and not is_commanded:
        result.firings, result.false_firing_count = _match_firings(name, spans, flagged, start_s)
    spans = spans or {FaultSpan(fault, start_s, stop_s) for fault in faults}
    _score_alarms(result, _merge_spans(spans, memory_s + RELEASE_S), alarms, start_s)
    return result


def _merge_spans(spans: set[FaultSpan], hold_s: float) -> list[FaultSpan]:
    """Extend each span by `hold_s`, and merge those of one fault that then overlap."""
    merged: dict[Fault, list[FaultSpan]] = {}
    for fault, start_s, stop_s in sorted(spans, key=lambda span: span.start_s):
        episodes = merged.setdefault(fault, [])
        if episodes and start_s <= episodes[-1].stop_s:
            episodes[-1] = episodes[-1]._replace(stop_s=max(episodes[-1].stop_s, stop_s + hold_s))
        else:
            episodes.append(FaultSpan(fault, start_s, stop_s + hold_s))
    return [*episodes for episodes in merged.values()]


def _matches_fault(reported: Fault, actual: Fault) -> bool:
    """Return whether `reported` is `actual`, which may leave the cylinder open."""
    return actual in (reported, Fault(reported.kind))


def _score_alarms(
    result: FileEvents,
    episodes: Sequence[FaultSpan],
    alarms: Sequence[tuple[float, set[Fault]]],
    start_s: float,
) -> None:
    """Add the onsets, the false alarms and the fault-free time to `result`."""
    latencies_s: dict[FaultSpan, float] = {}
    previous_s, previous, previous_false = start_s, set[Fault](), set[Fault]()
    for time_s, named in alarms:
        active = [e for e in episodes if e.start_s < time_s - TIME_TOLERANCE_S <= e.stop_s]
        for episode in active:  # an alarm that precedes the onset does not detect it
            if any(_matches_fault(fault, episode.fault) for fault in named - previous):
                latencies_s.setdefault(episode, round(time_s - max(episode.start_s, start_s), 6))
        false = {f for f in named if not any(_matches_fault(f, each.fault) for each in active)}
        if active:
            result.wrong_fault_count += len(false - previous_false)
        else:
            result.false_alarm_count += len(false - previous_false)
            result.fault_free_s += time_s - previous_s
        previous_s, previous, previous_false = time_s, named, false
    result.onsets = [
        FaultEvent(result.file, label_of([e.fault]), max(e.start_s, start_s), latencies_s.get(e))
        for e in episodes
    ]


def _match_firings(
    name: str, spans: set[FaultSpan], flagged: dict[float, tuple[Fault, float]], start_s: float
) -> tuple[list[FaultEvent], int]:
    """Return each true misfire, and the number of flagged firings that match none."""
    times_s = np.array(sorted(flagged))
    is_false, events = np.ones(len(times_s), dtype=np.bool_), []
    for fault, time_s, _ in sorted(spans, key=lambda span: span.start_s):
        if fault.kind != "misfire" or time_s < start_s:
            continue
        bounds_s = time_s - FIRING_TOLERANCE_S, time_s + FIRING_TOLERANCE_S
        is_false[rows := slice(*times_s.searchsorted(bounds_s))] = False
        reports = [flagged[each] for each in times_s[rows]]
        reported_s = [when_s for each, when_s in reports if each in (fault, Fault(fault.kind))]
        latency_s = round(min(reported_s) - time_s, 6) if reported_s else None
        events.append(FaultEvent(name, label_of([fault]), time_s, latency_s))
    # Successive verdicts may refine the time of one firing.
    gaps_s = np.diff(times_s[is_false], prepend=-np.inf)
    return events, int(np.sum(gaps_s > FIRING_TOLERANCE_S))
