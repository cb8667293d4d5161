"""The misfire diagnosis: its speed, its memory, and its accuracy firing by firing."""

import os
import pickle
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_time, register_benchmark, register_study
from diagnosis.engine import EngineMonitor
from diagnosis.monitor import BLOCK_S, diagnose
from recordings import Nameplate, Recording, Replay
from recordings.manifest import read_manifest
from simulator import Engine
from tests.support.misfire_study import OUTCOMES, PATTERNS, score_firings, simulate_specimen
from tests.support.rigid_engine import simulate_rigid_engine

SEED = 3031  # no threshold was tuned on this seed
EDGES = ("crank", "cam")
CURRENTS = (*(f"generator_current_{phase}" for phase in "abc"), "cam")
SIGNALS = {
    "edges": EDGES,
    "two voltages at 200 kS/s": Engine.WIRED,
    "three currents at 10 kS/s": CURRENTS,
}


def _create_misfiring_engine(channels: tuple[str, ...], rpm: float = 3000) -> Engine:
    engine = Engine({"rpm": rpm}, channels=channels)
    engine.inject({"kind": "misfire", "cylinder": 2, "probability": 0.2})
    return engine


def _poll_monitor(blocks: list[Recording], monitor: EngineMonitor | None = None) -> None:
    monitor = monitor or EngineMonitor(blocks[0].nameplate, memory_s=4)
    for block in blocks:
        monitor.feed(block)
        monitor.verdict()


@register_benchmark
def measure_misfire_speed() -> Iterator[Row]:
    for name, channels in SIGNALS.items():
        recording = _create_misfiring_engine(channels).read(20)
        diagnose(recording.between(0, 1))
        jobs = {
            "": partial(diagnose, recording),
            ", a verdict every 0.1 s": partial(_poll_monitor, [*Replay(recording).blocks(0.1)]),
        }
        for suffix, job in jobs.items():
            seconds, _ = measure_time(job, budget_s=1)
            note = f"{recording.seconds / seconds:.0f}× real time"
            is_headline = channels == EDGES and not suffix
            size = f"20 s of {name}{suffix}"
            yield Row("misfire-speed", size, seconds, note=note, is_headline=is_headline)


def _compare_live_cost(engine: Engine, duration_s: float) -> tuple[float, float, int]:
    """Return the CPU time [s] of one verdict and of one every 0.1 s, and the state's peak size."""
    file_monitor = EngineMonitor(engine.nameplate)
    live_monitor = EngineMonitor(engine.nameplate, memory_s=4)
    file_s = live_s = byte_count = 0
    for segment in engine.blocks(BLOCK_S, duration_s):
        blocks, started_s = [*Replay(segment).blocks(0.1)], time.process_time()
        file_monitor.feed(segment)
        file_s, started_s = file_s + time.process_time() - started_s, time.process_time()
        _poll_monitor(blocks, live_monitor)
        live_s += time.process_time() - started_s
        byte_count = max(byte_count, len(pickle.dumps(live_monitor)))
    started_s = time.process_time()
    expected = file_monitor.verdict()
    file_s += time.process_time() - started_s
    assert live_monitor.verdict().label == expected.label == "misfire-2"
    return file_s, live_s, byte_count


@register_study
def measure_misfire_live_cost() -> Iterator[dict]:
    _compare_live_cost(_create_misfiring_engine(EDGES), 3)  # loads the compiled decoder
    for name, rpm in [("edges", 1500), *((name, 3000) for name in SIGNALS)]:
        for length, duration_s, repeats in (("10 s", 10, 3), ("10 min", 600, 1)):
            runs = [
                _compare_live_cost(_create_misfiring_engine(SIGNALS[name], rpm), duration_s)
                for _ in range(repeats)
            ]
            file_s, live_s, byte_count = np.min(runs, axis=0)
            yield {
                "signal": f"{name}, {rpm} rpm",
                "length": length,
                "whole file": f"{duration_s / file_s:.0f}× real time",
                "a verdict every 0.1 s": f"{duration_s / live_s:.0f}× real time",
                "cost ratio": f"{live_s / file_s:.1f}",
                "monitor's state": f"{byte_count / 1e6:.1f} MB",
            }


