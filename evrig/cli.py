"""The `evrig` command: its sub-commands and exit statuses."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

import evrig
from evrig import (
    bench_commands,
    condition_commands,
    dataset_commands,
    file_commands,
    monitor_commands,
    online_commands,
)
from evrig.options import add_options, create_option
from evrig.terminal import (
    enable_debug_log,
    enter_command,
    format_error,
    print_diagnostic,
    print_result,
)
from evrig_core.errors import InputError
lazy from hil.errors import BenchError, InstrumentError, UnsafeError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_UNSAFE, EXIT_INSTRUMENT = 1, 2, 3, 4

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
Verbose = Annotated[
    bool, create_option("Log details, such as instrument traffic.", name="--verbose")
]


def _configure_logging(verbose: Verbose = False) -> dict[str, Any]:
    if verbose:
        enable_debug_log()
    return {}


def _register_command(name: str, command: Callable[..., None]) -> None:
    """Add a sub-command whose exceptions become one message and an exit status."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        with enter_command(inspect.signature(command).parameters):
            try:
                command(**arguments)
            except typer.Exit:  # first, so that the clauses below import nothing on a normal exit
                raise
            except (InputError, OSError) as error:
                _exit_with_error(format_error(error), EXIT_BAD_INPUT)
            except MemoryError:
                _exit_with_error("there is not enough memory for this input", EXIT_BAD_INPUT)
            except UnsafeError as error:
                message = f"THE BENCH MAY STILL BE LIVE. Switch it off by hand.\n{error}"
                _exit_with_error(message, EXIT_UNSAFE)
            except InstrumentError as error:
                _exit_with_error(error, EXIT_INSTRUMENT)
            except BenchError as error:
                _exit_with_error(error, EXIT_FAILED)

    app.command(name)(add_options(_configure_logging)(run_command))


def _exit_with_error(message: object, status: int) -> NoReturn:
    print_diagnostic(f"error: {message}")
    sys.exit(status)


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": dataset_commands.run_demo,
    "examples": dataset_commands.copy_examples,
    "simulate": dataset_commands.simulate_dataset,
    "diagnose": file_commands.diagnose_files,
    "train": dataset_commands.train_model,
    "update": online_commands.run_update,
    "evaluate": dataset_commands.evaluate_methods,
    "indicators": condition_commands.print_indicators,
    "baseline": condition_commands.learn_baseline,
    "trend": condition_commands.print_trends,
    "yield": condition_commands.print_yield,
    "info": file_commands.describe_file,
    "plot": file_commands.plot_file,
    "convert": file_commands.convert_file,
    "serve": bench_commands.serve_instrument,
    "check": bench_commands.check_bench,
    "record": bench_commands.record_signal,
    "recover": bench_commands.recover_capture,
    "run": bench_commands.run_session,
    "monitor": monitor_commands.monitor_signal,
    "reproduce": dataset_commands.reproduce_study,
}
for name, command in COMMANDS.items():
    _register_command(name, command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_result(f"evrig {evrig.__version__}")
        raise typer.Exit


_VERSION = create_option(
    "Show the version.", name="--version", callback=_print_version, is_eager=True
)


@app.callback()
def parse_global_options(_: Annotated[bool, _VERSION] = False, verbose: Verbose = False) -> None:
    """Simulate, record and diagnose an electric vehicle's range extender and in-wheel motors.

    Exit status: 0 done, whatever the verdict; 1 a check or limit of yours failed; 2 bad input;
    3 an output could not be confirmed off; 4 an instrument was lost or timed out.
    """
    _configure_logging(verbose)


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"warning: {message}")
    app(prog_name="evrig")
