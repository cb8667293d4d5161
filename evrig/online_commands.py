"""Commands for online learning, and for scoring live verdicts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from evrig.options import Overwrite, create_option, with_file_options
from evrig.terminal import print_diagnostic, print_json, print_result, print_sections, show_progress
lazy from evrig_core.filesystem import prepare_output_path
lazy from scenarios.datasets.labelled import read_labelled_manifest
lazy from scenarios.evaluation.events import evaluate_events
lazy from scenarios.junit import write_junit
lazy from scenarios.methods import Method
lazy from scenarios.reports.events import create_event_section
lazy from scenarios.reports.header import add_file_sources
lazy from scenarios.reports.page import write_page
lazy from scenarios.updating import update_model


@with_file_options
def run_update(
    model: Annotated[Path, Argument(description="A model of siostm or siosvm.")],
    manifest: Annotated[
        Path,
        Argument(description="A CSV table with file and label, or a session's output directory."),
    ],
    out: Annotated[Path, create_option("The updated model file to write.", "MODEL")],
    overwrite: Overwrite = False,
    **file_options: Any,
) -> None:
    """Update a trained model on further labelled recordings, without its training data."""
    prepare_output_path(out, overwrite=overwrite, inputs=[model, manifest])
    with show_progress("Learning") as progress:
        updated = update_model(model, manifest, progress=progress, **file_options)
    updated.save(out, overwrite=overwrite)
    print_diagnostic(updated.card.summary)
    print_result(out)


def print_event_scores(
    manifest: Path,
    methods: Sequence[Method],
    as_json: bool,
    report: Path | None,
    overwrite: bool,
    settings: Mapping[str, Any],
    junit: Path | None = None,
    bounds: Mapping[str, float | None] = frozendict(),
) -> None:
    """Implement `evaluate --events`.

    `settings` and `bounds` are keyword arguments of `evaluate_events` and of `check_bounds`.
    """
    results = []
    for method in methods:
        with show_progress("Evaluating") as progress:
            results.append(evaluate_events(manifest, method.spec, progress=progress, **settings))
    section = create_event_section(str(manifest), results)
    if as_json:
        for result in results:
            print_json(result.as_json())
    else:
        print_sections([section])
    if report:
        paths = [entry.path for entry in read_labelled_manifest(manifest)]
        write_page(add_file_sources([section], paths), report, overwrite=overwrite)
    if junit:
        suites = {each.method: each.check_bounds(**bounds) + each.file_checks for each in results}
        write_junit(suites, junit, overwrite=overwrite)
    failed = [(r.method, c) for r in results for c in r.check_bounds(**bounds) if not c.passed]
    for name, check in failed:
        print_diagnostic(f"FAILED: {name}: {check.name}: {check.seen}")
    raise Exit(1 if failed else 0)