def _summarise_scores(recordings: Iterable[Recording], *, has_firings: bool = True) -> dict:
    """Return the cells of a row: the pooled counts of firings, if requested, and of verdicts."""
    total = sum(map(score_firings, recordings), Counter())
    cells = {outcome: str(total[outcome]) for outcome in OUTCOMES}
    if not has_firings:
        return cells
    count = total["misfires"]
    return {
        "misfires found": f"{100 * total['found'] / count:.1f} % of {count:,}" if count else "",
        "false flags": f"{total['false']} in {total['healthy']:,}",
        **cells,
    }


@register_study
def measure_misfire_accuracy() -> Iterator[dict]:
    for pattern in PATTERNS:
        recordings = (simulate_specimen(pattern, unit, seed=SEED) for unit in range(80))
        yield {"misfire": pattern} | _summarise_scores(recordings)
    recordings = (
        simulate_specimen(pattern, unit, seed=SEED, channels=Engine.WIRED)
        for pattern in PATTERNS
        for unit in range(80, 84)
    )
    yield {"misfire": "all five, from voltages"} | _summarise_scores(recordings)
    balance = (*EDGES, "generator_torque", "manifold_pressure")
    for suffix, channels in (("", EDGES), (", with torque and manifold channels", balance)):
        for name, fault in (("healthy", None), ("opposite pair", {"cylinders": [2, 3]})):
            keys = {"rpm": 3000, "manifold_bar": 0.4, "channels": channels, "duration_s": 4}
            recordings = (_simulate_fault(unit, fault, **keys) for unit in range(40))
            condition = f"{name}, 3000 rpm, 0.4 bar{suffix}"
            yield {"misfire": condition} | _summarise_scores(recordings)


def _simulate_fault(
    unit: int, fault: dict | None, *, channels=EDGES, duration_s: float = 3, **parameters
) -> Recording:
    """Return a record of one specimen, by default at a random speed and load."""
    rng = np.random.default_rng([SEED, unit])
    rpm_range, min_bar = ((1200, 4000), 0.5) if channels == CURRENTS else ((1500, 3000), 0.4)
    point = {"rpm": rng.uniform(*rpm_range), "manifold_bar": rng.uniform(min_bar, 1)}
    engine = Engine(point | parameters, seed=SEED, unit=unit, channels=channels, settle_s=1)
    if fault:
        engine.inject({"kind": "misfire", **fault})
    return engine.read(duration_s)


def _tabulate_cylinder_counts(specimen_count: int, **options) -> Iterator[dict]:
    """Yield a row for each cylinder count, with the verdict counts of each fault in one cell."""
    for count in (2, 3, 4, 6):
        numbers = list(range(1, count + 1))
        row = {"cylinders": str(count)}
        for name, fault in {
            "healthy": None,
            "one burns 80 %": {"cylinder": 2, "burn": 0.8},
            "one dead": {"cylinder": 2},
            "8 % random": {"cylinders": numbers, "probability": 0.08},
            "first and last dead": {"cylinders": [1, count]},
            "all dead": {"cylinders": numbers},
        }.items():
            recordings = (
                _simulate_fault(unit, fault, cylinders=count, **options)
                for unit in range(specimen_count)
            )
            row[name] = " / ".join(_summarise_scores(recordings, has_firings=False).values())
        yield row


@register_study
def measure_misfire_cylinder_counts() -> Iterator[dict]:
    yield from _tabulate_cylinder_counts(20)


@register_study
def measure_misfire_from_currents() -> Iterator[dict]:
    yield from _tabulate_cylinder_counts(15, channels=CURRENTS, duration_s=2)


