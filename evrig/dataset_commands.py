"""Commands that make datasets, and train and score methods on them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit

from evrig import options
from evrig.condition_commands import print_life_scores
from evrig.online_commands import print_event_scores
from evrig.options import Json, Overwrite, create_option, with_file_options
from evrig.terminal import (
    print_diagnostic,
    print_json,
    print_result,
    print_sections,
    print_table,
    report_interruption,
    show_progress,
)
from evrig_core.errors import InputError
lazy import scenarios
lazy from evrig_core.filesystem import prepare_output_path
lazy from scenarios import reports
lazy from scenarios.datasets.labelled import read_labelled_manifest
lazy from scenarios.junit import write_junit
lazy from scenarios.methods import resolve_method
lazy from scenarios.reports.header import add_file_sources

Manifest = Annotated[Path, Argument(description="A CSV table with the columns file and label.")]


def run_demo(
    out: Annotated[
        Path | None, create_option("Output directory; by default a new evrig-demo.", "DIR")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole product once, with no hardware."""
    scenarios.demo(out, overwrite=overwrite, say=print_result)


def copy_examples(
    directory: Annotated[Path, Argument(description="The destination directory.")] = Path(),
    overwrite: Overwrite = False,
) -> None:
    """Copy the example scenarios and sessions to start from."""
    for path in scenarios.copy_examples(directory, overwrite=overwrite):
        print_result(path)


