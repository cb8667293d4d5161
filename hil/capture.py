"""Recording a bench into a file, through the journal."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from hil.bench import open_bench
from hil.supervisor.messages import BLOCK_S, RunOptions


def record(
    resource_or_bench: PathLike,
    seconds: float,
    out: PathLike,
    *,
    rate_hz: float | None = None,
    overwrite: bool = False,
    visa_library: str = "auto",
    timeout_s: float | None = None,
    progress: Callable[[float], object] | None = None,
) -> Path:
    """Record from a VISA resource or a bench file into a `.nc` file.

    However the run stops, `out` gets the samples acquired so far. After SIGKILL,
    `recordings.journal.recover` finalises it.

    Parameters
    ----------
    resource_or_bench : path-like
        A bench file, or the VISA resource of one DAQ or oscilloscope.
    seconds : float
        Duration [s].
    out : path-like
        The `.nc` file to write.
    rate_hz, visa_library, timeout_s
        As for `open_bench`.
    overwrite : bool
        Whether to replace an existing file.
    progress : callable, optional
        Called with the duration recorded so far [s], after each block is written.

    Returns
    -------
    Path
        The path of `out`.

    Raises
    ------
    InputError
        If an argument or the bench file is invalid, or the bench yields no samples.
    BenchError
        If an instrument fails or a limit is exceeded.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"seconds must be above 0, got {seconds}", parameters=("seconds",))
    bench = open_bench(
        resource_or_bench, rate_hz=rate_hz, visa_library=visa_library, timeout_s=timeout_s
    )
    recorded_s, clipped = 0.0, set[str]()
    lost_s = defaultdict[str | None, float](float)  # by channel
    bench.configure_run(
        RunOptions(
            duration_s=seconds,
            recording_path=Path(out).absolute(),
            overwrite=overwrite,
            interrupts_client=True,
        )
    )
    with bench:
        if not bench.has_inputs:
            raise InputError(f"{resource_or_bench}: no instrument of this bench takes samples")
        bench.start_acquisition(seconds)
        for block in bench.blocks(BLOCK_S, seconds):
            recorded_s = block.stop_s
            for mark in block.marks:
                if mark.kind == "gap":
                    lost_s[mark.channel] += mark.stop_s - mark.start_s
                else:
                    clipped.add(mark.channel or "every channel")
            if progress:
                progress(recorded_s)
    if not recorded_s:
        raise InputError(f"{resource_or_bench}: the source gave no samples")
    gaps_s = lost_s.pop(None, 0.0) + max(lost_s.values(), default=0.0)
    for condition, message in (
        (recorded_s < seconds - 1e-3, f"the signal ended after {recorded_s:g} of {seconds:g} s"),
        (gaps_s, f"{gaps_s:.3g} s were lost, and are marked as gaps"),
        (clipped, f"clipped samples are marked in {', '.join(sorted(clipped))}"),
    ):
        if condition:
            warnings.warn(f"{out}: {message}", stacklevel=2)
    return Path(out)
