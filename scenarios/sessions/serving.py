"""A scenario or a file behind a virtual instrument."""

from pathlib import Path

import hil
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from recordings import storage
from recordings.nameplate import Nameplate
from recordings.source import Source
from scenarios.definition.scenario import Scenario
from scenarios.sessions.rig import Rig


def serve(
    path: PathLike,
    *,
    instrument: str = "daq",
    case: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    fast: bool = False,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
) -> hil.VirtualBench:
    """Start a virtual instrument that serves a recording or a simulated machine.

    Parameters
    ----------
    path : path-like
        A recording, or a scenario. A scenario executes its timeline and then runs on.
    instrument : str
        One of `hil.INSTRUMENTS`. With `bench`, the client commands the machine in place of the
        timeline, and the scenario's faults that no relay can cause are mounted.
    case : str, optional
        The label of the case to serve. By default, the first.
    host, port, fast
        As for `hil.serve`.
    rate_hz, nameplate : optional
        For a recording, as for `recordings.read`.

    Returns
    -------
    hil.VirtualBench
        It serves until it is closed.

    Raises
    ------
    InputError
        If the file or an argument is invalid, or the port is in use.
    """
    mounted = []
    source: Source
    if Path(path).suffix.lower() not in (".toml", ".py"):
        source = storage.stream(path, rate_hz=rate_hz, nameplate=nameplate)
    elif rate_hz or (nameplate and nameplate.model_fields_set):
        raise InputError("a scenario states its own rate and nameplate", path=path)
    else:
        run = (scenario := Scenario(path)).select_run(case, wired=True)
        machine = run.create_simulator(wired=True)
        if instrument not in ("bench", "ni-bench"):
            source = Rig(run, machine, timeline=scenario.timeline, endless=True)
        else:
            source = machine
            switchable = machine.capabilities.switchable_faults
            mounted = [fault for fault in run.case.all_faults if fault not in switchable]
            for fault in mounted:
                machine.inject(fault)
        run.create_simulator(wired=True).read(0.001)  # compile before a client connects
    return hil.serve(
        source, instrument=instrument, host=host, port=port, fast=fast, mounted=mounted
    )
