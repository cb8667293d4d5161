"""The shipped examples, and the demo that runs the whole product on them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

lazy import tomlkit

from evrig_core.filesystem import (
    PathLike,
    check_directory_is_unused,
    find_unused_path,
    prepare_output_path,
    write_atomically,
)
lazy import hil
lazy import simulator
lazy from diagnosis.monitor import diagnose
lazy from recordings import storage
lazy from recordings.manifest import write_manifest
lazy from recordings.recording import Recording
lazy from scenarios import reports
lazy from scenarios.condition.series import compute_trends
lazy from scenarios.condition.tables import learn_baseline
lazy from scenarios.datasets.generation import simulate
lazy from scenarios.datasets.labelled import read_labelled_manifest
lazy from scenarios.evaluation.runner import evaluate
lazy from scenarios.monitoring.runner import run_monitor
lazy from scenarios.reports.header import add_file_sources
lazy from scenarios.sessions.serving import serve
lazy from scenarios.sessions.session import run
lazy from scenarios.training import train
lazy from scenarios.workers import Workers

EXAMPLES = Path(__file__).parent / "examples"
DEMO_OUTPUTS = ("engine*", "wheel*", "motor*", "report.html")
WHEEL = frozendict(machine="wheel", rpm=600)
LIFE_TEST = frozendict(machine="wheel", rpm=900, seconds=0.5, life={"interval_s": 60_000})
GOOD_UNIT_COUNT = 20
SPALL = frozendict(kind="outer", width_mm=0.3, depth_mm=0.1)
LIFE_FRACTION = 0.85  # of the endurance test that the report shows
ONSET_S = 5.0  # of the defect in the monitored wheel


def copy_examples(folder: PathLike = ".", *, overwrite: bool = False) -> list[Path]:
    """Copy the example scenarios, sessions and scripts into a directory.

    Parameters
    ----------
    folder : path-like
        The destination directory.
    overwrite : bool
        Replace files of the same names.

    Returns
    -------
    list of Path

    Raises
    ------
    InputError
        If one of the files exists and `overwrite` is not set. Nothing is then copied.
    """
    examples = sorted(path for path in EXAMPLES.iterdir() if path.is_file())
    targets = [
        prepare_output_path(Path(folder) / path.name, overwrite=overwrite) for path in examples
    ]
    return [shutil.copyfile(*pair) for pair in zip(examples, targets, strict=True)]


def demo(
    out: PathLike | None = None, *, overwrite: bool = False, say: Callable[[str], None] = print
) -> Path:
    """Run each main feature once on simulated machines, and write one report of them all.

    Parameters
    ----------
    out : path-like, optional
        The output directory. By default a new `evrig-demo`.
    overwrite : bool
        Replace the results of an earlier demo in `out`.
    say : callable
        Called with each line of text.

    Returns
    -------
    Path
        The output directory.

    Raises
    ------
    InputError
        If `out` holds earlier results and `overwrite` is not set.
    """
    directory = Path(out) if out else find_unused_path(Path("evrig-demo"))
    if not overwrite:
        check_directory_is_unused(directory, DEMO_OUTPUTS)
    say("All data are simulated. The first run also compiles the simulators.")
    # Each machine's simulator is compiled once, in one process.
    chapters = _demonstrate_engine, _demonstrate_wheel, _demonstrate_motor
    run_chapter = partial(_run_chapter, directory=directory.absolute(), overwrite=overwrite)
    sections = []
    for chapter in Workers(jobs=-1).map(run_chapter, chapters, len(chapters), 0):
        for line in chapter.lines:
            say(line)
        sections += chapter.sections
    reports.write_page(sections, page := directory / "report.html", overwrite=overwrite)
    say(f"\nOpen {page} in a browser, and print it for a PDF.")
    say("Next: `evrig examples` copies scenarios and sessions to start from.")
    return directory


@dataclass
class _Chapter:
    """The output of the demo on one machine."""

    directory: Path
    overwrite: bool
    lines: list[str] = field(default_factory=list)
    sections: list[reports.Section] = field(default_factory=list)

    def add_result(self, name: str, text: object) -> None:
        self.lines.append(f"  {name:17}{text}")

    def add_diagnosis(self, name: str, heading: str, recording: Recording) -> None:
        """Add the verdict on `recording`, and save its plots as a picture."""
        section = reports.of_verdict(heading, diagnose(recording), recording)
        path = self.directory / f"{recording.nameplate.machine}.png"
        reports.write_picture(section, path, overwrite=self.overwrite)
        self.add_result(name, section.sentence)
        self.sections.append(section)

    def write_scenario(self, name: str, **keys: object) -> Path:
        """Write a scenario file, which the user can edit and run again."""
        path = self.directory / f"{name}.toml"
        with write_atomically(path, overwrite=self.overwrite) as temporary_path:
            temporary_path.write_text(tomlkit.dumps(keys))
        return path

    def simulate_dataset(self, scenario: Path, name: str) -> Path:
        return simulate(scenario, self.directory / name, jobs=1, overwrite=self.overwrite)


def _run_chapter(
    demonstrate: Callable[[_Chapter], None], directory: Path, overwrite: bool
) -> _Chapter:
    demonstrate(chapter := _Chapter(directory, overwrite))
    return chapter


def _demonstrate_engine(chapter: _Chapter) -> None:
    """Generate a dataset, train and score a method, and diagnose through a virtual DAQ."""
    directory, overwrite, scenario = (
        chapter.directory,
        chapter.overwrite,
        EXAMPLES / "engine_sweep.toml",
    )
    chapter.lines.append("\nRange extender")
    entries = read_labelled_manifest(chapter.simulate_dataset(scenario, "engine"))
    chapter.add_result("dataset", f"{len(entries)} labelled recordings in engine/")
    manifests = [directory / f"engine-{subset}.csv" for subset in ("train", "test")]
    for path, is_held_out in zip(manifests, (False, True), strict=True):
        rows = [
            entry.columns | {"file": f"engine/{entry.path.name}"}
            for entry in entries
            if (int(entry.columns["unit"]) == 2) == is_held_out
        ]
        write_manifest(path, rows, list(rows[0]), overwrite)
    train(manifests[0], "siostm", jobs=1).save(model := directory / "engine.model", overwrite)
    scores = [evaluate(manifests[1], method, jobs=1) for method in (model, None)]
    scores[0] = replace(scores[0], method="siostm", split="by unit", warnings=())
    for name, score in zip(("trained SIOSTM", "no training"), scores, strict=True):
        chapter.add_result(name, f"accuracy on a held-out engine: {score.shares['right']}")

    bench, captured = directory / "engine-bench.toml", directory / "engine-captured.nc"
    with serve(scenario, case="misfire-2", fast=True) as daq:
        bench.write_text(daq.bench_toml())
        hil.record(bench, 4, captured, overwrite=overwrite)
    heading = "Range extender, recorded through a virtual DAQ"
    chapter.add_diagnosis("virtual DAQ", heading, storage.read(captured))
    sections = reports.of_evaluations("Misfire methods on a held-out engine", scores)
    paths = [entry.path for entry in read_labelled_manifest(manifests[1])]
    chapter.sections += add_file_sources([next(sections)], paths)


def _demonstrate_wheel(chapter: _Chapter) -> None:
    """Diagnose a run-up, then test units at the end of a line, over a life and live."""
    chapter.lines.append("\nWheel bearing")
    wheel = simulator.Wheel(rpm=400, seed=1)
    wheel.inject(dict(SPALL))
    wheel.set(rpm=600, ramp_s=8)
    chapter.add_diagnosis("run-up", "Wheel bearing in a run-up", wheel.read(8))
    _run_end_of_line_tests(chapter)
    _run_endurance_test(chapter)
    faults = [dict(SPALL, width_mm=0.5, start_s=ONSET_S)]
    scenario = chapter.write_scenario("wheel-monitor", **WHEEL, seconds=ONSET_S + 10, faults=faults)
    result = run_monitor(scenario, out=scenario.with_suffix(""), overwrite=chapter.overwrite)
    alarms = [f"{each.description} at {each.time_s:.1f} s" for each in result.alarms]
    text = f"spall from {ONSET_S:g} s; alarm: {', '.join(alarms) or 'none'}"
    chapter.add_result("live monitor", f"{text} (wheel-monitor/monitor.html)")


def _run_end_of_line_tests(chapter: _Chapter) -> None:
    """Learn a baseline from good units, and test a good and a spalled unit against it."""
    scenario = chapter.write_scenario("wheel-good", **WHEEL, seconds=2, units=GOOD_UNIT_COUNT)
    baseline = learn_baseline(chapter.simulate_dataset(scenario, "wheel-good"))
    baseline.save(chapter.directory / "wheel.baseline", overwrite=chapter.overwrite)
    text = f"limits on {len(baseline.indicators)} indicators, from {GOOD_UNIT_COUNT} good units"
    chapter.add_result("baseline", text)
    steps = [{"measure": "baseline", "for_s": 2}]
    for seed, state, faults in (1001, "good", []), (1002, "spalled", [dict(SPALL)]):
        path = chapter.write_scenario(
            f"wheel-{seed}", **WHEEL, seed=seed, faults=faults, step=steps
        )
        session = run(
            path,
            out=path.with_suffix(""),
            baseline=baseline,
            serial=f"W-{seed}",
            overwrite=chapter.overwrite,
        )
        section = reports.of_session(session)._replace(heading="End-of-line test", notes=())
        chapter.add_result("end of line", f"{state} unit. {section.sentence}")
    chapter.sections.append(section)


def _run_endurance_test(chapter: _Chapter) -> None:
    """Follow a bearing that wears, and predict its remaining life from three earlier ones."""
    manifests = []
    for name, seed, count in ("wheel-life", 2, 1), ("wheel-history", 3, 3):
        scenario = chapter.write_scenario(name, **LIFE_TEST, seed=seed, units=count)
        manifests.append(chapter.simulate_dataset(scenario, name))
    (trend,) = compute_trends(manifests[0], history=manifests[1], jobs=1)
    # Each record is assessed from earlier ones only, so a prefix is the test in progress.
    count = round(LIFE_FRACTION * len(trend.entries))
    true_h = (trend.health[-1].elapsed_s - trend.health[count - 1].elapsed_s) / 3600
    keys = "entries", "observations", "health", "lives"
    trend = replace(trend, specimen="W-0007", **{key: getattr(trend, key)[:count] for key in keys})
    section = reports.of_trend(trend)._replace(heading="Endurance test")
    chapter.add_result("endurance test", section.sentence)
    chapter.add_result("", f"{section.notes[0]} It failed {true_h:.0f} h later.")
    chapter.sections += add_file_sources([section], [entry.path for entry in trend.entries])


def _demonstrate_motor(chapter: _Chapter) -> None:
    """Diagnose a winding fault from the currents and voltages."""
    chapter.lines.append("\nIn-wheel motor")
    motor = simulator.Motor()
    motor.inject(kind="inter_turn", phase="b", turns=3, resistance_ohm=0.001)
    storage.write(
        recording := motor.read(3), chapter.directory / "motor.nc", overwrite=chapter.overwrite
    )
    chapter.add_diagnosis("3 shorted turns", "In-wheel motor with shorted turns", recording)