@register_study
def measure_misfire_other_engines() -> Iterator[dict]:
    wheels = {1: "12-1", 2: "36-1", 3: "36-2", 4: "0/70/180/250", 5: "60-2", 6: "36-1", 8: "60-2"}
    for cylinders, wheel in wheels.items():
        rng = np.random.default_rng([SEED, cylinders])
        recordings = (
            simulate_rigid_engine(
                cylinders=cylinders,
                wheel=wheel,
                rpm=rng.uniform(1000, 3500),
                load_bar=rng.uniform(0.35, 1),
                runout_deg=rng.uniform(0, 0.1),
                misfires=lambda *_, rate=rate, rng=rng: rng.random() < rate,
                seed=SEED + unit,
            )
            for unit, rate in enumerate([0, 0.08] * 20)
        )
        yield {"cylinders": str(cylinders), "wheel": wheel} | _summarise_scores(recordings)


def _simulate_dead_cylinders(unit: int, dead: Iterable[int], **parameters) -> Recording:
    """Return a record of the rigid model, by default at a random speed and load."""
    rng, dead = np.random.default_rng([SEED, unit]), set(dead)
    point = {"rpm": rng.uniform(1200, 3200), "load_bar": rng.uniform(0.4, 1)}
    return simulate_rigid_engine(
        **point | parameters, misfires=lambda _, number: number in dead, seed=SEED + unit
    )


@register_study
def measure_misfire_confounders() -> Iterator[dict]:
    def summarise_row(condition: str, model: str, recordings: Iterable[Recording]) -> dict:
        cells = _summarise_scores(recordings, has_firings=False)
        return {"condition": condition, "model": model, **cells}

    every_cylinder = {"cylinders": [1, 2, 3, 4]}
    for name, (fault, count) in {
        "all cylinders dead from 1.5 s": (every_cylinder | {"start_s": 1.5}, 20),
        "8 consecutive misfires in 40 firings": (every_cylinder | {"every": 40, "burst": 8}, 20),
        "one cylinder burns 80 %": ({"cylinder": 3, "burn": 0.8}, 80),
    }.items():
        yield summarise_row(name, "simulator", (_simulate_fault(k, fault) for k in range(count)))
    rng = np.random.default_rng(SEED)
    for (low, high), count in (((0.35, 0.65), 120), ((0.49, 0.51), 40)):
        ripples = rng.uniform([low, 0.1], [high, 0.6], (count, 2))
        for name, dead in (("healthy", []), ("one cylinder dead", [2])):
            recordings = (
                _simulate_dead_cylinders(k, dead, ripple=r) for k, r in enumerate(ripples)
            )
            yield summarise_row(
                f"load ripple at order {low} to {high}, {name}", "rigid", recordings
            )
    for name, dead in (("healthy", []), ("opposite pair dead", [2, 3])):
        keys = {"rpm": 2500, "load_bar": 0.5, "runout_deg": 0.3}
        recordings = (_simulate_dead_cylinders(unit, dead, **keys) for unit in range(40))
        yield summarise_row(f"0.3° of runout at 2500 rpm, {name}", "rigid", recordings)
    recordings = (
        _simulate_dead_cylinders(k, 1 + rng.permutation(n)[: rng.integers(2, n)], cylinders=n)
        for k, n in enumerate([3, 4, 5, 6, 8] * 20)
    )
    yield summarise_row("3 to 8 cylinders, from two to all but one dead", "rigid", recordings)


@register_study
def measure_misfire_real() -> Iterator[dict]:
    if not (data_directory := os.environ.get("EVRIG_DATA")):
        return
    cylinder_counts = {"one cylinder": 1, "inline four": 4}
    for entry in read_manifest(Path(data_directory) / "engine" / "manifest.csv"):
        columns = entry.columns
        count = next((n for text, n in cylinder_counts.items() if text in columns["note"]), None)
        recording = entry.read().described(Nameplate(cylinders=count))
        verdict = diagnose(recording)
        yield {
            "capture": entry.path.name,
            "wheel": recording.nameplate.wheel,
            "revolutions": f"{verdict.turns} ({columns['turns']})",
            "mean speed [rpm]": f"{verdict.rpm.mean:.1f} ({float(columns['rpm_mean']):.1f})",
            "reason code": f"`{verdict.reason_code}`",
        }