def simulate_dataset(
    scenario: Annotated[Path, Argument(description="A .toml sweep or a .py script.")],
    out: Annotated[
        Path, create_option("The dataset's directory; an interrupted run resumes.", "DIR")
    ],
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Generate a labelled dataset from a scenario."""
    existing_count = 0 if overwrite else len(list(out.glob("*_unit*.nc")))
    with report_interruption("The same command resumes."), show_progress("Simulating") as progress:
        manifest = scenarios.simulate(
            scenario, out, jobs=jobs, scheduler=scheduler, overwrite=overwrite, progress=progress
        )
    if existing_count:
        print_diagnostic(f"Kept {existing_count} recordings from an earlier run of this scenario.")
    print_result(manifest)


@with_file_options
def train_model(
    manifest: Manifest,
    method: Annotated[
        str, create_option("siostm, order-logistic, order-svdd, apmdp-svdd, ...", "NAME")
    ],
    out: Annotated[Path, create_option("The model file to write.", "MODEL")],
    seed: Annotated[int, create_option("Seed of the method's random choices.", "N", min=0)] = 0,
    jobs: options.Jobs = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Train a method on every file of a manifest."""
    prepare_output_path(out, overwrite=overwrite, inputs=[manifest])
    with show_progress("Reading") as progress:
        model = scenarios.train(
            manifest, method, seed=seed, jobs=jobs, progress=progress, **file_options
        )
    model.save(out, overwrite=overwrite)
    print_diagnostic(model.card.summary)
    print_result(out)


@with_file_options
def evaluate_methods(
    manifest: Manifest,
    method: Annotated[
        list[str] | None,
        create_option("default, a learned method, or your module:name; repeat to compare.", "NAME"),
    ] = None,
    model: Annotated[
        list[Path] | None, create_option("A trained model; may be repeated.", "MODEL", "--model")
    ] = None,
    baseline: options.Baseline = None,
    remaining_life: Annotated[
        bool,
        create_option(
            "Score predictors of remaining life, not diagnoses.", name="--remaining-life"
        ),
    ] = False,
    events: Annotated[
        bool,
        create_option("Score live verdicts by onset, firing and false alarm.", name="--events"),
    ] = False,
    group: Annotated[
        str | None, create_option("Split by this column, not by specimen.", "COLUMN")
    ] = None,
    by: Annotated[
        list[str] | None, create_option("Give detection against this column.", "COLUMN")
    ] = None,
    min_accuracy: Annotated[
        str | None, create_option("Fail below this: 0.95 or 95%.", "FRACTION")
    ] = None,
    max_false_alarms: Annotated[
        str | None, create_option("Fail above this fraction of the healthy files.", "FRACTION")
    ] = None,
    max_latency: Annotated[
        float | None, create_option("With --events: fail if a fault is named later than this.", "S")
    ] = None,
    max_alarm_rate: Annotated[
        float | None, create_option("With --events: fail above so many false alarms an hour.", "N")
    ] = None,
    as_json: Json = False,
    report: options.Report = None,
    junit: options.Junit = None,
    timeout: Annotated[
        float | None, create_option("Time allowed per file; by default 600 s.", "S")
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Score methods on a manifest; by default, the training-free diagnosis."""
    if events and any([remaining_life, group, by, max_false_alarms]):
        raise InputError(
            "--events excludes --remaining-life, --group, --by and --max-false-alarms; "
            "to bound false alarms, give --max-alarm-rate"
        )
    if not events and (max_latency, max_alarm_rate) != (None, None):
        raise InputError("--max-latency and --max-alarm-rate need --events")
    if remaining_life:
        if any([model, group, by, min_accuracy, max_false_alarms, junit, scheduler]):
            raise InputError(
                "--remaining-life takes --method, --baseline, --timeout, --json and --report"
            )
        settings = {"baseline": baseline, "timeout_s": timeout, "jobs": jobs, **file_options}
        print_life_scores(manifest, method or (), as_json, report, overwrite, settings)
        return
    bounds = (
        _parse_fraction(min_accuracy, "--min-accuracy"),
        _parse_fraction(max_false_alarms, "--max-false-alarms"),
    )
    specs = [*(method or ()), *(model or ())] or [None] * (not baseline)
    methods = [resolve_method(spec) for spec in dict.fromkeys(specs)]
    methods += [resolve_method(baseline=baseline)] if baseline else []
    for path in filter(None, [report, junit]):
        prepare_output_path(path, overwrite=overwrite, inputs=[manifest, baseline, *(model or ())])
    if events:
        settings = {"timeout_s": timeout, "jobs": jobs, "scheduler": scheduler, **file_options}
        limits = {
            "min_detection": bounds[0],
            "max_latency_s": max_latency,
            "max_alarms_per_hour": max_alarm_rate,
        }
        print_event_scores(
            manifest, methods, as_json, report, overwrite, settings, junit=junit, bounds=limits
        )
        return
    results = []
    for selected in methods:
        with show_progress("Evaluating") as progress:
            result = scenarios.evaluate(
                manifest,
                selected.spec,
                group=group,
                by=by or (),
                timeout_s=timeout,
                jobs=jobs,
                scheduler=scheduler,
                progress=progress,
                **file_options,
            )
        results.append(result)
        for warning in result.warnings:
            print_diagnostic(f"warning: {warning}")
    sections = list(
        reports.of_evaluations("/".join(manifest.absolute().parts[-2:]).lstrip("/"), results)
    )
    if as_json:
        for result in results:
            print_json(result.as_json())
    else:
        for section in sections:
            for table in section.list_appendix():
                print_table(table)
                print_result()
        print_sections(sections[1:] + sections[:1])
    if report:
        paths = [entry.path for entry in read_labelled_manifest(manifest)]
        reports.write_page(add_file_sources(sections, paths), report, overwrite=overwrite)
    if junit:
        suites = {result.method: result.gates(*bounds) + result.file_checks for result in results}
        write_junit(suites, junit, overwrite=overwrite)
    failed = [(r.method, gate) for r in results for gate in r.gates(*bounds) if not gate.passed]
    for name, gate in failed:
        print_diagnostic(f"FAILED: {name}: {gate.name}: {gate.seen}")
    raise Exit(1 if failed else 0)


def _parse_fraction(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise InputError(
            f"{flag}: must be a fraction from 0 to 1, or a percentage such as 95%; got {text!r}"
        )
    return fraction


def reproduce_study(
    paper: Annotated[Literal["misfire", "bearing", "uci"], Argument(description="Which study.")],
    seeds: Annotated[
        Path | None, create_option("The UCI Seeds table, for the uci study.", "FILE")
    ] = None,
    manifest: Annotated[
        Path | None, create_option("Real recordings to add to the bearing study.", "FILE")
    ] = None,
    repeats: Annotated[
        int | None, create_option("Specimens or splits behind each figure.", "N", min=1)
    ] = None,
    as_json: Json = False,
    report: options.Report = None,
    jobs: options.Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a paper's tables, and print its figures beside ours."""
    if report:
        prepare_output_path(report, overwrite=overwrite, inputs=[seeds, manifest])
    with show_progress("Measuring") as progress:
        study = scenarios.reproduce(
            paper,
            seeds_file=seeds,
            manifest=manifest,
            repeats=repeats,
            jobs=jobs or -1,
            progress=progress,
        )
    section = reports.of_study(study)
    if as_json:
        print_json(study.as_json())
    else:
        print_sections([section._replace(tables=section.list_appendix())])
    if report:
        reports.write_page([section], report, overwrite=overwrite)
